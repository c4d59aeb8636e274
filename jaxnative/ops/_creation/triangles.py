"""The indices of a matrix's triangles."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import (
    DType,
    index_dtype,
)
from jaxnative._core.op import op
from jaxnative._core.options import Device, check_storage, create_on, dtype_of, dtype_or
from jaxnative._core.types import Tensor
from jaxnative._kernels.linalg.triangles import lower_triangle


@op(jit=False)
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


@op(jit=False)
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
    """The rows and the columns of a matrix's elements on and above diagonal ``offset``."""
    check_storage(layout=layout)
    dtype = dtype_or(index_dtype(), dtype)
    return create_on(device, lambda: _triangle(row, col, offset, dtype, upper=True))


@op(jit=False)
def tril_indices_out(out: Tensor, row: int, col: int, offset: int = 0) -> Array:
    """Like ``tril_indices``, in the dtype of ``out``."""
    return tril_indices(row, col, offset, dtype=dtype_of("out", out))


@op(jit=False)
def triu_indices_out(out: Tensor, row: int, col: int, offset: int = 0) -> Array:
    """Like ``triu_indices``, in the dtype of ``out``."""
    return triu_indices(row, col, offset, dtype=dtype_of("out", out))


@compiled
def _triangle(row: int, col: int, offset: int, dtype: DType, upper: bool) -> Array:
    if dtype not in (jnp.int32, jnp.int64):
        raise TypeError(f"dtype must be int32 or int64, got {dtype}")
    for name, count in (("row", row), ("col", col)):
        if not 0 <= count <= jnp.iinfo(dtype).max:
            raise ValueError(f"{name} must be in [0, {jnp.iinfo(dtype).max}], got {count}")
    if not upper:
        return jnp.stack(lower_triangle(row, col, offset)).astype(dtype)
    # Half a turn takes an upper triangle to a lower one.
    rows, columns = lower_triangle(row, col, col - row - offset)
    return jnp.stack([row - 1 - rows[::-1], col - 1 - columns[::-1]]).astype(dtype)
