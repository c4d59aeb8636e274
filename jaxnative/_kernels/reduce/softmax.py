"""Softmax and its relatives, for arrays of 32 bits or more."""

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.reduction import Axes


def _peak(x: Array, axes: Axes) -> Array:
    """The maximum. XLA's may pass over a NaN, which then still reaches the sum."""
    return jnp.max(lax.stop_gradient(x.real), axes, keepdims=True, initial=-jnp.inf)


def softmax(x: Array, axes: Axes, *, safe: bool = False) -> Array:
    """With ``safe``, a slice that is all ``-inf`` gives zeros, and not NaN."""

    def value(x: Array) -> Array:
        peak = _peak(x, axes)
        weights = jnp.exp(x - (jnp.where(peak == -jnp.inf, 0, peak) if safe else peak))
        total = jnp.sum(weights, axes, keepdims=True)
        return weights / (jnp.where(total == 0, 1, total) if safe else total)

    return with_derivatives(value, lambda t, y, x: softmax_change(t, y, axes))(x)


def softmax_change(tangent: Array, result: Array, axes: Axes) -> Array:
    """The product with the Jacobian of ``softmax``, which is symmetric."""
    return result * (tangent - jnp.sum(result * tangent, axes, keepdims=True))


def log_softmax(x: Array, axes: Axes) -> Array:
    def value(x: Array) -> Array:
        # Added to a large peak first, the logarithm would be rounded away.
        shifted = x - _peak(x, axes)
        return shifted - jnp.log(jnp.sum(jnp.exp(shifted), axes, keepdims=True))

    def rule(tangent: Array, result: Array, x: Array) -> Array:
        return tangent - jnp.sum(jnp.exp(result) * tangent, axes, keepdims=True)

    return with_derivatives(value, rule)(x)


def logsumexp(x: Array, axes: Axes) -> Array:
    """Drops ``axes``. ``x`` may be complex."""
    limits = jnp.finfo(x.dtype)
    peak = jnp.clip(_peak(x, axes), limits.min, limits.max).astype(x.dtype)
    return jnp.log(jnp.sum(jnp.exp(x - peak), axes)) + peak.squeeze(axes)
