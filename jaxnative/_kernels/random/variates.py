"""Turns random words into standard variates, as floats of the words' width.

Each is its distribution's quantile function. All of a word's bits count in both tails, so float32
draws reach probabilities of 2**-33 where a 24-bit uniform stops at 2**-24.
"""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxnative._kernels.math import coefficients, elementary
from jaxnative._kernels.math.polynomial import horner
from jaxnative._kernels.math.wide_product import multiply_high


def _width(word: Array) -> int:
    return 8 * word.dtype.itemsize


def _signed(word: Array) -> Array:
    return lax.bitcast_convert_type(word, f"int{_width(word)}")


def _as_float(word: Array) -> Array:
    """By way of a signed integer, whose conversion every CPU has in vector form."""
    return _signed(word).astype(f"float{_width(word)}")


def unit(word: Array) -> Array:
    """Uniform on an even grid in [0, 1)."""
    digits = 24 if _width(word) == 32 else 53
    return _as_float(word >> (_width(word) - digits)) * 2.0**-digits


def positive_unit(word: Array) -> Array:
    """Uniform in (0, 1], and finest near 0."""
    return (_as_float(word >> 1) + 0.5) * 2.0 ** (1 - _width(word))


def bernoulli(word: Array, chance: Array) -> Array:
    """True with the given chance: never at 0, and always at 1."""
    return positive_unit(word) <= chance


def centred(word: Array) -> tuple[Array, Array]:
    """For a uniform ``u``: ``u - 1/2``, and its distance from the nearer end. Neither is 0."""
    width = _width(word)
    offset = _as_float(word ^ word.dtype.type(1 << (width - 1)))
    tail = _as_float(jnp.where(_signed(word) < 0, ~word, word))
    return (offset + 0.5) * 2.0**-width, (tail + 0.5) * 2.0**-width


def normal(word: Array) -> Array:
    offset, tail = centred(word)
    if offset.dtype != jnp.float32:
        return jnp.copysign(ndtri(tail), offset)
    depth = jnp.sqrt(4 - jnp.log(tail * (1 - tail)))
    # The even and odd terms are two independent chains, which the CPU runs in parallel.
    t = depth - 3.75
    even, odd = (horner(t * t, coefficients.NORMAL_QUANTILE[start::2]) for start in (0, 1))
    return offset * (even + t * odd)


def exponential(word: Array) -> Array:
    offset, tail = centred(word)
    return -jnp.where(offset < 0, elementary.log1p(-tail), jnp.log(tail))


def cauchy(word: Array) -> Array:
    offset, tail = centred(word)
    slope = elementary.tan(math.pi * jnp.minimum(jnp.abs(offset), tail))
    return jnp.copysign(jnp.where(tail < 0.25, 1 / slope, slope), offset)


def below(count: Array, high: Array, low: Array) -> Array:
    """Uniform words less than ``count``, where a count of 0 stands for every word.

    ``count`` multiplies a fraction of two words, so that the chances of any two values differ by
    less than one part in 2**32 (2**64 for 64-bit words).
    """
    middle = high * count
    carry = middle + multiply_high(low, count) < middle
    return jnp.where(count == 0, high, multiply_high(high, count) + carry.astype(high.dtype))
