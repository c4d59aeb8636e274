"""Activation functions of float32 and float64 arrays, with PyTorch's derivatives at the kinks."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.math import elementary
from jaxnative._xla.storage import recompute

_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715

relu = with_derivatives(lambda x: jnp.where(x < 0, 0, x), lambda t, y, x: jnp.where(y <= 0, 0, t))


def _clamped(x: Array, low: Array, high: Array) -> Array:
    raised = jnp.where(x < low, low, x)
    return jnp.where(raised > high, high, raised)


hardtanh = with_derivatives(
    _clamped,
    lambda t, y, x, low, high: jnp.where((x > low) & (x < high), t, 0),
    lambda t, y, x, low, high: jnp.where(x <= low, t, 0),
    lambda t, y, x, low, high: jnp.where((x > low) & (x >= high), t, 0),
)


def leak(x: Array, slope: Array | float) -> Array:
    """``x`` where it is positive, and ``slope * x`` elsewhere."""
    # The inner select keeps an infinite x out of the slope's gradient.
    return jnp.where(x > 0, x, slope * jnp.where(x > 0, 0, x))


# expm1's own derivative adds 1 to the result, which leaves nothing of a small slope.
_saturating = with_derivatives(elementary.expm1, lambda t, y, x: t * jnp.exp(x))


def elu(x: Array, depth: Array | float, slope: Array | float, rate: Array | float) -> Array:
    """``slope * x`` where ``x`` is positive, and ``depth * expm1(rate * x)`` elsewhere."""
    return jnp.where(x > 0, slope * x, depth * _saturating(rate * jnp.where(x > 0, 0, x)))


def _normal_cdf(x: Array) -> Array:
    return 0.5 + 0.5 * lax.erf(x * math.sqrt(0.5))


def _gelu_tangent(tangent: Array, result: Array, x: Array) -> Array:
    [x] = recompute(x)
    return tangent * (_normal_cdf(x) + x * jnp.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)))


gelu = with_derivatives(lambda x: x * _normal_cdf(x), _gelu_tangent)


def _tanh_gate(x: Array) -> Array:
    return 0.5 + 0.5 * lax.tanh(x * (_GELU_SCALE + _GELU_SCALE * _GELU_CUBIC * (x * x)))


def _tanh_gelu_tangent(tangent: Array, result: Array, x: Array) -> Array:
    [x] = recompute(x)
    gate = _tanh_gate(x)
    spread = x * (2 * gate * (1 - gate))  # It reaches 0 long before a power of x overflows.
    return tangent * (gate + _GELU_SCALE * (spread + 3 * _GELU_CUBIC * (spread * x) * x))


tanh_gelu = with_derivatives(lambda x: x * _tanh_gate(x), _tanh_gelu_tangent)


def _silu_tangent(tangent: Array, result: Array, x: Array) -> Array:
    [x] = recompute(x)
    gate = elementary.sigmoid(x)
    return tangent * (gate + x * ((1 - gate) * gate))


silu = with_derivatives(lambda x: x * elementary.sigmoid(x), _silu_tangent)


def _softplus_excess(x: Array) -> Array:
    """By how much ``softplus(x)`` exceeds ``relu(x)``."""
    return elementary.log1p(jnp.exp(-jnp.abs(x)))


softplus = with_derivatives(
    lambda x: jnp.where(x > 0, x, 0) + _softplus_excess(x),
    lambda t, y, x: t * elementary.sigmoid(x),
)
log_sigmoid = with_derivatives(
    lambda x: jnp.where(x < 0, x, 0) - _softplus_excess(x),
    lambda t, y, x: t * elementary.sigmoid(-x),
)


def _mish_gate(x: Array) -> Array:
    """``tanh(softplus(x))``, which is rational in ``exp(x)`` and has reached 1 at 20."""
    power = jnp.exp(jnp.where(x > 20, 20, x))
    rise = power * (power + 2)
    return rise / (rise + 2)


def _mish_tangent(tangent: Array, result: Array, x: Array) -> Array:
    gate = _mish_gate(x)
    return tangent * (gate + x * elementary.sigmoid(x) * (1 - gate * gate))


mish = with_derivatives(lambda x: x * _mish_gate(x), _mish_tangent)

hardsigmoid = with_derivatives(
    lambda x: jnp.where(x <= -3, 0, jnp.where(x >= 3, 1, (x + 3) / 6)),
    lambda t, y, x: jnp.where(jnp.abs(x) < 3, t / 6, 0),
)
hardswish = with_derivatives(
    lambda x: x * hardsigmoid(x),
    lambda t, y, x: jnp.where(x <= -3, 0, t) * jnp.where(jnp.abs(x) >= 3, 1, x / 3 + 0.5),
)
