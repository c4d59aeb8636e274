"""Elementary functions. Bools and integers give float32, which on CPU is within 4 ulp."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import Kind
from jaxnative._core.op import alias
from jaxnative._core.promotion import Promotion, pointwise
from jaxnative._core.types import Tensor
from jaxnative._kernels.math import elementary


@pointwise(Promotion.TO_FLOAT)
def acos(input: Tensor) -> Array:
    """The inverse cosine of each element, in [0, pi].

    >>> ops.acos(jnp.array([1, -1]))
    Array([0.       , 3.1415927], dtype=float32)
    """
    return elementary.acos(input)


@pointwise(Promotion.TO_FLOAT)
def acosh(input: Tensor) -> Array:
    """The inverse hyperbolic cosine of each element.

    >>> ops.acosh(jnp.array([1, 0]))
    Array([ 0., nan], dtype=float32)
    """
    return elementary.acosh(input)


@pointwise(Promotion.TO_FLOAT)
def asin(input: Tensor) -> Array:
    """The inverse sine of each element, in [-pi/2, pi/2].

    >>> ops.asin(jnp.array([0, 1]))
    Array([0.       , 1.5707964], dtype=float32)
    """
    return elementary.asin(input)


@pointwise(Promotion.TO_FLOAT)
def asinh(input: Tensor) -> Array:
    """The inverse hyperbolic sine of each element.

    >>> ops.asinh(jnp.array([1.0]))
    Array([0.88137...], dtype=float32)
    """
    return elementary.asinh(input)


@pointwise(Promotion.TO_FLOAT)
def atan(input: Tensor) -> Array:
    """The inverse tangent of each element, in [-pi/2, pi/2].

    >>> ops.atan(jnp.array([0, jnp.inf]))
    Array([0.       , 1.5707964], dtype=float32)
    """
    return elementary.atan(input)


@pointwise(Promotion.TO_FLOAT)
def atanh(input: Tensor) -> Array:
    """The inverse hyperbolic tangent of each element.

    >>> ops.atanh(jnp.array([0, 1]))
    Array([ 0., inf], dtype=float32)
    """
    return elementary.atanh(input)


@pointwise(Promotion.TO_FLOAT)
def cos(input: Tensor) -> Array:
    """The cosine of each element.

    >>> ops.cos(jnp.array([0, jnp.pi]))
    Array([ 1., -1.], dtype=float32)
    """
    return elementary.cos(input)


@pointwise(Promotion.TO_FLOAT)
def cosh(input: Tensor) -> Array:
    """The hyperbolic cosine of each element.

    >>> ops.cosh(jnp.array([1.0]))
    Array([1.54308...], dtype=float32)
    """
    return elementary.cosh(input)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def erf(input: Tensor) -> Array:
    """The error function of each element.

    >>> ops.erf(jnp.array([0, 10]))
    Array([0., 1.], dtype=float32)
    """
    return elementary.erf(input)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def erfc(input: Tensor) -> Array:
    """``1 - erf(input)``, accurate far into the tail.

    >>> ops.erfc(jnp.array([5.0]))
    Array([1.53745...e-12], dtype=float32)
    """
    return elementary.erfc(input)


@pointwise(Promotion.TO_FLOAT)
def exp(input: Tensor) -> Array:
    """``e`` to the power of each element.

    >>> ops.exp(jnp.array([1.0]))
    Array([2.71828...], dtype=float32)
    """
    return elementary.exp(input)


@pointwise(Promotion.TO_FLOAT)
def exp2(input: Tensor) -> Array:
    """2 to the power of each element, exactly for a whole one.

    >>> ops.exp2(jnp.array([-1, 3]))
    Array([0.5, 8. ], dtype=float32)
    """
    return elementary.exp2(input)


@pointwise(Promotion.TO_FLOAT)
def expm1(input: Tensor) -> Array:
    """``exp(input) - 1``, accurate near 0.

    >>> ops.expm1(jnp.array([1e-10]))
    Array([1.e-10], dtype=float32)
    """
    return elementary.expm1(input)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def lgamma(input: Tensor) -> Array:
    """The logarithm of the magnitude of the gamma function. It is exactly 0 at 1 and 2.

    >>> ops.lgamma(jnp.array([2, 0]))
    Array([ 0., inf], dtype=float32)
    """
    return elementary.lgamma(input)


@pointwise(Promotion.TO_FLOAT)
def log(input: Tensor) -> Array:
    """The natural logarithm of each element.

    >>> ops.log(jnp.array([1, 0]))
    Array([  0., -inf], dtype=float32)
    """
    return jnp.log(input)


@pointwise(Promotion.TO_FLOAT)
def log10(input: Tensor) -> Array:
    """The base-10 logarithm of each element.

    >>> ops.log10(jnp.array([1, 1000]))
    Array([0., 3.], dtype=float32)
    """
    return elementary.log10(input)


@pointwise(Promotion.TO_FLOAT)
def log1p(input: Tensor) -> Array:
    """``log(1 + input)``, accurate near 0.

    >>> ops.log1p(jnp.array([1e-10]))
    Array([1.e-10], dtype=float32)
    """
    return elementary.log1p(input)


@pointwise(Promotion.TO_FLOAT)
def log2(input: Tensor) -> Array:
    """The base-2 logarithm of each element.

    >>> ops.log2(jnp.array([0.5, 8]))
    Array([-1.,  3.], dtype=float32)
    """
    return elementary.log2(input)


@pointwise(Promotion.TO_FLOAT)
def reciprocal(input: Tensor) -> Array:
    """``1 / input``.

    >>> ops.reciprocal(jnp.array([2, 0]))
    Array([0.5, inf], dtype=float32)
    """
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
    """``1 / (1 + exp(-input))``.

    >>> ops.sigmoid(jnp.array([0, 100]))
    Array([0.5, 1. ], dtype=float32)
    """
    return elementary.sigmoid(input)


@pointwise(Promotion.TO_FLOAT)
def sin(input: Tensor) -> Array:
    """The sine of each element.

    >>> ops.sin(jnp.array([0, jnp.pi / 2]))
    Array([0., 1.], dtype=float32)
    """
    return elementary.sin(input)


@pointwise(Promotion.TO_FLOAT)
def sinh(input: Tensor) -> Array:
    """The hyperbolic sine of each element.

    >>> ops.sinh(jnp.array([1.0]))
    Array([1.1752...], dtype=float32)
    """
    return elementary.sinh(input)


@pointwise(Promotion.TO_FLOAT)
def sqrt(input: Tensor) -> Array:
    """The square root of each element.

    >>> ops.sqrt(jnp.array([4, -1]))
    Array([ 2., nan], dtype=float32)
    """
    return elementary.sqrt(input)


@pointwise(Promotion.TO_FLOAT)
def tan(input: Tensor) -> Array:
    """The tangent of each element.

    >>> ops.tan(jnp.array([1.0]))
    Array([1.5574...], dtype=float32)
    """
    return elementary.tan(input)


@pointwise(Promotion.TO_FLOAT)
def tanh(input: Tensor) -> Array:
    """The hyperbolic tangent of each element.

    >>> ops.tanh(jnp.array([0, 1]))
    Array([0.       , 0.761594...], dtype=float32)
    """
    return elementary.tanh(input)


arccos = alias(acos, "arccos")
arccosh = alias(acosh, "arccosh")
arcsin = alias(asin, "arcsin")
arcsinh = alias(asinh, "arcsinh")
arctan = alias(atan, "arctan")
arctanh = alias(atanh, "arctanh")
