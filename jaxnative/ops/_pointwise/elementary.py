"""Elementary functions. Bools and integers give float32, which is accurate to 4 ulp."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import Kind
from jaxnative._core.promotion import Promotion, pointwise
from jaxnative._core.types import Tensor
from jaxnative._kernels.math import elementary


@pointwise(Promotion.TO_FLOAT)
def acos(input: Tensor) -> Array:
    """The inverse cosine of each element, in [0, pi]."""
    return elementary.acos(input)


@pointwise(Promotion.TO_FLOAT)
def asin(input: Tensor) -> Array:
    """The inverse sine of each element, in [-pi/2, pi/2]."""
    return elementary.asin(input)


@pointwise(Promotion.TO_FLOAT)
def atan(input: Tensor) -> Array:
    """The inverse tangent of each element, in [-pi/2, pi/2]."""
    return elementary.atan(input)


@pointwise(Promotion.TO_FLOAT)
def cos(input: Tensor) -> Array:
    """The cosine of each element."""
    return elementary.cos(input)


@pointwise(Promotion.TO_FLOAT)
def cosh(input: Tensor) -> Array:
    """The hyperbolic cosine of each element."""
    return elementary.cosh(input)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def erf(input: Tensor) -> Array:
    """The error function of each element."""
    return elementary.erf(input)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def erfc(input: Tensor) -> Array:
    """``1 - erf(input)``, accurate far into the tail."""
    return elementary.erfc(input)


@pointwise(Promotion.TO_FLOAT)
def exp(input: Tensor) -> Array:
    """``e`` to the power of each element."""
    return elementary.exp(input)


@pointwise(Promotion.TO_FLOAT)
def expm1(input: Tensor) -> Array:
    """``exp(input) - 1``, accurate near 0."""
    return elementary.expm1(input)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def lgamma(input: Tensor) -> Array:
    """The logarithm of the magnitude of the gamma function. It is exactly 0 at 1 and 2."""
    return elementary.lgamma(input)


@pointwise(Promotion.TO_FLOAT)
def log(input: Tensor) -> Array:
    """The natural logarithm of each element."""
    return jnp.log(input)


@pointwise(Promotion.TO_FLOAT)
def log10(input: Tensor) -> Array:
    """The base-10 logarithm of each element."""
    return elementary.log10(input)


@pointwise(Promotion.TO_FLOAT)
def log1p(input: Tensor) -> Array:
    """``log(1 + input)``, accurate near 0."""
    return elementary.log1p(input)


@pointwise(Promotion.TO_FLOAT)
def log2(input: Tensor) -> Array:
    """The base-2 logarithm of each element."""
    return elementary.log2(input)


@pointwise(Promotion.TO_FLOAT)
def reciprocal(input: Tensor) -> Array:
    """``1 / input``."""
    return elementary.reciprocal(input)


@pointwise(Promotion.TO_FLOAT)
def rsqrt(input: Tensor) -> Array:
    """``1 / sqrt(input)``.

    >>> ops.rsqrt(jnp.array([4.0, 0.0]))
    Array([0.5, inf], dtype=float32)
    """
    return elementary.rsqrt(input)


@pointwise(Promotion.TO_FLOAT)
def sigmoid(input: Tensor) -> Array:
    """``1 / (1 + exp(-input))``."""
    return elementary.sigmoid(input)


@pointwise(Promotion.TO_FLOAT)
def sin(input: Tensor) -> Array:
    """The sine of each element."""
    return elementary.sin(input)


@pointwise(Promotion.TO_FLOAT)
def sinh(input: Tensor) -> Array:
    """The hyperbolic sine of each element."""
    return elementary.sinh(input)


@pointwise(Promotion.TO_FLOAT)
def sqrt(input: Tensor) -> Array:
    """The square root of each element."""
    return jnp.sqrt(input)


@pointwise(Promotion.TO_FLOAT)
def tan(input: Tensor) -> Array:
    """The tangent of each element."""
    return elementary.tan(input)


@pointwise(Promotion.TO_FLOAT)
def tanh(input: Tensor) -> Array:
    """The hyperbolic tangent of each element.

    >>> ops.tanh(jnp.array([0, 1]))
    Array([0.       , 0.761594...], dtype=float32)
    """
    return elementary.tanh(input)
