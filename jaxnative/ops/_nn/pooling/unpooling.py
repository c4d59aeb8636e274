"""Puts pooled values back where they came from."""

from __future__ import annotations

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dims import check_shape, int_list, size_list
from jaxnative._core.dtypes import Kind, check_kind, index_dtype
from jaxnative._core.marks import mark_gradient_unless
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.nn import pooling
from jaxnative._kernels.nn.windows import Sizes
from jaxnative.ops._nn.spatial import any_below, check_filled, make_window, sizes_from


def scatter_checked(
    scatter: Callable[[Array, Array, Sizes], Array], input: Array, indices: Array, size: Sizes
) -> Array:
    """Under a transform, a channel with an index out of range is all NaN, as is its gradient."""
    check_kind(Kind.FLOAT, input=input)
    check_kind(Kind.INTEGER, indices=indices)
    check_filled(input, len(size))
    check_shape(input.shape, indices=indices)
    indices, length = indices.astype(index_dtype()), math.prod(size)
    is_inside = (indices >= 0) & (indices < length)
    message = "indices must be in [0, {length}), got {index}"
    require(is_inside, message, IndexError, index=indices, length=length)
    is_sound = jnp.all(is_inside, range(-len(size), 0), keepdims=True)
    return jnp.where(
        is_sound, scatter(mark_gradient_unless(is_sound, input), indices, size), jnp.nan
    )


def _to_size(rank: int, input: Array, indices: Array, output_size: Dims) -> Array:
    size = size_list(output_size, "output_size")
    if len(size) != rank:
        raise ValueError(f"output_size must have {rank} items, got {output_size}")
    return scatter_checked(pooling.placed_at, input, indices, size)


def unpool(
    rank: int,
    input: Array,
    indices: Array,
    kernel_size: Dims,
    stride: Dims | None,
    padding: Dims,
    output_size: Dims | None,
) -> Array:
    """``F.max_unpool2d`` in any rank."""
    check_filled(input, rank)
    window = make_window(rank, kernel_size, kernel_size if stride is None else stride, padding, 1)
    covered = window.covered(input.shape[-rank:])
    size = usual = tuple(n - 2 * p for n, p in zip(covered, window.padding, strict=True))
    if output_size is not None:
        size = int_list(output_size, "output_size")
        size = size[2:] if len(size) == rank + 2 else size
        fields = list(zip(size, usual, window.stride, strict=False))
        room = tuple(stride + sign * (n - m) for n, m, stride in fields for sign in (1, -1))
        if any_below(1, room):
            raise ValueError(
                f"output_size must differ from {usual} by less than stride {window.stride}, "
                f"got {output_size}"
            )
    return _to_size(rank, input, indices, size)


@op
def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    output_size: Dims | None = None,
) -> Array:
    """Like ``F.max_unpool2d``, for ``[N, C, L]`` or ``[C, L]``.

    >>> F.max_unpool1d(jnp.array([[3.0, 2.0]]), jnp.array([[1, 2]]), 2)
    Array([[0., 3., 2., 0.]], dtype=float32)
    """
    return unpool(1, input, indices, kernel_size, stride, padding, output_size)


@op
def max_unpool2d(input: Tensor, indices: Tensor, output_size: Dims) -> Array:
    """ATen's form of ``F.max_unpool2d``, which takes just the result's height and width.

    >>> ops.max_unpool2d(jnp.array([[[5.0]]]), jnp.array([[[1]]]), (1, 3))
    Array([[[0., 5., 0.]]], dtype=float32)
    """
    return _to_size(2, input, indices, output_size)


@op
def max_unpool3d(
    input: Tensor, indices: Tensor, output_size: Dims, stride: Dims, padding: Dims
) -> Array:
    """ATen's form of ``F.max_unpool3d``. ``stride`` and ``padding`` have no effect.

    >>> ops.max_unpool3d(jnp.array([[[[5.0]]]]), jnp.array([[[[1]]]]), (1, 1, 3), 1, 0)
    Array([[[[0., 5., 0.]]]], dtype=float32)
    """
    sizes_from(1, "stride", stride, 3)
    return _to_size(3, input, indices, output_size)
