"""Functions made of a few elementary ones, with PyTorch's derivatives."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.math import elementary
from jaxnative._kernels.math.polynomial import horner

_SINC_SLOPE = [(-1) ** k * 2 * k / math.factorial(2 * k + 1) for k in range(1, 8)]


def _log_of_sum(exp: elementary.Unary, log_base: float) -> Callable[..., Array]:
    def function(a: Array, b: Array) -> Array:
        a_leads = jnp.real(a) >= jnp.real(b)
        high, low = jnp.where(a_leads, a, b), jnp.where(a_leads, b, a)
        value = high + elementary.log1p(exp(low - high)) * (1 / log_base)
        return jnp.where(jnp.isinf(jnp.real(a)) & (a == b), a, value)

    return with_derivatives(
        function,
        lambda t, y, a, b: t * elementary.sigmoid((a - b) * log_base),
        lambda t, y, a, b: t * elementary.sigmoid((b - a) * log_base),
    )


logaddexp = _log_of_sum(jnp.exp, 1)
logaddexp2 = _log_of_sum(elementary.exp2, math.log(2))

xlogy = with_derivatives(
    lambda x, y: jnp.where((x == 0) & ~jnp.isnan(y), 0, x * jnp.log(y)),
    lambda t, result, x, y: t * jnp.log(jnp.where((x == 0) & (y <= 0), 1, y)),
    lambda t, result, x, y: t * (x / y),
)
xlog1py = with_derivatives(
    lambda x, y: jnp.where((x == 0) & ~jnp.isnan(y), 0, x * elementary.log1p(y)),
    lambda t, result, x, y: t * elementary.log1p(jnp.where((x == 0) & (y <= -1), 0, y)),
    lambda t, result, x, y: t * (x / (y + 1)),
)
entr = with_derivatives(
    lambda x: jnp.where(x < 0, -jnp.inf, jnp.where(x == 0, 0, -x * jnp.log(x))),
    lambda t, y, x: t * (-1 - jnp.log(x)),
)


def _logit(x: Array, margin: Array) -> Array:
    x = jnp.where(x < margin, margin, jnp.where(x > 1 - margin, 1 - margin, x))
    return jnp.log(x / (1 - x))


def _logit_tangent(tangent: Array, result: Array, x: Array, margin: Array) -> Array:
    slope = jnp.where((x < 0) | (x > 1), jnp.nan, 1 / jnp.abs(x * (1 - x)))
    return tangent * jnp.where((x < margin) | (x > 1 - margin), 0, slope)


logit = with_derivatives(_logit, _logit_tangent, None)
"""Of ``x`` clamped to ``[margin, 1 - margin]``."""


def _of_half_turns(wave: elementary.Unary, x: Array) -> Array:
    """The sine or cosine of ``pi * x``. Subtracts the nearest integer before multiplying."""
    whole = jnp.round(jnp.real(x))
    value = wave(math.pi * (x - whole))
    return jnp.where(whole == 2 * jnp.floor(whole / 2), value, -value)


def _sinc_tangent(tangent: Array, result: Array, x: Array) -> Array:
    small = jnp.abs(x) < 0.5 / math.pi
    angle, divisor = math.pi * jnp.where(small, x, 0), jnp.where(small, 1, x)
    series = math.pi * angle * horner(angle * angle, _SINC_SLOPE)
    return tangent * jnp.where(
        small, series, (_of_half_turns(elementary.cos, x) - result) / divisor
    )


sinc = with_derivatives(
    lambda x: jnp.where(x == 0, 1, _of_half_turns(elementary.sin, x) / (math.pi * x)), _sinc_tangent
)


def _unscaled(scaled: Array, x: Array) -> Array:
    """``scaled * exp(|x|)`` for a Bessel function, which is finite a little beyond ``exp``."""
    root = elementary.exp(jnp.abs(x) / 2)
    return jnp.where(jnp.isinf(x), jnp.copysign(jnp.inf, scaled), scaled * root * root)


def _i1_tangent(tangent: Array, result: Array, x: Array) -> Array:
    """``i0 - i1 / x``, subtracted before either overflows."""
    is_tiny = jnp.abs(x) < jnp.finfo(x.dtype).eps
    x = jnp.where(is_tiny, 1, x)
    slope = _unscaled(jnp.abs(lax.bessel_i0e(x) - lax.bessel_i1e(x) / x), x)
    return tangent * jnp.where(is_tiny, 0.5, slope)


i1 = with_derivatives(lambda x: _unscaled(lax.bessel_i1e(x), x), _i1_tangent)
i0 = with_derivatives(lambda x: _unscaled(lax.bessel_i0e(x), x), lambda t, y, x: t * i1(x))
