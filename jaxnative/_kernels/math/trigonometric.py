"""float32 trigonometric functions without branches or libm calls, which a CPU can vectorise."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._kernels.math import coefficients
from jaxnative._kernels.math.float_bits import leading_bits
from jaxnative._kernels.math.polynomial import horner, odd_series
from jaxnative._xla.storage import compute_once

# The first 199 bits of 2/pi, after 25 zeros.
_TWO_OVER_PI = np.array(
    [0x00000051, 0x7CC1B727, 0x220A94FE, 0x13ABE8FA, 0x9A6EE06D, 0xB14ACC9E, 0x21C820FF], np.uint32
)
_HALF_PI = math.pi / 2
_HALF_PI_HEAD = 3217 / 2048  # 12 bits


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.uint32)


def _as_fraction(word: Array) -> Array:
    """``word / 2**32``, by way of int32, whose conversion every CPU has in vector form."""
    return (word >> 1).astype(jnp.int32).astype(jnp.float32) * 2.0**-31


def _upper_word(a: Array, b: Array) -> Array:
    """The upper 32 bits of ``a * b``. With 64-bit operands a CPU needs one instruction."""
    with jax.enable_x64(True):
        return ((a.astype(jnp.uint64) * b.astype(jnp.uint64)) >> 32).astype(jnp.uint32)


def _reduce(size: Array) -> tuple[Array, Array]:
    """Splits a non-negative angle into whole quarter turns and a rest in [-pi/4, 1).

    This is Payne and Hanek's method, so the largest angles are as accurate as the smallest. The
    exponent picks the 96 bits of 2/pi that matter modulo a full turn, and the mantissa is
    multiplied by them in fixed point, with 2**30 units to a quarter turn.
    """
    bits = _bits(size)
    mantissa = (bits & 0x7FFFFF) | 0x800000
    offset = (bits >> 23) - 127
    words: list[Any] = list(_TWO_OVER_PI)
    for stride in (2, 1):
        stays = offset & (32 * stride) == 0
        words = [jnp.where(stays, a, b) for a, b in zip(words, words[stride:], strict=False)]
    shift = offset & 31
    first, second, third = (
        (a << shift) | ((b >> 1) >> (shift ^ 31)) for a, b in itertools.pairwise(words)
    )
    units = mantissa * first + _upper_word(mantissa, second)
    below_unit = _as_fraction(mantissa * second) + _as_fraction(third) * (
        mantissa.astype(jnp.int32).astype(jnp.float32) * 2.0**-32
    )
    quarters = (units + (1 << 29)) >> 30
    rest = lax.bitcast_convert_type(units << 2, jnp.int32) >> 2

    # The head's product is exact, which leaves one rounding in the conversion to radians.
    head = leading_bits(rest.astype(jnp.float32), 12)
    tail = (rest - head.astype(jnp.int32)).astype(jnp.float32) + below_unit
    correction = tail * _HALF_PI + head * (_HALF_PI - _HALF_PI_HEAD)
    angle = (head * _HALF_PI_HEAD + correction) * 2.0**-30

    small = size < 1
    angle = jnp.where(size < jnp.inf, angle, jnp.nan)
    return jnp.where(small, 0, quarters), jnp.where(small, size, angle)


def _cosine_series(angle: Array) -> Array:
    square = angle * angle
    return 1 + square * horner(square, coefficients.COS)


def _negate_by(value: Array, word: Array) -> Array:
    """``value``, negated where the top bit of ``word`` is set."""
    return lax.bitcast_convert_type(_bits(value) ^ (word & np.uint32(1 << 31)), jnp.float32)


def _turned_sine(quarters: Array, angle: Array) -> Array:
    value = jnp.where(quarters & 1 == 0, odd_series(angle, coefficients.SIN), _cosine_series(angle))
    return _negate_by(value, quarters << 30)


def sin(x: Array) -> Array:
    return compute_once(_negate_by(_turned_sine(*_reduce(jnp.abs(x))), _bits(x)))


def cos(x: Array) -> Array:
    quarters, angle = _reduce(jnp.abs(x))
    return compute_once(_turned_sine(quarters + 1, angle))


def tan(x: Array) -> Array:
    quarters, angle = _reduce(jnp.abs(x))
    value = odd_series(angle, coefficients.TAN)
    return _negate_by(jnp.where(quarters & 1 == 0, value, -1 / value), _bits(x))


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


def atan2(y: Array, x: Array) -> Array:
    rise, run = jnp.abs(y), jnp.abs(x)
    steep = rise > run
    ratio = jnp.where(steep, run, rise) / jnp.where(steep, rise, run)
    # Two zeros, or two infinities, have no quotient.
    ratio = jnp.where(rise == run, jnp.where(run == 0, 0, 1), ratio)
    angle = odd_series(ratio, coefficients.ATAN)
    angle = jnp.where(steep, _HALF_PI - angle, angle)
    return jnp.copysign(jnp.where(jnp.signbit(x), math.pi - angle, angle), y)
