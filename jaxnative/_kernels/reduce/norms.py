"""Vector norms, with PyTorch's subgradients."""

import functools
import math

import jax.numpy as jnp
from jax import Array

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.reduction import Axes
from jaxnative._kernels.math.elementary import sign
from jaxnative._kernels.math.power import power
from jaxnative._kernels.reduce.extremes import extreme, tie_shares

SPECIAL_ORDERS = (0, 1, 2, math.inf, -math.inf)
"""The orders that have a formula of their own."""


def sum_of_squares(x: Array, axes: Axes | None = None) -> Array:
    squares = x.real * x.real + x.imag * x.imag if jnp.iscomplexobj(x) else x * x
    return jnp.sum(squares, axes)


def special_norm(x: Array, order: float, axes: Axes) -> Array:
    """The norm over ``axes`` for one of ``SPECIAL_ORDERS``."""

    def rule(tangent: Array, norm: Array, x: Array) -> Array:
        if order == 2:
            norm = jnp.expand_dims(norm, axes)
            slope = jnp.where(norm == 0, 0, x / jnp.where(norm == 0, 1, norm))
        elif order == 1:
            slope = sign(x)
        else:
            slope = sign(x) * tie_shares(jnp.abs(x), norm, axes)
        return contract(tangent, slope, axes)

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
    return extreme(size, axes, largest=order > 0)


def general_norm(x: Array, order: Array, axes: Axes) -> Array:
    """The norm over ``axes`` for a traced order that is finite and not 0."""

    def value(x: Array, order: Array) -> Array:
        return jnp.sum(power(jnp.abs(x), order), axes) ** (1 / order)

    def rule(tangent: Array, norm: Array, x: Array, order: Array) -> Array:
        norm = jnp.expand_dims(norm, axes)
        flat = (x == 0) | (norm == 0)
        ratio = jnp.where(flat, 1, jnp.abs(x)) / jnp.where(flat, 1, norm)
        return contract(tangent, jnp.where(flat, 0, sign(x) * ratio ** (order - 1)), axes)

    return with_derivatives(value, rule, None)(x, order)


def contract(tangent: Array, slope: Array, axes: Axes) -> Array:
    """The change in a real reduction of real or complex numbers."""
    return jnp.sum(jnp.real(tangent * jnp.conj(slope)), axes)
