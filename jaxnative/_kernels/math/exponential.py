"""float32 exponentials and logarithms, where XLA's own are slow or lose too many bits."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._kernels.math import coefficients
from jaxnative._kernels.math.float_bits import leading_bits, to_bits
from jaxnative._kernels.math.polynomial import horner, odd_series

# Short enough for its product with any exponent to be exact.
LN2_HEAD = 355 / 512
LN2_TAIL = math.log(2) - LN2_HEAD
_SQRT_HALF_BITS = 0x3F3504F3
_EXP_RANGE = (-87.33654, 88.72283)  # Beyond these, the result is not a normal float32.
_TANH_STEP = math.log(8) / 2


def _nearest(x: Array) -> Array:
    return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


def _times_power_of_two(x: Array | float, exponent: Array) -> Array:
    """``x * 2**exponent`` for a whole float ``exponent``, where the result is a normal number."""
    # The sum has the exponent in its low bits, and costs less than a saturating cast.
    shifted = to_bits(exponent + 1.5 * 2**23) << 23
    return lax.bitcast_convert_type(to_bits(jnp.float32(x)) + shifted, jnp.float32)


def exp(x: Array) -> Array:
    octaves = _nearest(x * (1 / math.log(2)))
    rest = x - octaves * LN2_HEAD - octaves * LN2_TAIL
    value = _times_power_of_two(1 + expm1_series(rest), octaves)
    low, high = _EXP_RANGE
    return jnp.where(x < low, 0, jnp.where(x <= high, value, x + jnp.inf))


def exp2(x: Array) -> Array:
    octaves = _nearest(x)
    value = _times_power_of_two(1 + expm1_series((x - octaves) * math.log(2)), octaves)
    return jnp.where(x < -126, 0, jnp.where(x < 128, value, x + jnp.inf))


def expm1_series(x: Array) -> Array:
    """``expm1(x)`` for ``|x| <= 0.5``."""
    return x + x * (x * horner(x, coefficients.EXPM1))


def expm1(x: Array) -> Array:
    return jnp.copysign(jnp.where(jnp.abs(x) <= 0.5, expm1_series(x), exp(x) - 1), x)


def _half_exponentials(size: Array) -> tuple[Array, Array]:
    """``exp(size) / 2`` and ``exp(-size) / 2``. The first is finite a little beyond ``exp``."""
    large = size > 64
    power = jnp.exp(jnp.where(large, size - 2, size))
    return power * jnp.where(large, math.exp(2) / 2, 0.5), 0.5 / power


def sinh(x: Array) -> Array:
    size = jnp.abs(x)
    rising, falling = _half_exponentials(size)
    value = jnp.where(size < 1, odd_series(size, coefficients.SINH), rising - falling)
    return jnp.copysign(value, x)


def cosh(x: Array) -> Array:
    rising, falling = _half_exponentials(jnp.abs(x))
    return rising + falling


def tanh(x: Array) -> Array:
    """The addition formula about the nearest ``a`` for which ``exp(2a)`` is a power of 8."""
    size = jnp.abs(x)
    size = jnp.where(size > 10, 10, size)  # The result has reached 1.
    steps = _nearest(size * (1 / _TANH_STEP))
    rest = odd_series(size - steps * _TANH_STEP, coefficients.TANH)
    half_power = _times_power_of_two(0.5, 3 * steps)
    limit = jnp.where(steps < 1, steps, 1)
    return jnp.copysign(limit + (rest - limit) / (half_power + 0.5 + (half_power - 0.5) * rest), x)


def log_parts(x: Array) -> tuple[Array, Array, Array]:
    """Splits the log of a positive, finite ``x`` as ``exponent * log(2) + offset + correction``.

    ``offset`` is exact, and ``correction`` is small beside it.
    """
    bits = to_bits(x)
    exponent = (bits - _SQRT_HALF_BITS) >> 23
    offset = lax.bitcast_convert_type(bits - (exponent << 23), jnp.float32) - 1
    correction = offset * (offset * horner(offset, coefficients.LOG1P))
    return exponent.astype(jnp.float32), offset, correction


def log1p(x: Array) -> Array:
    """Takes only the exponent from ``1 + x``, and so loses nothing to its rounding."""
    exponent = (to_bits(1 + x) - _SQRT_HALF_BITS) >> 23
    scaled = lax.bitcast_convert_type(to_bits(x) - (exponent << 23), jnp.float32)
    scale = lax.bitcast_convert_type((127 - jnp.minimum(exponent, 64)) << 23, jnp.float32)
    offset, octaves = scaled + (scale - 1), exponent.astype(jnp.float32)
    small = offset * (offset * horner(offset, coefficients.LOG1P)) + octaves * LN2_TAIL
    value = octaves * LN2_HEAD + (offset + small)
    limit = jnp.where(x == -1, -jnp.inf, jnp.where(x < -1, jnp.nan, x))
    return jnp.where((x > -1) & (x < jnp.inf) & (x != 0), value, limit)


def _log1p_or_log_of_twice(near: Array, size: Array) -> Array:
    """``log1p(near)``, or its limit ``log(2 * size)`` where ``near`` may have overflowed."""
    large = size > 2.0**30
    return log1p(jnp.where(large, size, near)) + jnp.where(large, math.log(2), 0)


def asinh(x: Array) -> Array:
    size = jnp.abs(x)
    near = size + size * (size / (1 + jnp.sqrt(1 + size * size)))
    return jnp.copysign(_log1p_or_log_of_twice(near, size), x)


def acosh(x: Array) -> Array:
    excess = jnp.where(x < 1, jnp.nan, x - 1)
    return _log1p_or_log_of_twice(excess + jnp.sqrt(excess * (x + 1)), x)


def atanh(x: Array) -> Array:
    size = jnp.abs(x)
    return jnp.copysign(log1p(2 * size / (1 - size)) / 2, x)


def _split(constant: float) -> tuple[float, float]:
    head = round(constant * 2048) / 2048
    return head, constant - head


def _logarithm(x: Array, base: float) -> Array:
    """Keeps the leading products exact, so that a power of ``base`` gives a whole number."""
    exponent, offset, correction = log_parts(x)
    scale = 1 / math.log(base)
    scale_head, scale_tail = _split(scale)
    octave_head, octave_tail = _split(math.log(2) * scale if base != 2 else 1)
    head = leading_bits(offset, 12)
    small = ((offset - head) + correction) * scale + head * scale_tail + exponent * octave_tail
    value = exponent * octave_head + (head * scale_head + small)
    limit = jnp.where(x == 0, -jnp.inf, jnp.where(x < 0, jnp.nan, x))
    return jnp.where((x > 0) & (x < jnp.inf), value, limit)


def log2(x: Array) -> Array:
    return _logarithm(x, 2)


def log10(x: Array) -> Array:
    return _logarithm(x, 10)


def _wide_log2(x: Array) -> tuple[Array, Array]:
    """``log2`` of a positive, finite ``x`` to 29 bits, as a head of 12 bits and a tail."""
    exponent, offset, _ = log_parts(x)
    # log(1 + offset) = 2 atanh(ratio). The tail is what the head's exact products leave over.
    inverse = 1 / (2 + offset)
    ratio = offset * inverse
    head, offset_head = leading_bits(ratio, 12), leading_bits(offset, 12)
    tail = (offset - 2 * head - head * offset_head - head * (offset - offset_head)) * inverse
    scale = 2 / math.log(2)
    scale_head = round(scale * 1024) / 1024
    # The series is taken at the head, whose square is exact, and its slope carries the tail.
    square, middle = head * head, head * ratio
    series = head * square * horner(square, [scale / n for n in range(3, 13, 2)])
    least = head * (scale - scale_head) + tail * horner(middle, [scale] * 4)
    large, small = head * scale_head, series + least
    total = leading_bits(exponent + large + small, 12)
    return total, exponent - total + large + small


def power(base: Array, exponent: Array) -> Array:
    """C's ``pow``. A power that float32 can hold, such as ``10 ** 3``, is exact."""
    size = jnp.abs(base)
    log_head, log_tail = _wide_log2(size)
    # Beyond this, any power of a base other than 1 is out of range.
    bounded = jnp.clip(exponent, -(2.0**32), 2.0**32)
    head = leading_bits(bounded, 12)
    large, small = head * log_head, (bounded - head) * log_head + bounded * log_tail
    total = large + small
    octaves = _nearest(total)
    # The head of the rest is so short that 1 + lead is exact.
    rest_head = _nearest((large - octaves + small) * 4096) / 4096
    lead = rest_head * LN2_HEAD
    trail = (large - octaves - rest_head + small) * math.log(2) + rest_head * LN2_TAIL
    rest = lead + trail
    value = (1 + lead) + (trail + rest * (rest * horner(rest, coefficients.EXPM1)))
    # The last factor is a product, which overflows and underflows as it should.
    inner = jnp.clip(octaves, -120, 120)
    value = _times_power_of_two(value, inner) * _times_power_of_two(1, octaves - inner)

    extreme = (size < 2.0**-126) | (size == jnp.inf) | (jnp.abs(total) > 200)
    value = jnp.where(extreme, jnp.where((size > 1) == (exponent > 0), jnp.inf, 0), value)
    whole = jnp.floor(bounded) == bounded
    odd = whole & (2 * jnp.floor(bounded / 2) != bounded)
    value = jnp.where(odd, jnp.copysign(value, base), value)
    undefined = (base < 0) & (base > -jnp.inf) & ~whole | jnp.isnan(base) | jnp.isnan(exponent)
    return jnp.where((exponent == 0) | (base == 1), 1, jnp.where(undefined, jnp.nan, value))
