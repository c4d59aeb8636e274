"""How a gamma or beta draw moves with its parameter, at a fixed quantile.

The derivative of a CDF in a parameter is an integral of the score over either tail. Taken over the
nearer tail, in the log (or logit) of the variable, the weight is log-concave and little cancels. So
one fixed Gauss rule serves for all parameters, where series and continued fractions need ever more
terms. A tail that decays slowly is first steepened by the recurrence from a shape to the next.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._kernels.math.polynomial import horner

# log(y) - digamma(y) as a polynomial in 1 / y, for y of at least _ASYMPTOTIC_FROM.
_DIGAMMA_SERIES = (
    *(0, 1 / 2, 1 / 12, 0, -1 / 120, 0, 1 / 252, 0),
    *(-1 / 240, 0, 1 / 132, 0, -691 / 32760, 0, 1 / 12),
)
_ASYMPTOTIC_FROM = 10
_NEWTON_STEPS = 6


def gamma_derivative(alpha: Array, x: Array) -> Array:
    """``dx / d alpha`` for a draw ``x`` of Gamma(alpha)."""
    lower = x - alpha < 1
    shape = jnp.where(lower, alpha + 1, alpha)
    excess = jnp.where(lower, (x - alpha) - 1, x - alpha)
    direction = jnp.where(lower, -1, 1).astype(x.dtype)
    score = direction * (_log_ratio(x, shape, excess) + _log_minus_digamma(shape))
    slope = jnp.abs(excess)

    def terms(s: Array) -> tuple[Array, Array]:
        return score + s, slope * s + x * _exp_remainder(direction * s)

    integral = x * _integrate(terms, slope, x)
    value = jnp.where(lower, (score + integral) / alpha * x, integral)
    return jnp.where(x == 0, 0, jnp.where((alpha > 0) & (x > 0), value, jnp.nan))


def beta_derivative(x: Array, alpha: Array, beta: Array) -> Array:
    """``dx / d alpha / (1 - x)`` for a draw ``x`` of Beta(alpha, beta)."""
    lower = x * (beta + 1) < (1 - x) * (alpha + 1)
    # The upper tail is the lower one of 1 - x, which is Beta(beta, alpha).
    z, rest = jnp.where(lower, x, 1 - x), jnp.where(lower, 1 - x, x)
    a, b = jnp.where(lower, alpha, beta), jnp.where(lower, beta, alpha)
    total = a + b
    slope = (a + 1) * rest - b * z

    shape = jnp.where(lower, a + 1, b)
    score = _log_ratio((total + 1) * x, shape, jnp.where(lower, -slope, slope))
    score = score + (_log_minus_digamma(shape) - _log_minus_digamma(total + 1))
    sign = jnp.where(lower, -1, 1).astype(x.dtype)
    # For a small beta, the upper tail's terms cancel to O(beta) unless they are grouped this way.
    regrouped = ~lower & (a < 1)
    gap = _digamma_slope(b, a)

    def terms(s: Array) -> tuple[Array, Array]:
        bend = jnp.log1p(rest * _exp_remainder(z * s) + z * _exp_remainder(-rest * s))
        moved = sign * (score - bend) + (1 - x) * s
        odds = jnp.maximum(z / rest * jnp.exp(-s), jnp.finfo(x.dtype).eps)
        apart = gap * total - jnp.log1p(odds) * (1 + 1 / odds)
        return jnp.where(regrouped, apart, moved * (total / a)), slope * s + (total + 1) * bend

    first = jnp.where(regrouped, gap, sign * (score - 1 / total) / a)
    value = x * (first + z * _integrate(terms, slope, (total + 1) * z * rest))
    valid = (alpha > 0) & (beta > 0) & (x >= 0) & (x <= 1)
    return jnp.where(valid, jnp.where(x == 0, 0, jnp.where(x == 1, gap, value)), jnp.nan)


def _integrate(
    terms: Callable[[Array], tuple[Array, Array]], slope: Array, curvature: Array
) -> Array:
    """The integral of ``f(s) * exp(-g(s))`` over ``s > 0``, where ``terms`` gives ``f`` and ``g``.

    ``g`` is convex, and leaves 0 with the given ``slope`` and ``curvature``.
    """
    depth, order = (20, 20) if slope.dtype == jnp.float32 else (38, 44)

    def refine(_: Array, end: Array) -> Array:
        value, rise = jax.jvp(lambda s: terms(s)[1], [end], [jnp.ones_like(end)])
        closer: Array = end - (value - depth) / rise
        return closer

    end = depth / (slope / 2 + jnp.hypot(slope / 2, math.sqrt(depth / 2) * jnp.sqrt(curvature)))
    end = lax.stop_gradient(lax.fori_loop(0, _NEWTON_STEPS, refine, end))

    @jax.checkpoint
    def add(total: Array, point: Array) -> tuple[Array, None]:
        factor, exponent = terms(end * point[0])
        return total + point[1] * factor * jnp.exp(-exponent), None

    nodes, weights = np.polynomial.legendre.leggauss(order)
    rule = jnp.asarray(np.stack([nodes + 1, weights], axis=1) / 2, slope.dtype)
    integral: Array = end * lax.scan(add, jnp.zeros_like(end), rule)[0]
    return integral


def _exp_remainder(u: Array) -> Array:
    """``exp(u) - 1 - u``."""
    series = [1 / math.factorial(n) for n in range(2, 11 if u.dtype == jnp.float32 else 19)]
    return jnp.where(jnp.abs(u) < 1, u * u * horner(u, series), jnp.exp(u) - (1 + u))


def _log_ratio(x: Array, y: Array, difference: Array) -> Array:
    """``log(x / y)``. Near 0 it follows ``difference``, to share the weight's rounding error."""
    near = jnp.abs(difference) < 0.75 * y
    return jnp.where(near, jnp.log1p(jnp.where(near, difference / y, 0)), jnp.log(x) - jnp.log(y))


def _log_minus_digamma(y: Array) -> Array:
    small = y < _ASYMPTOTIC_FROM
    steps = sum(1 / (y + k) for k in range(_ASYMPTOTIC_FROM)) - jnp.log1p(_ASYMPTOTIC_FROM / y)
    far = jnp.where(small, y + _ASYMPTOTIC_FROM, y)
    return horner(1 / far, _DIGAMMA_SERIES) + jnp.where(small, steps, 0)


def _digamma_slope(y: Array, step: Array) -> Array:
    """``(digamma(y + step) - digamma(y)) / step``, without cancellation for a small step."""
    steps = sum(1 / (y + k) / (y + step + k) for k in range(_ASYMPTOTIC_FROM))
    u, v = 1 / (y + _ASYMPTOTIC_FROM), 1 / (y + step + _ASYMPTOTIC_FROM)
    value = divided_difference = jnp.zeros_like(u)
    for coefficient in reversed(_DIGAMMA_SERIES):
        divided_difference = divided_difference * v + value
        value = value * u + coefficient
    ratio = jnp.maximum(step * u, jnp.finfo(u.dtype).eps)
    return steps + u * (jnp.log1p(ratio) / ratio + v * divided_difference)
