"""The regularised incomplete gamma functions.

XLA's own take ``exp(a log(x) - x - lgamma(a))``, which for a large ``a`` cancels to nothing, and
need about ``sqrt(a)`` steps. There Temme's uniform expansion takes over, in the form of Gil, Segura
and Temme.
"""

import functools
import math

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.math import elementary
from jaxnative._kernels.math.coefficients import LGAMMA_NEAR_1
from jaxnative._kernels.math.polynomial import horner

_LARGE = 12
# The values of x / a - 1 at which eta is -1 and 1.
_NEAR = (-0.69, 1.35)


@functools.cache
def _taylor_coefficients(count: int) -> list[float]:
    """The series of ``eta / mu`` in ``eta``, where ``eta**2 / 2 = mu - log1p(mu)``."""
    mu = [0.0, 1.0]
    for n in range(2, count + 1):
        mixed = sum(k * mu[k] * mu[n + 1 - k] for k in range(2, n))
        mu.append((mu[n - 1] - mixed) / (n + 1))
    inverse = [1.0]
    for n in range(1, count):
        inverse.append(-sum(mu[k + 1] * inverse[n - k] for k in range(1, n + 1)))
    return inverse


def _uniform_expansion(a: Array, mu: Array, sign: int) -> Array:
    """The upper function if ``sign`` is 1, and the lower one if it is -1."""
    terms = 14 if a.dtype == jnp.float32 else 28
    # log1p(mu) is 2 atanh(t), whose first term is taken from mu without cancelling.
    t = mu / (2 + mu)
    excess = t * (mu - t * t * horner(t * t, [2 / (2 * k + 3) for k in range(terms)]))
    eta = jnp.copysign(jnp.sqrt(2 * excess), mu)

    coefficients = _taylor_coefficients(terms + 2)
    series = last = before_last = jnp.zeros_like(a)
    for n in range(terms, 0, -1):
        last, before_last = coefficients[n + 1] + (n + 2) * before_last / a, last
        series = series * eta + last
    series = series * eta + (coefficients[1] + 2 * before_last / a)
    remainder = jnp.exp(-a * excess) * series / ((1 + last / a) * jnp.sqrt(a))
    normal_tail = elementary.erfc(sign * eta * jnp.sqrt(a / 2)) / 2
    return normal_tail + sign / math.sqrt(2 * math.pi) * remainder


def _upper_of_small_shape(a: Array, x: Array) -> Array:
    """The upper function for ``a < 0.5`` and ``x < 1``, where XLA's ``1 - lower`` cancels."""
    single = a.dtype == jnp.float32
    log_factorial = a * horner(a, LGAMMA_NEAR_1) if single else elementary.lgamma(1 + a)
    excess = elementary.expm1(a * jnp.log(x) - log_factorial)
    series = jnp.zeros_like(x)
    for n in range(11 if single else 19, 0, -1):
        series = -x * (series + 1 / math.factorial(n) / (a + n))
    return -excess - (1 + excess) * a * series


def _incomplete_gamma(a: Array, x: Array, sign: int) -> Array:
    mu = (x - a) / a
    is_near = (a >= _LARGE) & (mu > _NEAR[0]) & (mu < _NEAR[1])
    undefined = ~((a >= 0) & (x >= 0)) | ((a == x) & ((a == 0) | (a == jnp.inf)))
    # Far from the peak of a huge shape, a tail is below every float and XLA's formula overflows.
    at_limit = (a == 0) | (x == 0) | (x == jnp.inf) | (a > 1e6)
    # Elements that XLA's loop need not compute must not prolong it.
    idle = is_near | undefined | at_limit
    plain = (lax.igammac if sign > 0 else lax.igamma)(jnp.where(idle, 1, a), jnp.where(idle, 0, x))
    if sign > 0:
        plain = jnp.where((a < 0.5) & (x < 1), _upper_of_small_shape(a, x), plain)
    far = jnp.where(at_limit, ((x < a) == (sign > 0)).astype(a.dtype), plain)
    return jnp.where(undefined, jnp.nan, jnp.where(is_near, _uniform_expansion(a, mu, sign), far))


def _density(a: Array, x: Array) -> Array:
    return jnp.exp((a - 1) * jnp.log(x) - x - elementary.lgamma(a))


def _slope_in_shape(a: Array, x: Array) -> Array:
    return lax.igamma_grad_a(*jnp.broadcast_arrays(a, x))


lower = with_derivatives(
    lambda a, x: _incomplete_gamma(a, x, -1),
    lambda t, y, a, x: t * _slope_in_shape(a, x),
    lambda t, y, a, x: t * _density(a, x),
)
upper = with_derivatives(
    lambda a, x: _incomplete_gamma(a, x, 1),
    lambda t, y, a, x: t * -_slope_in_shape(a, x),
    lambda t, y, a, x: t * -_density(a, x),
)
