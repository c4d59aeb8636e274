"""Cumulative sums, products and extremes against PyTorch."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import ops
from tests.harness import Call, Maker, Row, check_call, check_gradient, suite

NAN, INF = math.nan, math.inf
FLOAT = (torch.float32,)


def totals(make):
    yield Call(make(3, 4), 1)
    yield Call(make.of([[2, 0, 3, 0], [1, 2, 0, 4]]), -1)
    yield Call(make(2, 0), 1)
    yield Call(make(3, dtype=torch.int32) * 50, 0, dtype=torch.int8)
    yield Call(make(3), 0, dtype=torch.bool)
    yield Call(make(3), 1)


def extremes(make):
    yield Call(make(3, 4), 1)
    yield Call(make.of([[0, -0.0, 3, 3, -1, -1], [1, INF, NAN, -INF, NAN, 2]]), -1)
    yield Call(make(2, 0), 1)


def logarithms(make):
    yield Call(make(3, 4), 1)
    yield Call(make.of([1, 2, -INF, -INF, 2, 2]), 0)
    yield Call(make(2, 0), 1)


TestScans = suite(
    Row("cumsum", totals, dtypes=FLOAT),
    Row("cumprod", totals, dtypes=FLOAT),
    Row("cummax", extremes, dtypes=FLOAT),
    Row("cummin", extremes, dtypes=FLOAT),
    # Both libraries round each complex total. OpInfo's are near 1e4, where floats are 1e-3 apart,
    # and the gradient takes the exponential of their differences.
    Row("logcumsumexp", logarithms, dtypes=FLOAT, tolerance={torch.complex64: (1.3e-6, 2e-3)}),
)


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummin", "logcumsumexp"])
def test_large_arrays_with_special_values(name):
    x = Maker(torch.float32)(1800, 19, low=0.5, high=1.5)
    if name == "cumprod":
        x[0, 5] = 0
        check_gradient(ops.cumprod, torch.cumprod, Call(x, 1))
    x[1, 3], x[2, 4:7], x[3, :2], x[4, 2], x[4, 9] = NAN, INF, -INF, INF, -INF
    check_call(getattr(ops, name), getattr(torch, name), Call(x, 1))


def test_a_long_sum_does_not_drift():
    x = np.full(2**14, 0.1, np.float32)
    np.testing.assert_allclose(ops.cumsum(x, 0), np.cumsum(x, dtype=float), 1e-6)
    assert ops.cumsum(jnp.ones(2**14, jnp.bfloat16), 0)[-1] == 2**14


def test_masked_elements_leave_the_gradient_finite():
    gradient = jax.grad(lambda x: ops.logcumsumexp(x, 0)[-1])(jnp.array([-INF, -INF, 1e9, 1e9]))
    assert gradient.tolist() == [0, 0, 0.5, 0.5]
