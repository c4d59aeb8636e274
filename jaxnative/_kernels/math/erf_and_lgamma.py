"""The float32 error functions and log-gamma, where XLA's own lose too many bits."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._kernels.math import coefficients
from jaxnative._kernels.math.exponential import LN2_HEAD, LN2_TAIL, expm1_series, log_parts
from jaxnative._kernels.math.polynomial import horner
from jaxnative._kernels.math.trigonometric import sin_pi

_STIRLING_FROM = 12


def erf(x: Array) -> Array:
    size = jnp.abs(x)
    inner = size + size * horner(size * size, coefficients.ERF)
    outer = 1 - jnp.exp(horner(jnp.where(size > 4, 4, size) - 1, coefficients.LOG_ERFC))
    return jnp.copysign(jnp.where(size < 1, inner, outer), x)


def erfc(x: Array) -> Array:
    size = jnp.where(jnp.abs(x) > 9.3, 9.3, jnp.abs(x))
    # exp magnifies the rounding of size**2 a hundredfold, so the square is kept in two parts.
    head = jnp.floor(size * 256) / 256
    square = head * head
    octaves = jnp.floor(square * (1 / math.log(2)) + 0.5)
    rest = (octaves * LN2_HEAD - square) + (octaves * LN2_TAIL - (size - head) * (size + head))
    decay = expm1_series(rest)
    shape = horner((size - 2) / (size + 2), coefficients.SCALED_ERFC)
    power = lax.bitcast_convert_type((127 - octaves.astype(jnp.int32)) << 23, jnp.float32)
    value = (1 + (decay + (shape + shape * decay))) / (1 + 2 * size) * power
    return jnp.where(x < 0, 2 - value, value)


def erfinv(x: Array) -> Array:
    depth = -jnp.log((1 - x) * (1 + x))
    tail = horner(jnp.sqrt(depth) - 3, coefficients.ERFINV_TAIL)
    value = x * jnp.where(depth < 4, horner(depth, coefficients.ERFINV), tail)
    return jnp.where(jnp.abs(x) == 1, x * jnp.inf, value)


def lgamma(x: Array) -> Array:
    size = jnp.abs(x)
    whole = lax.round(size, lax.RoundingMethod.TO_NEAREST_EVEN)
    fraction = size - whole
    negative = x < 0
    large = size >= _STIRLING_FROM

    # The recurrence carries a small argument to within 0.5 of a zero of lgamma, at 1 or at 2.
    downward = ~negative & (whole >= 2)
    offset = jnp.where(negative, -fraction, fraction)
    near_zero = offset * jnp.where(
        downward,
        horner(offset, coefficients.LGAMMA_NEAR_2),
        horner(offset, coefficients.LGAMMA_NEAR_1),
    )
    last_factor = jnp.where(negative, whole, whole - 2)
    product = jnp.where(negative | (whole == 0), size, 1)
    for step in range(1, _STIRLING_FROM + 1):
        product = product * jnp.where(last_factor >= step, size - step, 1)

    # One logarithm serves the recurrence or the reflection formula, whichever is in use.
    reflection = size * (sin_pi(jnp.abs(fraction)) * (1 / math.pi))
    logarithm = jnp.log(jnp.where(large, reflection, jnp.abs(product)))

    stirling = _stirling(size)
    value = jnp.where(
        large,
        jnp.where(negative, -logarithm - stirling, stirling),
        near_zero + jnp.where(downward, logarithm, -logarithm),
    )
    pole = (size == jnp.inf) | (negative & (fraction == 0))
    return jnp.where(pole, jnp.inf, jnp.where(value == 0, 0, value))


def _stirling(x: Array) -> Array:
    exponent, offset, correction = log_parts(x)
    log_minus_one = (exponent * LN2_HEAD - 1) + (offset + (correction + exponent * LN2_TAIL))
    inverse = 1 / x
    series = inverse * (1 / 12 - inverse * inverse * (1 / 360))
    return (x - 0.5) * log_minus_one + (series + (math.log(2 * math.pi) - 1) / 2)
