"""Poisson and binomial variates: inversion for a small mean, and transformed rejection above it.

The hats are Hörmann's, from "The transformed rejection method for generating Poisson random
variables" and "The generation of binomial random variates" (both 1993). Candidates are held as
offsets from the mean's whole part, so that float32 serves at any size.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxnative._kernels import variates
from jaxnative._kernels.float_bits import leading_bits
from jaxnative._kernels.polynomial import horner
from jaxnative._kernels.random_bits import Stream
from jaxnative._kernels.rejection import first_accepted

_REJECTION_FROM = 10
_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)


def poisson(stream: Stream, rate: Array) -> Array:
    """Poisson variates. The result is arbitrary where ``rate`` is negative or NaN."""
    small = _invert(stream, jnp.exp(-rate), lambda k: rate)

    whole = jnp.floor(rate)
    fraction = rate - whole
    deviation = jnp.sqrt(rate)
    b = 0.931 + 2.53 * deviation
    a = -0.059 + 0.02483 * b
    height = (1.1239 + 1.1328 / (b - 3.4)) * math.sqrt(2 * math.pi) * deviation

    def mass(offset: Array) -> Array:
        return _scaled_poisson_mass(whole + offset, rate, offset - fraction)

    large = (rate >= _REJECTION_FROM) & (rate < jnp.inf)
    offset = _transformed_rejection(stream, large, mass, a, b, fraction + 0.43, height)
    return jnp.where(large, whole + offset, jnp.where(rate == jnp.inf, rate, small))


def binomial(stream: Stream, count: Array, prob: Array) -> Array:
    """Binomial variates. The result is arbitrary where the parameters are invalid."""
    flipped = prob > 0.5
    p = jnp.where(flipped, 1 - prob, prob)
    odds = p / (1 - p)
    small = _invert(stream, jnp.exp(count * jnp.log1p(-p)), lambda k: (count - k) * odds)

    mean = count * p
    whole, extra, fraction = _split_product(count, p)
    rest = count - whole
    rest_extra = ((count - rest) - whole) - extra
    deviation = jnp.sqrt(mean * (1 - p))
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * p

    def outcomes(offset: Array) -> tuple[Array, Array]:
        return whole + (extra + offset), rest + (rest_extra - offset)

    def mass(offset: Array) -> Array:
        # Two Poisson counts, given their sum, are binomial.
        hits, misses = outcomes(offset)
        excess = offset - fraction
        of_hits = _scaled_poisson_mass(hits, mean, excess)
        return of_hits * _scaled_poisson_mass(misses, count - mean, -excess)

    height = (2.83 + 5.1 / b) * deviation * mass(jnp.floor(fraction + p))
    large = (mean >= _REJECTION_FROM) & (mean < jnp.inf)
    offset = _transformed_rejection(stream, large, mass, a, b, fraction + 0.5, height)
    hits, misses = outcomes(offset)
    return jnp.where(
        large, jnp.where(flipped, misses, hits), jnp.where(flipped, count - small, small)
    )


def _invert(stream: Stream, mass_at_zero: Array, growth: Callable[[int], Array]) -> Array:
    """Inverts a law of mean below 10 whose masses go ``m[k + 1] = m[k] * growth(k) / (k + 1)``.

    The masses are summed from the far end, where a running total from 0 would be all rounding.
    What lies beyond the last one is less than the smallest uniform.
    """
    masses = [mass_at_zero]
    for k in range(38 if stream.dtype == jnp.float32 else 52):
        masses.append(masses[-1] * (growth(k) * (1 / (k + 1))))
    uniform = variates.positive_unit(stream.word())
    tail = result = jnp.zeros_like(mass_at_zero)
    for mass in reversed(masses[1:]):
        tail = tail + mass
        result = result + (uniform <= tail).astype(result.dtype)
    return result


def _transformed_rejection(
    stream: Stream,
    wanted: Array,
    mass: Callable[[Array], Array],
    a: Array,
    b: Array,
    shift: Array,
    height: Array,
) -> Array:
    """Draws integers in proportion to ``mass``, under a hat with Hörmann's ``a`` and ``b``."""

    def propose(first: Array, second: Array) -> tuple[Array, Array]:
        u, tail = variates.centred(first)
        inverse = 1 / tail
        offset = jnp.floor((2 * a * inverse + b) * u + shift)
        slope = a * inverse * inverse + b
        return offset, variates.positive_unit(second) * height <= mass(offset) * slope

    return first_accepted(stream, wanted, propose)


def _scaled_poisson_mass(k: Array, mean: Array, excess: Array) -> Array:
    """The Poisson mass at ``k`` times ``sqrt(2 pi mean)``, given an accurate ``k - mean``.

    This is the saddle-point form of Loader, "Fast and accurate computation of binomial
    probabilities" (2000). The terms of ``k log(mean) - mean - lgamma(k + 1)`` cancel.
    """
    single = k.dtype == jnp.float32
    positive = jnp.maximum(k, 1)
    inverse = 1 / positive
    ratio = mean * inverse

    v = 0.5 * excess / (0.5 * k + 0.5 * mean)
    series = horner(v * v, [2 / (2 * n + 3) for n in range(3 if single else 8)])
    near = v * (excess + k * v * v * series)
    deviance = jnp.where(jnp.abs(v) < 0.1, near, -k * jnp.log(ratio) - excess)

    stirling = inverse * horner(inverse * inverse, _STIRLING_SERIES[: 3 if single else None])
    for n in range(4 if single else 14):
        leading = n * math.log(max(n, 1)) - n + math.log(2 * math.pi * max(n, 1)) / 2
        stirling = jnp.where(k == n, math.lgamma(n + 1) - leading, stirling)
    return jnp.where(k < 0, 0, jnp.exp(-deviance - stirling) * jnp.sqrt(ratio))


def _split_product(x: Array, y: Array) -> tuple[Array, Array, Array]:
    """The unrounded ``x * y`` as a large whole number, a small one and a fraction."""
    half = (int(jnp.finfo(x.dtype).nmant) + 1) // 2
    x_head, y_head = leading_bits(x, half), leading_bits(y, half)
    x_tail, y_tail = x - x_head, y - y_head
    whole = jnp.floor(x * y)
    rest = (((x_head * y_head - whole) + x_head * y_tail) + x_tail * y_head) + x_tail * y_tail
    return whole, jnp.floor(rest), rest - jnp.floor(rest)
