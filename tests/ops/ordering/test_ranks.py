"""``kthvalue``, the medians and ``mode`` against PyTorch."""

import math

import jax.numpy as jnp
import pytest
import torch

from jaxnative import ops
from tests.harness import FREE, Call, Maker, OpInfo, Row, assert_refused, check_call, suite

NAN, INF = math.nan, math.inf
FLOAT = (torch.float32,)


def _gathered(kind, input, indices, dim, keepdim):
    values = input.gather(dim, indices)
    return kind((values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim)))


def stable_kthvalue(input, k, dim=-1, keepdim=False):
    """PyTorch's values. It leaves the choice among ties open, and ours is a stable sort's."""
    expected = torch.kthvalue(input, k, dim, keepdim)
    if input.ndim == 0:
        return expected
    indices = input.argsort(stable=True, dim=dim).narrow(dim, k - 1, 1)
    result = _gathered(type(expected), input, indices, dim, keepdim)
    torch.testing.assert_close(result.values, expected.values, rtol=0, atol=0, equal_nan=True)
    return result


def last_mode(input, dim=-1, keepdim=False):
    """PyTorch's values, where they last occur. It promises that only in short rows."""
    expected = torch.mode(input, dim, True)
    if input.ndim == 0:
        return expected
    indices = (input == expected.values).int().cummax(dim).indices.narrow(dim, -1, 1)
    return _gathered(type(expected), input, indices, dim, keepdim)


def ranks(make):
    yield Call(make(3, 5), 2)
    yield Call(make.of([[2, 2, 1, 2], [NAN, INF, 0, NAN]]), 3, 1, True)
    yield Call(make(0, 3), 1)
    yield Call(make(3), 0)


def medians(make):
    yield Call(make(3, 4), 1)
    yield Call(make.of([[2, 2, 1, 2], [0, NAN, INF, NAN], [NAN, 3, 1, 2]]), 1, True)
    yield Call(make.of([2, 2, 1, 5]))
    yield Call(make.of([2, 2, NAN, 1]))
    yield Call(make(0, 3), 1)
    yield Call(make(0, 3), 0)


def modes(make):
    yield Call(make(3, 9).round())
    yield Call(make.of([[3, 1], [1, 2], [3, 0], [1, -1]]), 0, True)
    yield Call(make(2, 0))


TestRanks = suite(
    Row(
        "kthvalue",
        ranks,
        stable_kthvalue,
        FLOAT,
        opinfo=OpInfo(reference=stable_kthvalue),
        # As in topk, the size must be known to reach k.
        symbolic=lambda make: Call(make(FREE, FREE), 1),
    ),
    Row("median", medians, dtypes=FLOAT),
    Row("nanmedian", medians, dtypes=FLOAT),
    Row("mode", modes, dtypes=FLOAT, opinfo=OpInfo(reference=last_mode)),
)


@pytest.mark.parametrize("name", ["median", "nanmedian"])
def test_medians_of_long_rows(name):
    x = Maker(torch.float32)(3, 5004)
    x[1], x[2, 7::3] = x[1].round(), NAN
    check_call(getattr(ops, name), getattr(torch, name), Call(x, 1))


def test_the_median_of_no_numbers():
    assert jnp.isnan(ops.median(jnp.zeros(0)))
    assert jnp.isnan(ops.nanmedian(jnp.full(4, NAN)))
    assert_refused(ops.median, jnp.zeros(0, int), match="must not be empty")


def test_keepdim_needs_a_dim():
    assert_refused(ops.median, jnp.zeros(3), keepdim=True, match="needs a dim")


def test_no_nan_repeats_another():
    assert ops.mode(jnp.array([NAN, 5, NAN, 4])) == (4, 3)
