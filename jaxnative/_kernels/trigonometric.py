"""float32 trigonometric functions without branches or libm calls, which a CPU can vectorise."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._kernels import coefficients
from jaxnative._kernels.float_bits import leading_bits
from jaxnative._kernels.polynomial import horner, odd_series
from jaxnative._kernels.wide_product import multiply_high

# The binary expansion of 2/pi, after a word of zeros.
_TWO_OVER_PI = np.array(
    [0, 0xA2F9836E, 0x4E441529, 0xFC2757D1, 0xF534DDC0, 0xDB629599, 0x3C439041, 0xFE5163AB],
    np.uint32,
)
_HALF_PI = math.pi / 2
_HALF_PI_HEAD = 3217 / 2048  # 12 bits


def _as_fraction(word: Array) -> Array:
    """``word / 2**32``, by way of int32, whose conversion every CPU has in vector form."""
    return (word >> 1).astype(jnp.int32).astype(jnp.float32) * 2.0**-31


def _reduce(size: Array) -> tuple[Array, Array]:
    """Splits a non-negative angle into whole quarter turns and a rest in [-pi/4, pi/4].

    This is Payne and Hanek's method, so the largest angles are as accurate as the smallest. The
    exponent picks the 96 bits of 2/pi that matter modulo a full turn, and the mantissa is
    multiplied by them in fixed point, with 2**30 units to a quarter turn.
    """
    bits = lax.bitcast_convert_type(size, jnp.uint32)
    mantissa = (bits & 0x7FFFFF) | 0x800000
    offset = (bits >> 23) - 120
    index, shift = offset >> 5, offset & 31
    words = []
    for start in range(4):
        word = jnp.full_like(bits, _TWO_OVER_PI[start])
        for position in range(1, 5):
            word = jnp.where(index == position, _TWO_OVER_PI[start + position], word)
        words.append(word)
    first, second, third = (
        (words[i] << shift) | ((words[i + 1] >> 1) >> (shift ^ 31)) for i in range(3)
    )
    units = mantissa * first + multiply_high(mantissa, second)
    below_unit = _as_fraction(mantissa * second) + _as_fraction(third) * (
        mantissa.astype(jnp.int32).astype(jnp.float32) * 2.0**-32
    )
    quarters = (units + (1 << 29)) >> 30
    rest = lax.bitcast_convert_type(units - (quarters << 30), jnp.int32)

    # The head's product is exact, which leaves one rounding in the conversion to radians.
    head = leading_bits(rest.astype(jnp.float32), 12)
    tail = (rest - head.astype(jnp.int32)).astype(jnp.float32) + below_unit
    correction = tail * _HALF_PI + head * (_HALF_PI - _HALF_PI_HEAD)
    angle = (head * _HALF_PI_HEAD + correction) * 2.0**-30

    small = size < math.pi / 4
    angle = jnp.where(size < jnp.inf, angle, jnp.nan)
    return jnp.where(small, 0, quarters), jnp.where(small, size, angle)


def _cosine_series(angle: Array) -> Array:
    square = angle * angle
    return 1 + square * horner(square, coefficients.COS)


def _turned_sine(quarters: Array, angle: Array) -> Array:
    value = jnp.where(quarters & 1 == 0, odd_series(angle, coefficients.SIN), _cosine_series(angle))
    return jnp.where(quarters & 2 == 0, value, -value)


def sin(x: Array) -> Array:
    value = _turned_sine(*_reduce(jnp.abs(x)))
    return jnp.where(jnp.signbit(x), -value, value)


def cos(x: Array) -> Array:
    quarters, angle = _reduce(jnp.abs(x))
    return _turned_sine(quarters + 1, angle)


def tan(x: Array) -> Array:
    quarters, angle = _reduce(jnp.abs(x))
    value = odd_series(angle, coefficients.TAN)
    value = jnp.where(quarters & 1 == 0, value, -1 / value)
    return jnp.where(jnp.signbit(x), -value, value)


def sin_pi(x: Array) -> Array:
    """``sin(pi * x)`` for ``x`` in [0, 0.5]."""
    near_zero = odd_series(math.pi * x, coefficients.SIN)
    return jnp.where(x < 0.25, near_zero, _cosine_series(math.pi * (0.5 - x)))


def _folded_arcsine(size: Array) -> Array:
    """``asin(size)`` up to 0.5, and half of ``acos(size)`` beyond."""
    return odd_series(jnp.where(size <= 0.5, size, jnp.sqrt(0.5 - 0.5 * size)), coefficients.ASIN)


def asin(x: Array) -> Array:
    size = jnp.abs(x)
    angle = _folded_arcsine(size)
    return jnp.copysign(jnp.where(size <= 0.5, angle, _HALF_PI - 2 * angle), x)


def acos(x: Array) -> Array:
    size = jnp.abs(x)
    angle = _folded_arcsine(size)
    outer = jnp.where(x > 0, 2 * angle, math.pi - 2 * angle)
    return jnp.where(size <= 0.5, _HALF_PI - jnp.copysign(angle, x), outer)


def atan(x: Array) -> Array:
    size = jnp.abs(x)
    angle = odd_series(jnp.where(size <= 1, size, 1 / size), coefficients.ATAN)
    return jnp.copysign(jnp.where(size <= 1, angle, _HALF_PI - angle), x)
