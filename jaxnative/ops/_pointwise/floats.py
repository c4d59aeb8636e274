"""Ops on the way that floats are represented."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dims import broadcast_shape
from jaxnative._core.dtypes import Kind, check_kind, compute_dtype, kind_of
from jaxnative._core.op import needs_arrays, op
from jaxnative._core.promotion import Promotion, promote, result_type, scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._kernels.math import elementary, float_bits
from jaxnative._xla.invariants import hoist_scalars


@op
def isinf(input: Tensor) -> Array:
    """Whether each element, or either part of a complex one, is infinite.

    >>> ops.isinf(jnp.array([1.0, -jnp.inf]))
    Array([False,  True], dtype=bool)
    """
    return jnp.isinf(input)


@op
def isposinf(input: Tensor) -> Array:
    """Whether each real element is +inf.

    >>> ops.isposinf(jnp.array([1.0, jnp.inf, -jnp.inf, jnp.nan]))
    Array([False,  True, False, False], dtype=bool)
    """
    check_kind(Kind.ORDERED, input=input)
    return jnp.isposinf(input)


@op
def isneginf(input: Tensor) -> Array:
    """Whether each real element is -inf.

    >>> ops.isneginf(jnp.array([1.0, jnp.inf, -jnp.inf, jnp.nan]))
    Array([False, False,  True, False], dtype=bool)
    """
    check_kind(Kind.ORDERED, input=input)
    return jnp.isneginf(input)


@op
def isnan(input: Tensor) -> Array:
    """Whether each element, or either part of a complex one, is NaN.

    >>> ops.isnan(jnp.array([1.0, jnp.inf, -jnp.inf, jnp.nan]))
    Array([False, False, False,  True], dtype=bool)
    """
    return jnp.isnan(input)


@op
def isfinite(input: Tensor) -> Array:
    """Whether each element is neither infinite nor NaN, in both parts if it is complex.

    >>> ops.isfinite(jnp.array([1.0, jnp.inf, -jnp.inf, jnp.nan]))
    Array([ True, False, False, False], dtype=bool)
    """
    return jnp.isfinite(input)


@op
def nan_to_num(
    input: Tensor,
    nan: Scalar | None = 0.0,
    posinf: Scalar | None = None,
    neginf: Scalar | None = None,
) -> Array:
    """Replaces NaN and the infinities, by default with 0 and the dtype's extremes.

    >>> ops.nan_to_num(jnp.array([jnp.nan, jnp.inf, 2.0]), posinf=9)
    Array([0., 9., 2.], dtype=float32)
    """
    x = input.astype(result_type(input))
    if jnp.iscomplexobj(x):
        return lax.complex(*(nan_to_num(part, nan, posinf, neginf) for part in (x.real, x.imag)))
    if kind_of(x.dtype) != Kind.FLOAT:
        return x

    def filler(name: str, value: Scalar | None, default: float) -> Array:
        return scalar_as(name, default if value is None else value, x.dtype)

    largest = float(jnp.finfo(x.dtype).max)
    high, low = filler("posinf", posinf, largest), filler("neginf", neginf, -largest)
    high, low, other = hoist_scalars(x.shape, high, low, filler("nan", nan, 0.0), cheap=True)
    return jnp.where(jnp.isfinite(x), x, jnp.where(x > 0, high, jnp.where(x < 0, low, other)))


class Frexp(NamedTuple):
    mantissa: Array
    exponent: Array


def _mantissa_tangent(tangent: Array, mantissa: Array, x: Array) -> Array:
    dtype = compute_dtype(x.dtype)
    power = jnp.ldexp(jnp.ones((), dtype), float_bits.frexp(x)[1])
    return (tangent.astype(dtype) / power).astype(x.dtype)


_mantissa = with_derivatives(lambda x: float_bits.frexp(x)[0], _mantissa_tangent)


@op
def frexp(input: Tensor) -> Frexp:
    """Splits each element as ``mantissa * 2**exponent``, exactly, subnormals included.

    >>> ops.frexp(jnp.array([6.0]))
    Frexp(mantissa=Array([0.75], dtype=float32), exponent=Array([3], dtype=int32))
    """
    check_kind(Kind.FLOAT, input=input)
    x = input.astype(result_type(input))
    return Frexp(_mantissa(x), float_bits.frexp(x)[1])


def _times_power_of_two(x: Array, places: Array) -> Array:
    """``x * 2**places``. Adds the exponents first, since ``2**places`` alone may overflow."""
    mantissa, exponent = float_bits.frexp(x)
    value = 2 * mantissa * elementary.exp2(places + (exponent - 1))
    return jnp.where((mantissa == 0) | jnp.isinf(x), x, value)


_ldexp = with_derivatives(
    _times_power_of_two, lambda t, y, x, places: t * elementary.exp2(places), None
)


@needs_arrays("input", "other")
@op
def ldexp(input: Tensor, other: Tensor) -> Array:
    """``input * 2**other``. For floats and integer exponents it is exact, and undoes ``frexp``.

    >>> ops.ldexp(jnp.array([0.75]), jnp.array([3, -1]))
    Array([6.   , 0.375], dtype=float32)
    """
    (x, places), dtype = promote(Promotion.TO_FLOAT, input=input, other=other)
    if kind_of(input.dtype) == Kind.FLOAT and kind_of(other.dtype) == Kind.INTEGER:
        return _ldexp(x, other.astype(x.dtype)).astype(dtype)
    return (x * elementary.exp2(places)).astype(dtype)


_nextafter = with_derivatives(
    float_bits.nextafter, lambda t, y, x, toward: jnp.where(x != toward, t, 0), None
)


@needs_arrays("input", "other")
@op
def nextafter(input: Tensor, other: Tensor) -> Array:
    """The next float after ``input`` toward ``other``, exactly, subnormals included.

    >>> ops.nextafter(jnp.array([1.0]), jnp.array(2.0))
    Array([1.0000001], dtype=float32)
    """
    broadcast_shape(input=input, other=other)
    dtype = result_type(input, other)
    check_kind(Kind.FLOAT, **{"input or other": dtype})
    return _nextafter(input.astype(dtype), other.astype(dtype))
