"""The derivatives of log-gamma. XLA's own, past the first, are slow and are wrong below -9."""

import functools
import math

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.math import real_functions
from jaxnative._kernels.math.polynomial import horner
from jaxnative._xla.dispatch import Kernel, Variant

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def series_lengths(x: Array) -> tuple[int, int]:
    """How many steps of the recurrence to take, and then how many terms of the series."""
    return (6, 4) if x.dtype == jnp.float32 else (12, 8)


def _vectorised_digamma(x: Array) -> Array:
    """On CPU, XLA's own calls the C library for each element."""
    steps, terms = series_lengths(x)
    start = jnp.where(x < 0, 1 - x, x)
    inverse = 1 / (start + steps)
    series = [b / (2 * k) for k, b in enumerate(BERNOULLI[:terms], 1)]
    drop = inverse * (0.5 + inverse * horner(inverse * inverse, series))
    for k in reversed(range(steps)):
        drop = drop + 1 / (start + k if k else start)  # Adding 0 would lose the sign of -0.
    rest = x - jnp.round(x)
    reflection = jnp.where(rest == 0, jnp.nan, math.pi / real_functions.tan(math.pi * rest))
    return jnp.log(start + steps) - drop - jnp.where(x < 0, reflection, 0)


def _plain_digamma(x: Array) -> Array:
    limit = jnp.where(x == 0, jnp.copysign(jnp.inf, -x), x)
    return jnp.where((x == 0) | (x == jnp.inf), limit, lax.digamma(x))


_digamma = Kernel("digamma", _plain_digamma, cpu=Variant(_vectorised_digamma))


def _factorial_over_power(n: int, x: Array) -> Array:
    """``(n - 1)! / x**n``, either part of which may overflow by itself."""
    shift = round(math.lgamma(n) / (n * math.log(2)))
    return math.factorial(n - 1) / (1 << shift * n) / lax.integer_pow(x * 2.0**-shift, n)


def _power_sum(n: int, x: Array) -> Array:
    """The sum of ``n! / (x + k)**(n + 1)`` over k from 0, by Euler and Maclaurin, for x >= 0."""
    steps, terms = series_lengths(x)
    far = x + steps
    series = [b * math.comb(2 * k + n - 1, 2 * k) for k, b in enumerate(BERNOULLI[:terms], 1)]
    inverse = 1 / far
    correction = inverse * (n / 2 + inverse * horner(inverse * inverse, series))
    total = _factorial_over_power(n, far) * (1 + correction)
    for k in reversed(range(steps)):
        total = total + _factorial_over_power(n + 1, x + k)
    return total


def _polygamma(n: int, x: Array) -> Array:
    sign, below = 1 if n % 2 else -1, jnp.floor(x)
    ahead = _power_sum(n, jnp.abs(jnp.where(x < 0, x - below, x)))
    # The terms on the negative axis are those of a sum that runs left from 0, and stops at x.
    whole_axis = ahead + sign * _power_sum(n, below + 1 - x)
    reflected = jnp.where(x == below, ahead, whole_axis - sign * _power_sum(n, 1 - x))
    return sign * jnp.where(x < 0, reflected, ahead)


def polygamma(n: int, x: Array) -> Array:
    """The ``n``-th derivative of the digamma function."""
    function = functools.partial(_polygamma, n) if n else _digamma
    return with_derivatives(function, lambda t, y, x: t * polygamma(n + 1, x))(x)
