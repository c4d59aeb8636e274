"""The standard normal distribution, and the scaled error function that reaches its tails."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.math import elementary
from jaxnative._kernels.math.coefficients import SCALED_ERFC
from jaxnative._kernels.math.exponential import expm1_series
from jaxnative._kernels.math.polynomial import horner

_ROOT_PI, _ROOT_HALF, _ROOT_TWO_PI = math.sqrt(math.pi), math.sqrt(0.5), math.sqrt(2 * math.pi)
_ASYMPTOTIC = [math.prod(0.5 - j for j in range(1, k + 1)) for k in range(1, 9)]


def _is_far(x: Array) -> Array:
    """Whether to use the asymptotic series for ``erfcx``.

    JAX's own switches only after ``erfc`` has been flushed to 0, and so gives 0 in between.
    """
    return x > (8 if x.dtype == jnp.float32 else 25)


def _far_correction(inverse: Array) -> Array:
    """``sqrt(pi) * x * erfcx(x) - 1``, from ``1 / x``."""
    square = inverse * inverse
    return square * horner(square, _ASYMPTOTIC)


def _exp_of_square(size: Array) -> Array:
    if size.dtype != jnp.float32:
        return jnp.exp(size * size)
    # exp magnifies the rounding of the square a hundredfold, so that is kept in two parts.
    size = jnp.where(size > 10, 10, size)
    head = jnp.floor(size * 256) / 256
    return elementary.exp(head * head) * (1 + expm1_series((size - head) * (size + head)))


def _erfcx_of_size(size: Array) -> Array:
    if size.dtype == jnp.float32:
        near = (1 + horner((size - 2) / (size + 2), SCALED_ERFC)) / (1 + 2 * size)
    else:
        near = _exp_of_square(size) * lax.erfc(size)
    far = (1 + _far_correction(1 / size)) * (1 / _ROOT_PI) / size
    return jnp.where(_is_far(size), far, near)


def _erfcx(x: Array) -> Array:
    value = _erfcx_of_size(jnp.abs(x))
    return jnp.where(x < 0, 2 * _exp_of_square(jnp.abs(x)) - value, value)


def _erfcx_tangent(tangent: Array, result: Array, x: Array) -> Array:
    """Far out, the two terms of ``2 x erfcx(x) - 2 / sqrt(pi)`` cancel."""
    far = 2 / _ROOT_PI * _far_correction(1 / jnp.where(_is_far(x), x, 1))
    return tangent * jnp.where(_is_far(x), far, 2 * x * result - 2 / _ROOT_PI)


erfcx = with_derivatives(_erfcx, _erfcx_tangent)


def cdf(x: Array) -> Array:
    return 0.5 * elementary.erfc(x * -_ROOT_HALF)


def _log_cdf(x: Array) -> Array:
    scaled_tail, exponent = 0.5 * _erfcx_of_size(jnp.abs(x) * _ROOT_HALF), -0.5 * x * x
    above = elementary.log1p(-scaled_tail * jnp.exp(exponent))
    return jnp.where(x < 0, jnp.log(scaled_tail) + exponent, above)


def _log_cdf_tangent(tangent: Array, result: Array, x: Array) -> Array:
    """The density over ``cdf``, with one formula for each sign of ``x``.

    Each formula gets a harmless input on the other side, where its derivative would overflow.
    """
    below = 2 / erfcx(jnp.where(x < 0, x, 0) * -_ROOT_HALF)
    above = jnp.exp(jnp.where(x < 0, 0, -0.5 * x * x - result))
    return tangent * (jnp.where(x < 0, below, above) * (1 / _ROOT_TWO_PI))


log_cdf = with_derivatives(_log_cdf, _log_cdf_tangent)

quantile = with_derivatives(ndtri, lambda t, y, p: t * (_ROOT_TWO_PI * jnp.exp(0.5 * y * y)))
