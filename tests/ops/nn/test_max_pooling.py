"""Max pooling against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from jaxnative import ops
from tests.harness import (
    BATCH,
    Call,
    Maker,
    OpInfo,
    Row,
    check_call,
    check_gradient,
    suite,
)
from tests.ops.nn.images import SINGLE, free_image, tied

aten = torch.ops.aten


def pools(make):
    yield Call(make(2, 3, 7, 6), 3, 2, 1, return_indices=True)
    yield Call(tied(make, 2, 7, 9), (2, 3), (1, 2), 1, (2, 1), return_indices=True)
    yield Call(tied(make, 2, 12, 9), 6, 2, 2, ceil_mode=True, return_indices=True)
    yield Call(make(1, 7, 4, high=-1), 2, padding=1, ceil_mode=True)
    yield Call(make(0, 2, 4, 4), 2)
    yield Call(make(1, 7, 7), 3, padding=2, dilation=2)


def backwards(make):
    x, geometry = make(2, 3, 5, 4), ([3, 2], [1, 2], [1, 0], [1, 1], False)
    pooled, indices = aten.max_pool2d_with_indices(x, *geometry)
    yield Call(make(*pooled.shape), x, *geometry, indices)
    yield Call(pooled[..., 1:], x, *geometry, indices)


def backward_of_ones(backward, input, kernel_size, stride, padding, dilation, ceil_mode, **_):
    """What the OpInfo entry does with its samples."""
    geometry = kernel_size, stride, padding, dilation, ceil_mode
    floats = input if jnp.issubdtype(input.dtype, jnp.floating) else jnp.zeros(input.shape)
    indices = ops.max_pool2d_with_indices(floats, *geometry)[1]
    return backward(jnp.ones(indices.shape, input.dtype), input, *geometry, indices)


def pool(rank, samples=None, **fields):
    free = free_image(rank, 3, 2, 1, ceil_mode=True, return_indices=True)
    return Row(f"nn.functional.max_pool{rank}d", samples, symbolic=free, **fields)


def with_indices(rank):
    name = f"nn.functional.max_pool{rank}d_with_indices"
    return Row(name, lambda make: [Call(make(2, *[5] * rank), 2)], dtypes=(torch.float32,))


TestMaxPooling = suite(
    pool(1, opinfo=OpInfo(also_computes=[torch.int64])),
    pool(2, pools, dtypes=SINGLE),
    pool(3),
    *map(with_indices, (1, 2, 3)),
    Row(
        "max_pool2d_with_indices_backward",
        backwards,
        aten.max_pool2d_with_indices_backward,
        (torch.float32,),
        opinfo=OpInfo(adapter=backward_of_ones),
        symbolic=BATCH,
    ),
)


@pytest.mark.usefixtures("default_platform_branch")
def test_branch_for_accelerators():
    for call in list(pools(Maker(torch.float32)))[1:3]:
        check_call(ops.max_pool2d, F.max_pool2d, call, signed_zeros=False)
        check_gradient(ops.max_pool2d, F.max_pool2d, call)


def test_the_gradient_on_accelerators_needs_no_scatter():
    gradient = jax.jit(jax.grad(lambda x: ops.max_pool2d(x, 3, 2, 1).sum()))
    lowered = gradient.trace(jnp.ones((2, 8, 8))).lower(lowering_platforms=("tpu",))
    assert "scatter" not in lowered.as_text()


@pytest.mark.optimised
def test_nan_survives_a_long_window():
    assert jnp.isnan(ops.max_pool1d(jnp.ones((2, 10_000)).at[:, 77].set(jnp.nan), 10_000)).all()


def test_a_window_that_holds_only_padding_passes_no_gradient():
    pooled, pull_back = jax.vjp(lambda x: ops.max_pool1d(x, 2, 1, 1, 2), jnp.ones((2, 1)))
    np.testing.assert_array_equal(pooled, [[-np.inf]] * 2)
    np.testing.assert_array_equal(pull_back(jnp.ones((2, 1)))[0], 0)
