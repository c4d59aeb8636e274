"""Comparisons."""

import math

import jax
import jax.numpy as jnp
import pytest
import torch

from jaxnative import ops
from tests.harness import HALVES, Call, Row, check_call, suite
from tests.ops.pointwise.samples import FLOAT32, edge_pairs


def pairs(make):
    yield from edge_pairs(make)
    yield Call(make.special(), 0.5)
    yield Call(make.special(), -1)


def closeness(make):
    yield Call(make(3, 5), make(3, 5), 0.5, 1)
    yield Call(make.special()[:, None], make.special(), rtol=1.0)
    yield Call(make.special(), make.special(), equal_nan=True)
    yield Call(make.special(), make.special(), atol=math.inf)
    yield Call(make(2), make(2, dtype=torch.int32))


TestComparisons = suite(
    *(
        Row(name, pairs, dtypes=(torch.float32, torch.uint8), differentiable=False)
        for name in "eq ne lt le gt ge".split()
    ),
    Row("isclose", closeness, dtypes=(torch.float32, torch.complex64), differentiable=False),
    Row("allclose", closeness, dtypes=FLOAT32, differentiable=False),
)


@pytest.mark.optimised
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_number_is_rounded_to_half_precision_before_it_is_compared(dtype):
    call = Call(torch.tensor([0.1, 0.2], dtype=dtype), 0.1)
    check_call(ops.eq, torch.eq, call)
    check_call(ops.eq, torch.eq, call, transform=jax.jit)


def test_a_negative_tolerance_under_jit_is_refused_or_admits_nothing():
    close = jax.jit(ops.isclose)(jnp.array([1.0, 1.000001]), jnp.ones(2), -1.0)
    assert close.tolist() == [False, False]
    with pytest.raises(ValueError, match="allclose: atol must not be negative, got -1"):
        jax.jit(lambda x: ops.allclose(x, x, atol=-1))(jnp.ones(2))
