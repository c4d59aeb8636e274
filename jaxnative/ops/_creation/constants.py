"""Arrays of one value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.arguments import admit_static
from jaxnative._core.compilation import compiled
from jaxnative._core.dims import size_list
from jaxnative._core.dtypes import (
    DEFAULT_FLOAT,
    DType,
)
from jaxnative._core.op import alias, op
from jaxnative._core.options import Device, check_storage, create_on, dtype_of, dtype_or
from jaxnative._core.types import Dims, Tensor
from jaxnative.ops._sparse.structure import empty
from jaxnative.tensors import NamedTensor
from jaxnative.tensors._sparse import LAYOUTS, SparseTensor


@overload
def zeros(
    *sizes: Dims,
    size: Dims | None = ...,
    names: None = ...,
    dtype: DTypeLike | None = ...,
    layout: str | None = ...,
    device: Device | None = ...,
    pin_memory: bool | None = ...,
) -> Tensor: ...
@overload
def zeros(
    *sizes: Dims,
    size: Dims | None = ...,
    names: Sequence[str | None],
    dtype: DTypeLike | None = ...,
    layout: str | None = ...,
    device: Device | None = ...,
    pin_memory: bool | None = ...,
) -> NamedTensor: ...
@op(jit=False)
def zeros(
    *sizes: Dims,
    size: Dims | None = None,
    names: Sequence[str | None] | None = None,
    dtype: DTypeLike | None = None,
    layout: str | None = None,
    device: Device | None = None,
    pin_memory: bool | None = None,
) -> Any:
    """Zeros, float32 by default, of a shape given as several ints or as one sequence.

    With ``names``, the result is a ``NamedTensor``. A sparse ``layout``, such as ``"sparse_coo"``,
    gives a sparse tensor with no entries.

    >>> ops.zeros(1, 2)
    Array([[0., 0.]], dtype=float32)
    """
    if bool(sizes) == (size is not None):
        raise TypeError(f"takes size once, by position or by name, got {sizes} and size={size}")
    given = admit_static("size", sizes[0] if len(sizes) == 1 else sizes or size)
    check_storage(layout=layout, also=LAYOUTS)
    shape, dtype = size_list(given, "size"), dtype_or(DEFAULT_FLOAT, dtype)
    if layout in LAYOUTS:
        array = create_on(device, lambda: empty(layout, shape, dtype, 0))
    else:
        array = create_on(device, lambda: _zeros(shape, dtype))
    return array if names is None else NamedTensor(array, names)


@compiled(name="zeros")
def _zeros(shape: Dims, dtype: DType) -> Array:
    return jnp.zeros(shape, dtype)


@op(jit=False)
def zeros_out(out: Tensor, *sizes: Dims, size: Dims | None = None) -> Tensor:
    """Like ``zeros``, in the dtype and layout of ``out``."""
    if isinstance(out, SparseTensor):
        return zeros(*sizes, size=size, dtype=out.dtype, layout=out.layout)
    return zeros(*sizes, size=size, dtype=dtype_of("out", out))


@op(jit=False)
def zeros_like(
    input: Tensor,
    *,
    dtype: DTypeLike | None = None,
    layout: str | None = None,
    device: Device | None = None,
    pin_memory: bool | None = None,
    memory_format: str | None = None,
) -> Tensor:
    """Zeros with the shape of ``input``, and by default its dtype, its layout and its devices."""
    check_storage(layout=layout, memory_format=memory_format, also=LAYOUTS)
    sparse = input if isinstance(input, SparseTensor) else None
    dtype = dtype_or(sparse.dtype if sparse else dtype_of("input", input), dtype)
    if sparse and layout in (None, sparse.layout):
        return create_on(
            device, lambda: empty(sparse.layout, sparse.shape, dtype, sparse.dense_dim)
        )
    if sparse or layout in LAYOUTS:
        return zeros(input.shape, dtype=dtype, layout=layout, device=device)
    # Not compiled, because jit would drop the unread input, and with it its sharding.
    return create_on(device, lambda: jnp.zeros_like(input, dtype))


efficientzerotensor = alias(zeros, "efficientzerotensor")
