"""Arrays of one value that take after another array: the ``*_like`` and ``new_*`` families."""

from __future__ import annotations

from typing import Unpack

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.dtypes import DType
from jaxnative._core.op import alias, op
from jaxnative._core.options import (
    Device,
    Options,
    check_storage,
    create_on,
    create_with,
    dtype_of,
    dtype_or,
)
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative.ops._creation.constants import empty, empty_strided, full, ones, zeros
from jaxnative.ops._creation.numbers import number_as
from jaxnative.ops._sparse import structure
from jaxnative.tensors._sparse import LAYOUTS, SparseTensor


@op(jit=False)
def zeros_like(
    input: Tensor,
    *,
    dtype: DTypeLike | None = None,
    layout: str | None = None,
    device: Device | None = None,
    pin_memory: bool | None = None,
    requires_grad: bool = False,
    memory_format: str | None = None,
) -> Tensor:
    """Zeros with the shape of ``input``, and by default its dtype, its layout and its devices.

    >>> ops.zeros_like(jnp.arange(2))
    Array([0, 0], dtype=int32)
    """
    check_storage(layout=layout, memory_format=memory_format, also=LAYOUTS)
    sparse = input if isinstance(input, SparseTensor) else None
    dtype = dtype_or(sparse.dtype if sparse else dtype_of("input", input), dtype)
    if sparse and layout in (None, sparse.layout):
        return create_on(
            device, lambda: structure.empty(sparse.layout, sparse.shape, dtype, sparse.dense_dim)
        )
    if sparse or layout in LAYOUTS:
        return zeros(input.shape, dtype=dtype, layout=layout, device=device)
    return full_like(input, 0, dtype=dtype, device=device)


@op(jit=False)
def full_like(
    input: Tensor, fill_value: Scalar, *, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """``fill_value`` in the shape of ``input``, and by default in its dtype and on its devices.

    >>> ops.full_like(jnp.arange(2), 7.9)
    Array([7, 7], dtype=int32)
    """
    dtype = _inherited(input, dtype)
    value = number_as("fill_value", fill_value, dtype)
    # Not compiled, because jit would drop the unread input, and with it its sharding.
    return create_with(options, lambda: jnp.full_like(input, value, dtype))


@op(jit=False)
def ones_like(
    input: Tensor, *, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """Ones with the shape of ``input``, and by default its dtype and its devices.

    >>> ops.ones_like(jnp.arange(2))
    Array([1, 1], dtype=int32)
    """
    return full_like(input, 1, dtype=dtype, **options)


@op(jit=False)
def empty_like(
    input: Tensor, *, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """Zeros with the shape of ``input``, and by default its dtype and its devices.

    >>> ops.empty_like(jnp.arange(2))
    Array([0, 0], dtype=int32)
    """
    return full_like(input, 0, dtype=dtype, **options)


@op(jit=False)
def new_zeros(
    input: Tensor,
    *sizes: Dims,
    size: Dims | None = None,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """Like ``zeros``, by default in the dtype of ``input``.

    >>> ops.new_zeros(jnp.arange(5), 2)
    Array([0, 0], dtype=int32)
    """
    return empty(*sizes, size=size, dtype=_inherited(input, dtype), **options)


@op(jit=False)
def new_ones(
    input: Tensor,
    *sizes: Dims,
    size: Dims | None = None,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """Like ``ones``, by default in the dtype of ``input``.

    >>> ops.new_ones(jnp.arange(5), 2)
    Array([1, 1], dtype=int32)
    """
    return ones(*sizes, size=size, dtype=_inherited(input, dtype), **options)


new_empty = alias(new_zeros, "new_empty")


@op(jit=False)
def new_full(
    input: Tensor,
    size: Dims,
    fill_value: Scalar,
    *,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """Like ``full``, by default in the dtype of ``input``.

    >>> ops.new_full(jnp.ones(5), (2,), 7)
    Array([7., 7.], dtype=float32)
    """
    return full(size, fill_value, dtype=_inherited(input, dtype), **options)


@op(jit=False)
def new_empty_strided(
    input: Tensor,
    size: Dims,
    stride: Dims,
    *,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """Like ``empty_strided``, by default in the dtype of ``input``.

    >>> ops.new_empty_strided(jnp.arange(5), (2,), (1,))
    Array([0, 0], dtype=int32)
    """
    return empty_strided(size, stride, dtype=_inherited(input, dtype), **options)


def _inherited(input: Tensor, dtype: DTypeLike | None) -> DType:
    return dtype_or(dtype_of("input", input), dtype)
