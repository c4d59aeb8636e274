"""Rounding, and other ops on the way that floats are represented."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dims import broadcast_shape
from jaxnative._core.dtypes import Kind, check_kind, compute_dtype
from jaxnative._core.forms import alias, inplace_form, out_form
from jaxnative._core.op import needs_arrays, op
from jaxnative._core.promotion import pointwise, result_type
from jaxnative._core.types import Tensor
from jaxnative._kernels import float_bits
from jaxnative._kernels.division import divide

__all__ = [
    "ceil",
    "fix",
    "fix_",
    "fix_out",
    "floor",
    "frac",
    "frexp",
    "frexp_out",
    "isinf",
    "isinf_out",
    "nextafter",
    "nextafter_out",
    "round",
    "trunc",
    "trunc_",
    "trunc_out",
]


@pointwise(accepts=Kind.REAL)
def ceil(input: Tensor) -> Array:
    """Rounds each element up."""
    return jnp.ceil(input)


@pointwise(accepts=Kind.REAL)
def floor(input: Tensor) -> Array:
    """Rounds each element down."""
    return jnp.floor(input)


@pointwise(accepts=Kind.REAL)
def trunc(input: Tensor) -> Array:
    """Rounds each element toward zero."""
    return jnp.trunc(input)


@pointwise(accepts=Kind.REAL)
def round(input: Tensor, *, decimals: int = 0) -> Array:
    """Rounds each element to ``decimals`` places, with ties to even.

    >>> ops.round(jnp.array([0.5, 1.5, 2.5]))
    Array([0., 2., 2.], dtype=float32)
    """
    if decimals == 0:
        return jnp.round(input)
    check_kind(Kind.FLOAT, input=input)
    with np.errstate(over="ignore"):
        scale = jnp.asarray((np.float64(10) ** abs(decimals)).astype(input.dtype))
    if decimals > 0:
        return divide(jnp.round(input * scale), scale)
    return jnp.round(divide(input, scale)) * scale


@pointwise(accepts=Kind.FLOAT)
def frac(input: Tensor) -> Array:
    """The part of each element after the point, with the element's sign."""
    return input - jnp.trunc(input)


@op
def isinf(input: Tensor) -> Array:
    """Whether each element, or either part of a complex one, is infinite."""
    return jnp.isinf(input)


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


_nextafter = with_derivatives(
    float_bits.nextafter, lambda t, y, x, toward: jnp.where(x != toward, t, 0), None
)


@needs_arrays("input", "other")
@op
def nextafter(input: Tensor, other: Tensor) -> Array:
    """The next float after ``input`` toward ``other``, exactly, subnormals included."""
    broadcast_shape(input=input, other=other)
    dtype = result_type(input, other)
    check_kind(Kind.FLOAT, **{"input or other": dtype})
    return _nextafter(input.astype(dtype), other.astype(dtype))


fix = alias(trunc, "fix")
fix_ = inplace_form(fix)
fix_out = out_form(fix)
frexp_out = out_form(frexp, "mantissa", "exponent")
isinf_out = out_form(isinf)
nextafter_out = out_form(nextafter)
trunc_ = inplace_form(trunc)
trunc_out = out_form(trunc)
