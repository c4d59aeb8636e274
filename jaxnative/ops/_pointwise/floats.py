"""Ops on the way that floats are represented."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dims import broadcast_shape
from jaxnative._core.dtypes import Kind, check_kind, compute_dtype
from jaxnative._core.op import needs_arrays, op
from jaxnative._core.promotion import result_type
from jaxnative._core.types import Tensor
from jaxnative._kernels.math import float_bits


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
