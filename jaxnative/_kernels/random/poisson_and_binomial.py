"""Poisson and binomial variates: inversion for a small mean, and transformed rejection above it.

The hats are Hörmann's, from "The transformed rejection method for generating Poisson random
variables" and "The generation of binomial random variates" (both 1993). Candidates are held as
offsets from the mean's whole part, so that float32 serves at any size.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxnative._kernels.math.float_bits import leading_bits
from jaxnative._kernels.math.polynomial import horner
from jaxnative._kernels.random import variates
from jaxnative._kernels.random.bits import Stream
from jaxnative._kernels.random.rejection import first_accepted

_REJECTION_FROM = 10
# What log(k!) has beyond Stirling's formula, in odd powers of 1 / (12 k).
_STIRLING_SERIES = tuple(
    coefficient * 12 ** (2 * n + 1)
    for n, coefficient in enumerate((1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188))
)


def poisson(stream: Stream, rate: Array) -> Array:
    """Poisson variates. The result is arbitrary where ``rate`` is negative or NaN."""
    large = (rate >= _REJECTION_FROM) & (rate < jnp.inf)
    by_rejection = first_accepted(stream, large, _propose_poisson, rate)
    by_inversion = _sample_by_inversion(stream, jnp.exp(-rate), rate, None)
    return jnp.where(large, by_rejection, jnp.where(rate == jnp.inf, rate, by_inversion))


def binomial(stream: Stream, count: Array, prob: Array) -> Array:
    """Binomial variates. The result is arbitrary where the parameters are invalid."""
    p = jnp.minimum(prob, 1 - prob)
    large = (count * p >= _REJECTION_FROM) & (count < jnp.inf)
    by_rejection = first_accepted(stream, large, _propose_binomial, count, prob)
    odds = p / (1 - p)
    rarer = jnp.minimum(
        _sample_by_inversion(stream, jnp.exp(count * jnp.log1p(-p)), count * odds, odds), count
    )
    return jnp.where(large, by_rejection, jnp.where(prob > 0.5, count - rarer, rarer))


def _sample_by_inversion(
    stream: Stream, mass_at_zero: Array, growth: Array, decline: Array | None
) -> Array:
    """Samples a distribution with a mean below 10, by inverting its tail probability.

    Its masses follow ``m[k + 1] = m[k] * (growth - k * decline) / (k + 1)``. They are summed from
    the far end, since a running total from 0 would lose the tail to rounding. The mass beyond the
    last term is less than the smallest uniform draw.
    """
    # The factorials are applied as constants. A factor of 1/16 in each step keeps the running
    # product in range.
    terms, product = [], mass_at_zero
    for k in range(36 if stream.dtype == jnp.float32 else 52):
        product = product * (growth / 16 if decline is None else growth / 16 - k / 16 * decline)
        terms.append(product * (16 ** (k + 1) / math.factorial(k + 1)))
    uniform = variates.positive_unit(stream.word())
    tail = result = jnp.zeros_like(mass_at_zero)
    for mass in reversed(terms):
        tail = tail + mass
        result = jnp.where(uniform <= tail, result + 1, result)
    return result


@jax.jit
def _propose_poisson(first: Array, second: Array, rate: Array) -> tuple[Array, Array]:
    whole = jnp.floor(rate)
    fraction = rate - whole
    deviation = jnp.sqrt(rate)
    b = 0.931 + 2.53 * deviation
    offset, slope = _hat(first, -0.059 + 0.02483 * b, b, fraction + 0.43)
    height = (1.1239 + 1.1328 / (b - 3.4)) * math.sqrt(2 * math.pi) * deviation
    mass = _scaled_poisson_mass(whole + offset, rate, offset - fraction)
    return whole + offset, variates.positive_unit(second) * height <= mass * slope


@jax.jit
def _propose_binomial(
    first: Array, second: Array, count: Array, prob: Array
) -> tuple[Array, Array]:
    p = jnp.minimum(prob, 1 - prob)
    mean = count * p
    whole, extra, fraction = _split_product(count, p)
    rest = count - whole
    rest_extra = ((count - rest) - whole) - extra

    def outcome(offset: Array) -> tuple[Array, Array]:
        # Two Poisson counts, given their sum, are binomial.
        rarer, commoner = whole + (extra + offset), rest + (rest_extra - offset)
        mass = _scaled_poisson_mass(rarer, mean, offset - fraction)
        mass = mass * _scaled_poisson_mass(commoner, count - mean, fraction - offset)
        return jnp.where(prob > 0.5, commoner, rarer), mass

    deviation = jnp.sqrt(mean * (1 - p))
    b = 1.15 + 2.53 * deviation
    offset, slope = _hat(first, -0.0873 + 0.0248 * b + 0.01 * p, b, fraction + 0.5)
    _, peak = outcome(jnp.floor(fraction + p))
    height = (2.83 + 5.1 / b) * deviation * peak
    value, mass = outcome(offset)
    return value, variates.positive_unit(second) * height <= mass * slope


def _hat(word: Array, a: Array, b: Array, shift: Array) -> tuple[Array, Array]:
    """An integer drawn under Hörmann's hat, and the reciprocal of the hat's density there."""
    u, tail = variates.centred(word)
    # The two quotients share nothing: XLA would store one that is used twice, and repeat the random
    # hash in each of the resulting loops.
    return jnp.floor((2 * a / tail + b) * u + shift), a / (tail * tail) + b


def _scaled_poisson_mass(k: Array, mean: Array, excess: Array) -> Array:
    """The Poisson mass at ``k`` times ``sqrt(2 pi mean)``, given an accurate ``k - mean``.

    This is the saddle-point form of Loader, "Fast and accurate computation of binomial
    probabilities" (2000). The terms of ``k log(mean) - mean - lgamma(k + 1)`` cancel.
    """
    single = k.dtype == jnp.float32
    positive = jnp.maximum(k, 1)

    # The exponent is power * log(mean / k) + rest. Near the mean, a series has most of the log.
    v = excess * (0.5 / (0.5 * k + 0.5 * mean))
    series = horner(v * v, [2 / (2 * n + 3) for n in range(3 if single else 8)])
    near = jnp.abs(v) < 0.1
    power = jnp.where(near, 0.5, k + 0.5)
    rest = jnp.where(near, -v * (excess + k * v * v * series), excess)

    step = (1 / positive) / 12
    stirling = step * horner(step * step, _STIRLING_SERIES[: 3 if single else None])
    for n in range(4 if single else 16):
        leading = n * math.log(max(n, 1)) - n + math.log(2 * math.pi * max(n, 1)) / 2
        stirling = jnp.where(k == n, math.lgamma(n + 1) - leading, stirling)
    return jnp.where(k < 0, 0, jnp.exp(power * jnp.log(mean / positive) + rest - stirling))


def _split_product(x: Array, y: Array) -> tuple[Array, Array, Array]:
    """The unrounded ``x * y`` as a large whole number, a small one and a fraction."""
    half = (int(jnp.finfo(x.dtype).nmant) + 1) // 2
    x_head, y_head = leading_bits(x, half), leading_bits(y, half)
    x_tail, y_tail = x - x_head, y - y_head
    whole = jnp.floor(x * y)
    rest = (((x_head * y_head - whole) + x_head * y_tail) + x_tail * y_head) + x_tail * y_tail
    return whole, jnp.floor(rest), rest - jnp.floor(rest)
