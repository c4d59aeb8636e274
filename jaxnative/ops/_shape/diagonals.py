"""Ops on the diagonals and triangles of matrices. A positive offset is above the main diagonal."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax
from jax.core import max_dim, min_dim

from jaxnative._core.dims import check_min_ndim, wrap_dim
from jaxnative._core.dtypes import index_dtype
from jaxnative._core.op import alias, op
from jaxnative._core.types import Tensor
from jaxnative._kernels.indexing.places import Places, slices_at
from jaxnative.ops._indexing.bounds import exceeds


def _matrix_axes(ndim: int, dim1: int, dim2: int) -> tuple[int, int]:
    axes = wrap_dim(dim1, ndim, "dim1"), wrap_dim(dim2, ndim, "dim2")
    if axes[0] == axes[1]:
        raise ValueError(f"dim1 and dim2 must be different dimensions, got {dim1} and {dim2}")
    return axes


def _clamp_offset(offset: int, rows: int, columns: int) -> int:
    """An offset that picks the same elements, clamped so that it fits the index dtype."""
    return columns if exceeds(offset, columns) else -rows if exceeds(-rows, offset) else offset


def diagonal_places(shape: tuple[int, ...], offset: int, dim1: int, dim2: int) -> Places:
    """The elements that ``diagonal`` reads."""
    down, across = _matrix_axes(len(shape), dim1, dim2)
    offset = _clamp_offset(offset, shape[down], shape[across])
    row, column = max_dim(-offset, 0), max_dim(offset, 0)
    length = max_dim(min_dim(shape[down] - row, shape[across] - column), 0)
    steps = lax.iota(index_dtype(), length)
    positions = dict(sorted({down: row + steps, across: column + steps}.items()))
    return slices_at(shape, positions, len(shape) - 2, unique=True, inside=True)


@op
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    """The elements at ``i`` in ``dim1`` and ``i + offset`` in ``dim2``, as the last dimension.

    >>> ops.diagonal(jnp.arange(9).reshape(3, 3), 1)
    Array([1, 5], dtype=int32)
    """
    # jnp.diagonal masks and sums a whole square matrix off the CPU, which also loses -0.0.
    return diagonal_places(input.shape, offset, dim1, dim2).read(input)


def _offsets(rows: int, columns: int) -> Array:
    """The diagonal on which each element of a matrix lies."""
    return lax.iota(index_dtype(), columns) - lax.iota(index_dtype(), rows)[:, None]


@op
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
    """Square matrices in ``dim1`` and ``dim2``, with the last dimension of ``input`` as a diagonal.

    >>> ops.diag_embed(jnp.array([[1, 2]]))
    Array([[[1, 0],
            [0, 2]]], dtype=int32)
    """
    check_min_ndim(1, input)
    axes = _matrix_axes(input.ndim + 1, dim1, dim2)
    padding = [(0, 0)] * (input.ndim - 1) + [(max_dim(offset, 0), max_dim(-offset, 0))]
    by_column = jnp.pad(input, padding)
    size, zero = by_column.shape[-1], jnp.zeros((), input.dtype)
    matrices = jnp.where(_offsets(size, size) == offset, by_column[..., None, :], zero)
    return jnp.moveaxis(matrices, (-2, -1), axes)


@op
def diag(input: Tensor, diagonal: int = 0) -> Array:
    """A matrix with the vector ``input`` on that ``diagonal``, or that diagonal of a matrix.

    >>> ops.diag(jnp.array([7]), -1)
    Array([[0, 0],
           [7, 0]], dtype=int32)
    """
    if input.ndim == 1:
        return diag_embed(input, diagonal)
    if input.ndim != 2:
        raise ValueError(f"input must be a vector or a matrix, got shape {input.shape}")
    return diagonal_places(input.shape, diagonal, 0, 1).read(input)


@op
def diagflat(input: Tensor, offset: int = 0) -> Array:
    """A matrix with all the elements of ``input`` on the diagonal at ``offset``.

    >>> ops.diagflat(jnp.array([[1], [2]]))
    Array([[1, 0],
           [0, 2]], dtype=int32)
    """
    return diag_embed(input.ravel(), offset)


def _heights_above(input: Array, diagonal: int) -> Array:
    check_min_ndim(2, input)
    return _offsets(*input.shape[-2:]) - _clamp_offset(diagonal, *input.shape[-2:])


@op
def tril(input: Tensor, diagonal: int = 0) -> Array:
    """Zeroes the elements of each matrix that lie above ``diagonal``.

    >>> ops.tril(jnp.array([[1, 2], [3, 4]]))
    Array([[1, 0],
           [3, 4]], dtype=int32)
    """
    return jnp.where(_heights_above(input, diagonal) <= 0, input, jnp.zeros_like(input))


@op
def triu(input: Tensor, diagonal: int = 0) -> Array:
    """Zeroes the elements of each matrix that lie below ``diagonal``.

    >>> ops.triu(jnp.array([[1, 2], [3, 4]]), 1)
    Array([[0, 2],
           [0, 0]], dtype=int32)
    """
    return jnp.where(_heights_above(input, diagonal) >= 0, input, jnp.zeros_like(input))


diagonal_copy = alias(diagonal, "diagonal_copy")
