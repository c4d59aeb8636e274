"""Complex numbers and their parts."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import broadcast_shape
from jaxnative._core.dtypes import Kind, check_kind, check_not_half, check_same_dtype, widen
from jaxnative._core.op import alias, needs_arrays, op
from jaxnative._core.promotion import Promotion, pointwise
from jaxnative._core.types import Tensor
from jaxnative._kernels.math import elementary


def _check_coordinates(**pair: Array) -> None:
    check_kind(Kind.FLOAT, **pair)
    check_same_dtype(**pair)
    broadcast_shape(**pair)


@needs_arrays("real", "imag")
@op
def complex(real: Tensor, imag: Tensor) -> Array:
    """Complex numbers from their parts, which share a float dtype.

    >>> ops.complex(jnp.array([1.0]), jnp.array([2.0]))
    Array([1.+2.j], dtype=complex64)
    """
    _check_coordinates(real=real, imag=imag)
    if real.dtype == jnp.bfloat16:
        raise TypeError("real must be float16, float32 or float64, got bfloat16")
    return lax.complex(*jnp.broadcast_arrays(widen(real), widen(imag)))


@needs_arrays("abs", "angle")
@op
def polar(abs: Tensor, angle: Tensor) -> Array:
    """Complex numbers from their magnitudes and angles, which share a float dtype.

    >>> ops.polar(jnp.array([2.0]), jnp.array([0.0]))
    Array([2.+0.j], dtype=complex64)
    """
    _check_coordinates(abs=abs, angle=angle)
    check_not_half(abs=abs)
    return lax.complex(abs * elementary.cos(angle), abs * elementary.sin(angle))


@pointwise()
def real(input: Tensor) -> Array:
    """The real part of each element.

    >>> ops.real(jnp.array([1 + 2j]))
    Array([1.], dtype=float32)
    """
    return jnp.real(input)


@pointwise(accepts=Kind.COMPLEX)
def imag(input: Tensor) -> Array:
    """The imaginary part of each element of a complex array.

    >>> ops.imag(jnp.array([1 + 2j]))
    Array([2.], dtype=float32)
    """
    return jnp.imag(input)


@pointwise(Promotion.TO_FLOAT)
def angle(input: Tensor) -> Array:
    """The angle of each element, in [-pi, pi]. That of a real zero is 0, whatever its sign.

    >>> ops.angle(jnp.array([1j, -1]))
    Array([1.5707964, 3.1415927], dtype=float32)
    """
    if jnp.iscomplexobj(input):
        return elementary.atan2(input.imag, input.real)
    return jnp.where(jnp.isnan(input), lax.stop_gradient(input), jnp.where(input < 0, jnp.pi, 0))


@pointwise(aten=["_conj"])
def conj(input: Tensor) -> Array:
    """The complex conjugate of each element.

    >>> ops.conj(jnp.array([1 + 2j]))
    Array([1.-2.j], dtype=complex64)
    """
    return jnp.conj(input)


conj_physical = alias(conj, "conj_physical", aten=["_conj_physical"])


@pointwise()
def resolve_conj(input: Tensor) -> Array:
    """``input`` itself, since no array is a lazy conjugate.

    >>> ops.resolve_conj(ops.conj(jnp.array([1 + 2j])))
    Array([1.-2.j], dtype=complex64)
    """
    return input


@pointwise()
def resolve_neg(input: Tensor) -> Array:
    """``input`` itself, since no array is a lazy negation.

    >>> ops.resolve_neg(jnp.array([-1.0]))
    Array([-1.], dtype=float32)
    """
    return input


@op
def isreal(input: Tensor) -> Array:
    """Whether each element's imaginary part is 0.

    >>> ops.isreal(jnp.array([1, 1j]))
    Array([ True, False], dtype=bool)
    """
    return jnp.isreal(input)
