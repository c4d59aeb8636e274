"""Ops on the way that floats are represented."""

import math

import jax
import jax.numpy as jnp
import pytest
import torch

from jaxnative import ops
from tests.harness import FLOATS, Call, Maker, Row, check_call, suite, x64_for
from tests.ops.pointwise.samples import FLOAT32, TWO_FLOATS, binary, edge_pairs, unary


def unbounded(make):
    yield Call(make(3, 5))
    values = Maker(torch.float32).special()
    yield Call(torch.complex(values[:, None], values) if make.is_complex else make.special())


def replacements(make):
    yield from unbounded(make)
    yield Call(make.special(), 1, 2, neginf=-3.5)
    yield Call(make.special(), None)


def shifts(make):
    yield from edge_pairs(make)
    yield Call(make(6), make(6, low=0, dtype=torch.int32))


KINDS = (torch.float32, torch.complex64)
PREDICATES = "isfinite isnan isneginf isposinf".split()

TestFloats = suite(
    Row("isinf", unary, differentiable=False),
    *(Row(name, unbounded, dtypes=KINDS, differentiable=False) for name in PREDICATES),
    Row("nan_to_num", replacements, dtypes=TWO_FLOATS),
    Row("frexp", unary),
    Row("ldexp", shifts, dtypes=FLOAT32),
    Row("nextafter", binary),
)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_ldexp_with_integer_exponents_is_exact_over_the_whole_range(dtype):
    limits = torch.finfo(dtype)
    span = int(math.log2(limits.max) - math.log2(limits.tiny))
    x = torch.tensor([limits.tiny, -limits.max, 0, -0.0, math.inf, math.nan], dtype=dtype)
    places = torch.tensor([[span, 1 - span, *[10**6] * 4], [span + 3, 0, *[-(10**6)] * 4]])
    with x64_for(dtype):
        check_call(ops.ldexp, torch.ldexp, Call(x, places.int()), tolerance=(0, 0))


def test_ldexp_has_its_true_gradient_at_a_negative_integer_exponent():
    assert jax.grad(ops.ldexp)(jnp.float32(3), jnp.int32(-1)) == 0.5


def test_nan_to_num_replaces_each_part_of_a_complex_number():
    *_, call = unbounded(Maker(torch.complex64))
    check_call(ops.nan_to_num, torch.nan_to_num, call)
