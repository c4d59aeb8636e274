"""Ops that write where a view would read. ``src`` has the view's shape, and is cast."""

from __future__ import annotations

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import check_min_ndim, check_shape
from jaxnative._core.dtypes import index_dtype
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._kernels.indexing.places import Places, slices_at
from jaxnative.ops._indexing.bounds import check_index, checked_write
from jaxnative.ops._indexing.masks import masked_fill
from jaxnative.ops._shape.conversions import converted
from jaxnative.ops._shape.diagonals import diagonal_places
from jaxnative.ops._shape.slicing import check_position, existing_axis, slice_key
from jaxnative.ops._shape.strides import strided_places


def _written(places: Places, x: Array, src: Array) -> Array:
    check_shape(places.shape, src=src)
    return places.write(x, converted(src, x.dtype))


@op
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Array:
    """``input`` with ``src`` as the slice at ``index`` along ``dim``.

    >>> ops.select_scatter(jnp.zeros((2, 2)), jnp.array([7, 8]), 1, -1)
    Array([[0., 7.],
           [0., 8.]], dtype=float32)
    """
    axis = existing_axis(input, dim)
    check_position(index, input.shape[axis])
    position, valid = check_index("index", jnp.asarray(index), input.shape[axis], wrap=True)
    write = functools.partial(_written, slices_at(input.shape, {axis: position}))
    return checked_write(valid, write, input, src)


@op
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Array:
    """``input`` with ``src`` at ``start:end:step`` along ``dim``.

    >>> ops.slice_scatter(jnp.zeros(5), jnp.array([7, 8]), start=1, step=2)
    Array([0., 7., 0., 8., 0.], dtype=float32)
    """
    key = slice_key(input, dim, start, end, step)
    check_shape(input[key].shape, src=src)
    return input.at[key].set(converted(src, input.dtype))


@op
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Array:
    """``input`` with ``src`` as ``diagonal(input, offset, dim1, dim2)``.

    >>> ops.diagonal_scatter(jnp.zeros((2, 3)), jnp.array([7, 8]), 1)
    Array([[0., 7., 0.],
           [0., 0., 8.]], dtype=float32)
    """
    return _written(diagonal_places(input.shape, offset, dim1, dim2), input, src)


@op
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Dims, stride: Dims, storage_offset: int | None = None
) -> Array:
    """``input`` with ``src`` as ``as_strided(input, size, stride, storage_offset)``.

    >>> ops.as_strided_scatter(jnp.zeros((2, 2)), jnp.array([7, 8]), [2], [3])
    Array([[7., 0.],
           [0., 8.]], dtype=float32)
    """
    places = strided_places(input.size, size, stride, storage_offset)
    write = functools.partial(_written, places)
    if places.inside:
        return write(input.ravel(), src).reshape(input.shape)
    valid = jnp.all(places.coordinates < input.size)
    return checked_write(valid, write, input.ravel(), src).reshape(input.shape)


@op
def fill_diagonal(input: Tensor, fill_value: Scalar, wrap: bool = False) -> Array:
    """``input`` with ``fill_value`` wherever all of an element's coordinates are equal.

    Args:
        input: A matrix, or an array whose sizes are all the same.
        wrap: In a tall matrix, start the diagonal again after one row without it.

    >>> ops.fill_diagonal_(jnp.zeros((2, 3)), 7)
    Array([[7., 0., 0.],
           [0., 7., 0.]], dtype=float32)
    """
    check_min_ndim(2, input)
    if input.ndim > 2 and len(set(input.shape)) > 1:
        raise ValueError(f"input must be a matrix or have equal sizes, got shape {input.shape}")
    row, *others = (lax.broadcasted_iota(index_dtype(), input.shape, i) for i in range(input.ndim))
    if wrap:
        row %= input.shape[1] + 1
    on_diagonal = functools.reduce(jnp.logical_and, (other == row for other in others))
    return masked_fill(input, on_diagonal, fill_value)
