"""Sums, means and products against PyTorch."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import ops
from tests.harness import (
    FREE,
    Call,
    OpInfo,
    Row,
    check_call,
    suite,
)

NAN, INF = math.nan, math.inf
SOME_DTYPES = (torch.bool, torch.int32, torch.float16, torch.float32, torch.complex64)


def sums(make):
    yield Call(make(3, 4, 2), (0, -1))
    yield Call(make(3, 4), [], True)
    yield Call(make(0, 2), 0)
    yield Call(make.of([[1, NAN, 2], [INF, 1, 2], [INF, -INF, 0]]), 1)
    yield Call(make(3), dtype=torch.float16)
    yield Call(make(3), (0, -1))


def products(make):
    yield Call(make(3, 4, nonzero=True), 1)
    yield Call(make(2, 3))
    yield Call(make(3, 4), -2, True)
    yield Call(make.of([[2, 0, 3], [0, 0, 3]]), 1)
    yield Call(make(), 0)
    yield Call(make(2, 0), 1)
    yield Call(make(3), 1)


def traces(make):
    for shape in ((3, 3), (2, 5), (4, 1), (0, 3), (3,)):
        yield Call(make(*shape))


FLOAT = (torch.float32,)

TestTotals = suite(
    Row("sum", sums, dtypes=FLOAT),
    Row("mean", sums, dtypes=FLOAT),
    Row("nansum", opinfo=OpInfo(also_computes=(torch.complex64,))),
    Row("nanmean", opinfo=OpInfo(also_computes=(torch.complex64,))),
    Row("sum_to_size", symbolic=lambda make: Call(make(2, FREE, 3), FREE, 1)),
    Row("prod", products, dtypes=SOME_DTYPES),
    Row("trace", traces, dtypes=SOME_DTYPES),
)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("prod", Call(torch.tensor([1.5, 2.5]), dtype=torch.int16)),
        ("prod", Call(torch.tensor([0.5, 2]), dtype=torch.bool)),
        ("prod", Call(torch.tensor([300, 300]).half(), dtype=torch.complex64)),
        ("prod", Call(torch.tensor([200, 2], dtype=torch.uint8))),
        ("prod", Call(torch.tensor([65536, 65536], dtype=torch.int32))),
        ("prod", Call(torch.full((300,), 1.01).half())),
        ("prod", Call(torch.full((300,), 1.01).bfloat16())),
        ("sum", Call(torch.tensor([200, 100], dtype=torch.uint8))),
        ("sum", Call(torch.tensor([1, -1]), dtype=torch.bool)),
        ("sum", Call(torch.tensor([1.5, 2.5]), dtype=torch.int8)),
        ("sum", Call(torch.ones(5000).bfloat16())),
        ("mean", Call(torch.full((70_000,), 300.0).half())),
        ("mean", Call(torch.arange(4), dtype=torch.float64)),
        ("nanmean", Call(torch.tensor([[NAN, NAN], [NAN, 1]]), 1)),
        ("trace", Call(torch.ones(1, 1, dtype=torch.int32))),
    ],
)
def test_dtypes_and_accumulation(name, call):
    with jax.enable_x64(True):
        check_call(getattr(ops, name), getattr(torch, name), call)


def test_the_mean_of_equal_integers_is_exact():
    np.testing.assert_array_equal(ops.mean(np.ones((2, 41), np.float32), 1), 1)


def test_a_slice_of_nan_has_no_gradient():
    x = jnp.array([[NAN, NAN], [NAN, 1]])
    assert jax.grad(lambda x: ops.nanmean(x, 1)[1])(x).tolist() == [[0, 0], [0, 1]]


@pytest.mark.optimised
@pytest.mark.parametrize("shape", [(2 * 10**7,), (2 * 10**7, 2)])
def test_long_sums_do_not_stall(shape):
    np.testing.assert_allclose(ops.mean(jnp.ones(shape), 0), 1, rtol=1e-6)
