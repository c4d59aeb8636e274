"""Ops that give an array another dtype, another device or other contents."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import DType, Kind, kind_of
from jaxnative._core.op import alias, op
from jaxnative._core.options import Device, check_storage, create_on, dtype_of, dtype_or
from jaxnative._core.promotion import scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import is_traced
from jaxnative._kernels.reduce.extremes import is_nonzero
from jaxnative._xla.arithmetic import as_dtype
from jaxnative._xla.host import to_host
from jaxnative.ops._shape.repeating import broadcast_argument_like


def converted(x: Array, dtype: DType) -> Array:
    """``x`` as PyTorch casts it."""
    source, target = kind_of(x.dtype), kind_of(dtype)
    if target == Kind.BOOL:
        return is_nonzero(x)
    if source == Kind.COMPLEX and target != Kind.COMPLEX:
        x = x.real
    if source in Kind.INEXACT and target == Kind.INTEGER and dtype.itemsize < 4:
        x = x.astype(jnp.int32)  # So that -1.0 wraps to uint8's 255, where XLA would give 0.
    return as_dtype(x, dtype)


@compiled(name="to")
def _convert(input: Tensor, dtype: DType, copy: bool) -> Array:
    result = converted(input, dtype)
    return jnp.copy(result) if copy else result


@op(jit=False)
def to(
    input: Tensor,
    *args: Any,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: str | None = None,
    layout: str | None = None,
    pin_memory: bool | None = None,
) -> Array:
    """``input`` in another dtype, or on another device. A float is truncated to an integer.

    Args:
        args: A device, a dtype, both in that order, or an array whose dtype to take. Then may
            come ``non_blocking`` and ``copy``.
        device: A ``jax.Device``, or a name such as ``"cuda:1"``.
        copy: Give the result a buffer of its own, even if nothing changes.

    >>> ops.to(jnp.array([1.9, -1.9]), "cpu", jnp.int32)
    Array([ 1, -1], dtype=int32)
    """
    rest = list(args)
    if rest and device is None and isinstance(rest[0], str | jax.Device):
        device = rest.pop(0)
    if rest and dtype is None and not isinstance(rest[0], bool):
        model = rest.pop(0)
        dtype = model.dtype if isinstance(model, Array | np.ndarray) else model
    if len(rest) > 2 or not all(isinstance(flag, bool) for flag in rest):
        raise TypeError(f"takes a device, a dtype, non_blocking and copy, once each, got {args}")
    check_storage(layout=layout, memory_format=memory_format)
    target, copy = dtype_or(dtype_of("input", input), dtype), copy or any(rest[1:])
    return create_on(device, lambda: _convert(input, target, copy))


@op(jit=False)
def to_copy(
    input: Tensor,
    *,
    dtype: DTypeLike | None = None,
    layout: str | None = None,
    device: Device | None = None,
    pin_memory: bool | None = None,
    non_blocking: bool = False,
    memory_format: str | None = None,
) -> Array:
    """``to``, always in a buffer of its own.

    >>> ops.to_copy(jnp.array([0, 2]), dtype=bool)
    Array([False,  True], dtype=bool)
    """
    check_storage(layout=layout, memory_format=memory_format)
    return to(input, dtype=dtype, device=device, copy=True)


@op
def type_as(input: Tensor, other: Tensor) -> Array:
    """``input`` in the dtype of ``other``.

    >>> ops.type_as(jnp.array([1, 2]), jnp.zeros(5))
    Array([1., 2.], dtype=float32)
    """
    return converted(input, other.dtype)


def _overwritten(name: str, input: Array, values: Array) -> Array:
    # The select keeps the sharding of input, which jit would otherwise drop as unused.
    return jnp.where(True, broadcast_argument_like(name, values, input), input)


@op
def copy(input: Tensor, src: Tensor, non_blocking: bool = False) -> Array:
    """``src``, broadcast to the shape of ``input`` and cast to its dtype.

    >>> ops.copy_(jnp.zeros((2, 2)), jnp.array([1, 2]))
    Array([[1., 2.],
           [1., 2.]], dtype=float32)
    """
    return _overwritten("src", input, converted(src, input.dtype))


@op
def fill(input: Tensor, value: Scalar) -> Array:
    """An array of ``value``, with the shape and dtype of ``input``.

    >>> ops.fill_(jnp.zeros(2), 7)
    Array([7., 7.], dtype=float32)
    """
    return _overwritten("value", input, scalar_as("value", value, input.dtype))


@op(jit=False)
def item(input: Tensor) -> Any:
    """The one element of ``input``, as a Python number.

    Under a transform, where it is not yet known, it is a 0-dim array without a gradient.

    >>> ops.item(jnp.array([[2.5]]))
    2.5
    """
    dtype_of("input", input)
    if input.size != 1:
        raise ValueError(f"input must have one element, got shape {input.shape}")
    return lax.stop_gradient(input.reshape(())) if is_traced(input) else to_host(input).item()


local_scalar_dense = alias(item, "local_scalar_dense")
