"""The coordinates of a matrix's triangle, with no mask the size of the matrix."""

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import index_dtype


def lower_triangle(rows: int, columns: int, offset: int) -> tuple[Array, Array]:
    """The row and column of each element on or below diagonal ``offset``, in row-major order."""
    top = max(-offset, 0)
    if top >= rows or columns == 0:
        return jnp.zeros(0, index_dtype()), jnp.zeros(0, index_dtype())
    # Each row is one longer than the last until it is full: a trapezoid, then a rectangle.
    shortest = min(max(offset, 0) + 1, columns)
    growing = min(rows - top, columns - shortest)
    area = growing * shortest + growing * (growing - 1) // 2
    count = area + (rows - top - growing) * columns
    if count > jnp.iinfo(index_dtype()).max:
        raise ValueError(f"the triangle has {count} elements, too many to count in {index_dtype()}")
    row, column = _trapezoid(jnp.arange(area, dtype=index_dtype()), shortest)
    full = jnp.indices((rows - top - growing, columns), index_dtype()).reshape(2, -1)
    return top + jnp.concatenate([row, growing + full[0]]), jnp.concatenate([column, full[1]])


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
