"""Reads the same bytes another way."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import DType, Kind, check_kind, kind_of, real_dtype, widen
from jaxnative._core.op import alias, op
from jaxnative._core.types import Tensor


@op
def view_as_real(input: Tensor) -> Array:
    """The real and imaginary parts, along a new last dimension.

    >>> ops.view_as_real(jnp.array([1 + 2j]))
    Array([[1., 2.]], dtype=float32)
    """
    check_kind(Kind.COMPLEX, input=input)
    # On CPU a select takes half the time of a stack.
    is_real = np.array([True, False], ndmin=input.ndim + 1)
    return jnp.where(is_real, input.real[..., None], input.imag[..., None])


@op
def view_as_complex(input: Tensor) -> Array:
    """Joins pairs along the last dimension into complex numbers. float16 gives complex64.

    >>> ops.view_as_complex(jnp.array([[1.0, 2.0]]))
    Array([1.+2.j], dtype=complex64)
    """
    if input.dtype not in (jnp.float16, jnp.float32, jnp.float64):
        raise TypeError(f"input must be float16, float32 or float64, got {input.dtype}")
    if input.shape[-1:] != (2,):
        raise ValueError(f"input must have a last dimension of size 2, got shape {input.shape}")
    return lax.complex(*jnp.unstack(widen(input), axis=-1))


@compiled(name="view")
def reinterpret(input: Tensor, dtype: DType) -> Array:
    """The bytes of ``input`` as ``dtype``, whose width scales the last dimension."""
    old, new = input.dtype.itemsize, dtype.itemsize
    shape = input.shape
    if old != new:
        if not shape or shape[-1] * old % new:
            raise ValueError(
                f"the last dimension of input must hold a whole number of {dtype}, "
                f"got {input.dtype} of shape {shape}"
            )
        shape = (*shape[:-1], shape[-1] * old // new)
    x = lax.stop_gradient(input)
    # XLA reinterprets neither bools nor complex numbers.
    if kind_of(x.dtype) == Kind.COMPLEX:
        x = view_as_real(x)
    elif kind_of(x.dtype) == Kind.BOOL:
        x = x.astype(jnp.uint8)
    if kind_of(dtype) == Kind.COMPLEX:
        return view_as_complex(_bitcast(x, real_dtype(dtype), (*shape, 2)))
    if kind_of(dtype) == Kind.BOOL:
        return _bitcast(x, np.dtype(np.uint8), shape) != 0
    return _bitcast(x, dtype, shape)


def _bitcast(x: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    if dtype.itemsize > x.dtype.itemsize:
        x = x.reshape(*shape, dtype.itemsize // x.dtype.itemsize)
    return lax.bitcast_convert_type(x, dtype).reshape(shape)


view_as_real_copy = alias(view_as_real, "view_as_real_copy")
view_as_complex_copy = alias(view_as_complex, "view_as_complex_copy")
