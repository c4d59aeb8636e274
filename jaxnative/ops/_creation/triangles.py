"""The identity matrix, and the indices of a matrix's triangles."""

from __future__ import annotations

from typing import Unpack

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import DEFAULT_FLOAT, DType, index_dtype
from jaxnative._core.op import op
from jaxnative._core.options import (
    Device,
    Options,
    as_length,
    check_storage,
    create_on,
    create_with,
    dtype_or,
)
from jaxnative._kernels.linalg.triangles import lower_triangle
from jaxnative._xla.cutting import known_at_least


@op(jit=False, dtype_from_out=True)
def eye(
    n: int, m: int | None = None, *, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """Ones on the diagonal of a matrix of ``n`` rows and ``m`` columns, by default a square.

    >>> ops.eye(2, 3)
    Array([[1., 0., 0.],
           [0., 1., 0.]], dtype=float32)
    """
    rows, columns = as_length(n, "n"), as_length(n if m is None else m, "m")
    return create_with(options, lambda: _eye(rows, columns, dtype_or(DEFAULT_FLOAT, dtype)))


@compiled(name="eye")
def _eye(n: int, m: int, dtype: DType) -> Array:
    return jnp.eye(n, m, dtype=dtype)


@op(jit=False, dtype_from_out=True)
def tril_indices(
    row: int,
    col: int,
    offset: int = 0,
    *,
    dtype: DTypeLike | None = None,
    layout: str | None = None,
    device: Device | None = None,
    pin_memory: bool | None = None,
) -> Array:
    """The rows and the columns of a matrix's elements on and below diagonal ``offset``.

    >>> ops.tril_indices(3, 2)
    Array([[0, 1, 1, 2, 2],
           [0, 0, 1, 0, 1]], dtype=int32)
    """
    check_storage(layout=layout)
    dtype = dtype_or(index_dtype(), dtype)
    return create_on(device, lambda: _triangle(row, col, offset, dtype, upper=False))


@op(jit=False, dtype_from_out=True)
def triu_indices(
    row: int,
    col: int,
    offset: int = 0,
    *,
    dtype: DTypeLike | None = None,
    layout: str | None = None,
    device: Device | None = None,
    pin_memory: bool | None = None,
) -> Array:
    """The rows and the columns of a matrix's elements on and above diagonal ``offset``.

    >>> ops.triu_indices(2, 3, 1)
    Array([[0, 0, 1],
           [1, 2, 2]], dtype=int32)
    """
    check_storage(layout=layout)
    dtype = dtype_or(index_dtype(), dtype)
    return create_on(device, lambda: _triangle(row, col, offset, dtype, upper=True))


@compiled
def _triangle(row: int, col: int, offset: int, dtype: DType, upper: bool) -> Array:
    if dtype not in (jnp.int32, jnp.int64):
        raise TypeError(f"dtype must be int32 or int64, got {dtype}")
    for name, count in (("row", row), ("col", col)):
        if count < 0 or known_at_least(count, jnp.iinfo(dtype).max + 1):
            raise ValueError(f"{name} must be in [0, {jnp.iinfo(dtype).max}], got {count}")
    if not upper:
        return jnp.stack(lower_triangle(row, col, offset)).astype(dtype)
    # Rotating by 180 degrees maps an upper triangle to a lower one.
    rows, columns = lower_triangle(row, col, col - row - offset)
    return jnp.stack([row - 1 - jnp.flip(rows), col - 1 - jnp.flip(columns)]).astype(dtype)
