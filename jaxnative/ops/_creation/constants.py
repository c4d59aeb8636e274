"""Arrays of one value, of a given shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack, overload

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import DEFAULT_FLOAT, DType
from jaxnative._core.op import alias, op
from jaxnative._core.options import (
    Device,
    Options,
    as_size,
    check_storage,
    create_on,
    create_with,
    dtype_of,
    dtype_or,
    read_size,
)
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._xla.invariants import hoist_scalars
from jaxnative.ops._creation.numbers import default_dtype, number_as
from jaxnative.ops._sparse import structure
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
    requires_grad: bool = ...,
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
    requires_grad: bool = ...,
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
    requires_grad: bool = False,
) -> Any:
    """Zeros, float32 by default, of a shape given as several ints or as one sequence.

    With ``names``, the result is a ``NamedTensor``. A sparse ``layout``, such as ``"sparse_coo"``,
    gives a sparse tensor with no entries. ``device`` is a ``jax.Device``, or a name such as
    ``"cuda:1"``. ``pin_memory`` and ``requires_grad`` have no effect.

    >>> ops.zeros(1, 2)
    Array([[0., 0.]], dtype=float32)
    """
    check_storage(layout=layout, also=LAYOUTS)
    shape, dtype = read_size(sizes, size), dtype_or(DEFAULT_FLOAT, dtype)
    if layout in LAYOUTS:
        array = create_on(device, lambda: structure.empty(layout, shape, dtype, 0))
    else:
        array = create_on(device, lambda: _constant(shape, 0, dtype))
    return array if names is None else NamedTensor(array, names)


efficientzerotensor = alias(zeros, "efficientzerotensor")


@op(jit=False)
def zeros_out(out: Tensor, *sizes: Dims, size: Dims | None = None) -> Tensor:
    """Like ``zeros``, in the dtype and layout of ``out``.

    >>> ops.zeros_out(jnp.ones(1, bool), 2)
    Array([False, False], dtype=bool)
    """
    if isinstance(out, SparseTensor):
        return zeros(*sizes, size=size, dtype=out.dtype, layout=out.layout)
    return zeros(*sizes, size=size, dtype=dtype_of("out", out))


@op(jit=False, dtype_from_out=True)
def ones(
    *sizes: Dims,
    size: Dims | None = None,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """Ones, float32 by default, of a shape given as several ints or as one sequence.

    The ``options``, here and wherever an op makes a new array, are ``device``, as in ``zeros``,
    and ``layout``, ``pin_memory``, ``requires_grad`` and ``memory_format``, which have no effect.

    >>> ops.ones(1, 2, device="cpu")
    Array([[1., 1.]], dtype=float32)
    """
    shape, dtype = read_size(sizes, size), dtype_or(DEFAULT_FLOAT, dtype)
    return create_with(options, lambda: _constant(shape, 1, dtype))


@op(jit=False, dtype_from_out=True)
def full(
    size: Dims, fill_value: Scalar, *, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """An array of ``fill_value``, which by default gives it the default dtype of its kind.

    >>> ops.full((2,), 7), ops.full((2,), 7.0)
    (Array([7, 7], dtype=int32), Array([7., 7.], dtype=float32))
    """
    shape, dtype = as_size(size), dtype_or(default_dtype("fill_value", fill_value), dtype)
    return create_with(options, lambda: _spread(number_as("fill_value", fill_value, dtype), shape))


@op(jit=False)
def scalar_tensor(
    s: Scalar, *, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """The number ``s`` as a 0-dim array, float32 by default whatever its kind.

    >>> ops.scalar_tensor(3)
    Array(3., dtype=float32)
    """
    value = number_as("s", s, dtype_or(DEFAULT_FLOAT, dtype))
    return create_with(options, lambda: _spread(value, ()))


@op(jit=False, dtype_from_out=True)
def empty(
    *sizes: Dims,
    size: Dims | None = None,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Array:
    """Zeros, since XLA has no array without values.

    >>> ops.empty(2)
    Array([0., 0.], dtype=float32)
    """
    return create_with(options, lambda: zeros(*sizes, size=size, dtype=dtype))


@op(jit=False)
def empty_strided(
    size: Dims, stride: Dims, *, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """Like ``empty``. ``stride`` is checked and has no effect, because XLA owns layouts.

    >>> ops.empty_strided((2, 3), (1, 2)).shape
    (2, 3)
    """
    if len(as_size(stride, "stride")) != len(shape := as_size(size)):
        raise ValueError(f"stride must have {len(shape)} items, as size has, got {stride}")
    return empty(shape, dtype=dtype, **options)


@op(jit=False)
def empty_permuted(
    size: Dims, physical_layout: Dims, *, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Array:
    """Like ``empty``. The order of dimensions ``physical_layout`` is checked and has no effect.

    >>> ops.empty_permuted((2, 3), (1, 0)).shape
    (2, 3)
    """
    shape, order = as_size(size), as_size(physical_layout, "physical_layout")
    if sorted(order) != list(range(len(shape))):
        raise ValueError(f"physical_layout must order {len(shape)} dimensions, got {order}")
    return empty(shape, dtype=dtype, **options)


@compiled
def _constant(shape: Dims, value: int, dtype: DType) -> Array:
    return jnp.full(shape, value, dtype)


@compiled
def _spread(value: Scalar, shape: tuple[int, ...]) -> Array:
    [value] = hoist_scalars(shape, value, cheap=True)
    return jnp.broadcast_to(value, shape)
