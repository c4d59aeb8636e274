"""Vector norms, with PyTorch's subgradients."""

import functools
import math

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.elementary import sign
from jaxnative._kernels.float_bits import to_bits

Axes = tuple[int, ...]

SPECIAL_ORDERS = (0, 1, 2, math.inf, -math.inf)
"""The orders that have a formula of their own."""


def sum_of_squares(x: Array, axes: Axes | None = None) -> Array:
    squares = x.real * x.real + x.imag * x.imag if jnp.iscomplexobj(x) else x * x
    return jnp.sum(squares, axes)


def special_norm(x: Array, order: float, axes: Axes) -> Array:
    """The norm over ``axes`` for one of ``SPECIAL_ORDERS``."""

    def rule(tangent: Array, norm: Array, x: Array) -> Array:
        norm = jnp.expand_dims(norm, axes)
        if order == 2:
            slope = jnp.where(norm == 0, 0, x / jnp.where(norm == 0, 1, norm))
        elif order == 1:
            slope = sign(x)
        else:
            slope = _extreme_slope(x, norm, axes)
        return _contract(tangent, slope, axes)

    value = functools.partial(_special_value, order=order, axes=axes)
    return with_derivatives(value, rule if order else None)(x)


def _special_value(x: Array, order: float, axes: Axes) -> Array:
    if order == 2:
        return jnp.sqrt(sum_of_squares(x, axes))
    size = jnp.abs(x)
    if order == 0:
        return jnp.sum(size != 0, axes).astype(size.dtype)
    if order == 1:
        return jnp.sum(size, axes)
    # XLA's float max and min lose NaN in large arrays. As integers, magnitudes keep their order
    # and NaN ranks above them all.
    if order > 0:
        return lax.bitcast_convert_type(jnp.max(to_bits(size), axes), size.dtype)
    bits = jnp.where(jnp.isnan(size), -1, to_bits(size))
    return lax.bitcast_convert_type(jnp.min(bits, axes), size.dtype)


def _extreme_slope(x: Array, norm: Array, axes: Axes) -> Array:
    tied = ((jnp.abs(x) == norm) | jnp.isnan(x)).astype(norm.dtype)
    return sign(x) * (tied / jnp.sum(tied, axes, keepdims=True))


def general_norm(x: Array, order: Array, axes: Axes) -> Array:
    """The norm over ``axes`` for a traced order that is finite and not 0."""

    def value(x: Array, order: Array) -> Array:
        return jnp.sum(jnp.abs(x) ** order, axes) ** (1 / order)

    def rule(tangent: Array, norm: Array, x: Array, order: Array) -> Array:
        norm = jnp.expand_dims(norm, axes)
        flat = (x == 0) | (norm == 0)
        ratio = jnp.where(flat, 1, jnp.abs(x)) / jnp.where(flat, 1, norm)
        return _contract(tangent, jnp.where(flat, 0, sign(x) * ratio ** (order - 1)), axes)

    return with_derivatives(value, rule, None)(x, order)


def _contract(tangent: Array, slope: Array, axes: Axes) -> Array:
    return jnp.sum(jnp.real(tangent * jnp.conj(slope)), axes)
