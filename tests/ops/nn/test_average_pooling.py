"""Average and power-average pooling against PyTorch."""

import math

import jax
import jax.numpy as jnp
import pytest
import torch
import torch.nn.functional as F

from jaxnative import ops
from tests.harness import (
    BATCH,
    Call,
    Maker,
    Row,
    assert_refused,
    check_call,
    check_gradient,
    suite,
)
from tests.ops.nn.images import SINGLE, free_image, with_specials

aten = torch.ops.aten


def averages(make):
    yield Call(make(2, 1, 7, 4, high=-1), 2, padding=1, ceil_mode=True)
    yield Call(make(1, 7, 4, high=-1), (3, 2), 2, 1, ceil_mode=True, count_include_pad=False)
    yield Call(with_specials(make(2, 9, 8)), 6, 2, 1)
    yield Call(make(1, 2, 2), 3)


def backwards(make):
    x, options = make(2, 3, 5, 4), ([3, 2], [2, 2], [1, 0], True, False, None)
    yield Call(make(2, 3, 3, 2), x, *options)
    yield Call(make(2, 3, 2, 2), x, *options)


def power_averages(make):
    x = make(2, 5, 6)
    yield Call(x.abs(), 1.5, (2, 3), 2, ceil_mode=True)
    x = x.clone()
    x[:, :2, :2] = 0
    yield from (Call(x, order, 2) for order in (2, 1, 4, math.inf, -math.inf))
    yield Call(x.abs() + 1, -2, 2)


def average(rank, samples=None, **fields):
    free = free_image(rank, 3, 2, 1, ceil_mode=True, count_include_pad=False)
    return Row(f"nn.functional.avg_pool{rank}d", samples, symbolic=free, **fields)


def power_average(rank):
    name = f"nn.functional.lp_pool{rank}d"
    return Row(name, lambda make: [Call(make(2, *[5] * rank), 2, 3, 2)], dtypes=(torch.float32,))


TestAveragePooling = suite(
    average(1),
    average(2, averages, dtypes=SINGLE),
    average(3),
    Row("avg_pool2d_backward", backwards, aten.avg_pool2d_backward, SINGLE, symbolic=BATCH),
    power_average(1),
    Row("nn.functional.lp_pool2d", power_averages, dtypes=(torch.float32,)),
    power_average(3),
)


@pytest.mark.usefixtures("default_platform_branch")
def test_branch_for_accelerators():
    call = next(averages(Maker(torch.float32)))
    check_call(ops.avg_pool2d, F.avg_pool2d, call)
    check_gradient(ops.avg_pool2d, F.avg_pool2d, call)


def test_half_precision_does_not_overflow_on_the_way():
    x = jnp.full((1, 4), 30_000, jnp.float16)
    assert ops.avg_pool1d(x, 4) == 30_000
    assert ops.lp_pool1d(x, 2, 4) == 60_000


def test_an_order_of_zero_is_refused_or_gives_nan():
    x = jnp.ones((1, 4))
    assert_refused(ops.lp_pool1d, x, 0, 2, match="norm_type must not be 0")
    assert jnp.isnan(jax.jit(lambda order: ops.lp_pool1d(x, order, 2))(0.0)).all()
