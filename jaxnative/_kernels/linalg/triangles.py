"""The coordinates of a matrix's triangle, with no mask the size of the matrix."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.core import max_dim, min_dim

from jaxnative._core.dtypes import index_dtype
from jaxnative._xla.cutting import known_at_least


def lower_triangle(rows: int, columns: int, offset: int) -> tuple[Array, Array]:
    """The row and column of each element on or below diagonal ``offset``, in row-major order."""
    top = min_dim(max_dim(-offset, 0), rows)
    # Each row is one longer than the last until it is full: a trapezoid, then a rectangle.
    shortest = min_dim(max_dim(offset, 0) + 1, columns)
    growing = max_dim(min_dim(rows - top, columns - shortest), 0)
    area = max_dim(growing * shortest + growing * (growing - 1) // 2, 0)
    rectangle = (max_dim(rows - top - growing, 0), columns)
    if known_at_least(count := area + math.prod(rectangle), jnp.iinfo(index_dtype()).max + 1):
        raise ValueError(f"the triangle has {count} elements, too many to count in {index_dtype()}")
    row, column = _trapezoid(lax.iota(index_dtype(), area), shortest)
    below, across = (lax.broadcasted_iota(row.dtype, rectangle, axis).ravel() for axis in (0, 1))
    return jnp.concatenate([row, below + growing]) + top, jnp.concatenate([column, across])


def _trapezoid(rank: Array, shortest: int) -> tuple[Array, Array]:
    def start(row: Array) -> Array:
        # row * (row - 1) / 2, halving the even factor first so that it cannot overflow.
        return row * shortest + (row >> 1) * ((row - 1) | 1)

    # The root of start(row) = rank, which rounding may leave one row out.
    k, b = rank.astype(jnp.float32), 2.0 * shortest - 1
    row = (4 * k / (b + jnp.sqrt(b * b + 8 * k))).astype(rank.dtype)
    column = rank - start(row)
    row = jnp.where(column < 0, row - 1, jnp.where(column >= shortest + row, row + 1, row))
    return row, rank - start(row)
