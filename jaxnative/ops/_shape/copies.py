"""Copies that keep the order of the elements, and at most read their bytes another way."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import DType, Kind, canonical, check_kind, kind_of, real_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.options import check_storage
from jaxnative._core.types import Dims, Tensor
from jaxnative.ops._shape.views import unsafe_view


@op
def clone(input: Tensor, *, memory_format: str | None = None) -> Array:
    """A copy in a buffer of its own, which outlives the donation of ``input``."""
    check_storage(memory_format=memory_format)
    return jnp.copy(input)


@op
def alias(input: Tensor) -> Array:
    """An array equal to ``input``."""
    return input


@op
def alias_copy(input: Tensor) -> Array:
    """A copy of ``input``."""
    return jnp.copy(input)


@op
def detach_copy(input: Tensor) -> Array:
    """A copy through which no gradient flows."""
    return jnp.copy(lax.stop_gradient(input))


@op
def fw_primal_copy(input: Tensor, level: int) -> Array:
    """A copy of ``input``. JAX's arrays carry no tangent to strip, so ``level`` has no effect."""
    return jnp.copy(input)


@op
def make_dual_copy(primal: Tensor, tangent: Tensor, level: int) -> Array:
    """A copy of ``primal``. To push ``tangent`` through a function, use ``jax.jvp``."""
    return jnp.copy(primal)


@op
def conj_copy(input: Tensor) -> Array:
    """The conjugate of a complex array."""
    check_kind(Kind.COMPLEX, input=input)
    return jnp.conj(input)


@op
def neg_view_copy(input: Tensor) -> Array:
    """The negation of ``input``."""
    check_kind(Kind.NUMERIC, input=input)
    return jnp.negative(input)


@op
def view_as_real_copy(input: Tensor) -> Array:
    """The real and imaginary parts, along a new last dimension."""
    check_kind(Kind.COMPLEX, input=input)
    # On CPU a choice takes half the time of a stack.
    is_real = np.array([True, False], ndmin=input.ndim + 1)
    return jnp.where(is_real, input.real[..., None], input.imag[..., None])


@op
def view_as_complex_copy(input: Tensor) -> Array:
    """Joins pairs along the last dimension into complex numbers. float16 gives complex64."""
    if input.dtype not in (jnp.float16, jnp.float32, jnp.float64):
        raise TypeError(f"input must be float16, float32 or float64, got {input.dtype}")
    if input.shape[-1:] != (2,):
        raise ValueError(f"input must have a last dimension of size 2, got shape {input.shape}")
    return lax.complex(*jnp.unstack(widen(input), axis=-1))


@op(jit=False)
def view_copy(
    input: Tensor, size: Dims | DTypeLike | None = None, *, dtype: DTypeLike | None = None
) -> Array:
    """The same elements in shape ``size``, or the same bytes as ``dtype``.

    A dtype may take the place of ``size``. If its width differs, so does the last dimension.

    >>> ops.view_copy(jnp.arange(6), (2, -1)).shape
    (2, 3)
    >>> ops.view_copy(jnp.array([1.0]), jnp.uint8)
    Array([  0,   0, 128,  63], dtype=uint8)
    """
    if (size is None) == (dtype is None):
        raise TypeError(f"takes one of size and dtype, got size={size} and dtype={dtype}")
    if isinstance(size, int | np.integer | tuple | list | np.ndarray | Array):
        return unsafe_view(input, size)  # type: ignore[arg-type]
    target = np.dtype(dtype if size is None else size)
    # Narrowing to 32 bits keeps values, which is of no use to someone who asks for bytes.
    for name, wide in (("input", getattr(input, "dtype", None)), ("dtype", target)):
        if wide is not None and canonical(wide) != wide:
            raise TypeError(f"{name} is {wide}, whose bytes JAX keeps only with jax_enable_x64 on")
    return _reinterpret(input, target)


@compiled(name="view_copy")
def _reinterpret(input: Tensor, dtype: DType) -> Array:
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
        x = view_as_real_copy(x)
    elif kind_of(x.dtype) == Kind.BOOL:
        x = x.astype(jnp.uint8)
    if kind_of(dtype) == Kind.COMPLEX:
        return view_as_complex_copy(_bitcast(x, real_dtype(dtype), (*shape, 2)))
    if kind_of(dtype) == Kind.BOOL:
        return _bitcast(x, np.dtype(np.uint8), shape) != 0
    return _bitcast(x, dtype, shape)


def _bitcast(x: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    if dtype.itemsize > x.dtype.itemsize:
        x = x.reshape(*shape, dtype.itemsize // x.dtype.itemsize)
    return lax.bitcast_convert_type(x, dtype).reshape(shape)
