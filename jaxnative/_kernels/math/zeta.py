"""Hurwitz's zeta function. XLA's own is slow, is wrong below -9, and underflows too soon."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.math import elementary
from jaxnative._kernels.math.polygamma import BERNOULLI, series_lengths
from jaxnative._kernels.math.power import power
from jaxnative._xla.batching import largest_in_batch
from jaxnative._xla.dispatch import Kernel, Variant


def _power_sum(s: Array, q: Array) -> Array:
    """By Euler and Maclaurin, for q > 0. Terms are relative to the first, so one power serves."""
    steps, terms = series_lengths(q)
    inverse, far = 1 / q, 1 / (q + steps)
    head = sum(jnp.exp(-s * elementary.log1p(k * inverse)) for k in range(steps - 1, 0, -1)) + 1
    series = jnp.zeros_like(far)
    for k in range(terms, 0, -1):
        growth = ((s + (2 * k - 1)) * far) * ((s + 2 * k) * far)
        series = BERNOULLI[k - 1] / math.factorial(2 * k) + growth * series
    decay = jnp.exp((1 - s) * elementary.log1p(steps * inverse))
    tail = decay * (1 / (s - 1) + far * (0.5 + s * far * series))
    return power(q, 1 - s) * (head * inverse + jnp.where(decay == 0, 0, tail))


def _with_reflection(s: Array, q: Array) -> Array:
    below = jnp.floor(q)
    # The terms on the negative axis are those of a sum that runs left from 0, and stops at q.
    starts = jnp.stack([jnp.where(q < 0, q - below, q), jnp.abs(below + 1 - q), jnp.abs(1 - q)])
    ahead, behind, beyond = jnp.unstack(_power_sum(s[None], starts))
    sign = jnp.where(s == 2 * jnp.floor(s / 2), 1, -1).astype(s.dtype)
    reflected = jnp.where(s == jnp.floor(s), ahead + sign * behind - sign * beyond, jnp.nan)
    return jnp.where(q < 0, reflected, ahead)


def _reflected_if_needed(s: Array, q: Array) -> Array:
    value: Array = lax.cond(largest_in_batch(q < 0), _with_reflection, _power_sum, s, q)
    return value


_hurwitz = Kernel("zeta", _with_reflection, cpu=Variant(_reflected_if_needed))


def _zeta(s: Array, q: Array) -> Array:
    s, q = jnp.broadcast_arrays(s, q)
    value = _hurwitz(s, q)
    is_pole = (s == 1) | ((q <= 0) & (q == jnp.floor(q)))
    return jnp.where(s < 1, jnp.nan, jnp.where(is_pole, jnp.inf, value))


def _by_exponent(tangent: Array, result: Array, s: Array, q: Array) -> Array:
    slope: Array = jax.jvp(lambda s: _power_sum(s, q), [s], [jnp.ones_like(s)])[1]
    return tangent * jnp.where((s > 1) & (q > 0), slope, jnp.nan)


def zeta(s: Array, q: Array) -> Array:
    """The sum of ``(q + k)**-s`` over k from 0."""
    return with_derivatives(_zeta, _by_exponent, lambda t, y, s, q: t * (-s * zeta(s + 1, q)))(s, q)
