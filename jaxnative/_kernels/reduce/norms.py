"""Vector norms that neither overflow nor underflow on the way, with PyTorch's subgradients."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dtypes import widen
from jaxnative._core.reduction import Axes, float_count
from jaxnative._kernels.math.division import divide
from jaxnative._kernels.math.elementary import sign
from jaxnative._kernels.math.power import power
from jaxnative._kernels.reduce.extremes import extreme, tie_shares
from jaxnative._kernels.reduce.folding import total
from jaxnative._xla.arithmetic import exact_quotient
from jaxnative._xla.batching import largest_in_batch
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.opacity import opaque_constants

SPECIAL_ORDERS = (0, 1, 2, math.inf, -math.inf)
"""The orders that have a formula of their own."""

Elements = Callable[[], Array]
"""Computes an array anew for each pass over it, so that XLA need not store it."""


def sum_of_squares(x: Array, axes: Axes | None = None) -> Array:
    squares = x.real * x.real + x.imag * x.imag if jnp.iscomplexobj(x) else x * x
    return jnp.sum(squares) if axes is None else total(squares, axes)


def euclidean_norm(elements: Elements, axes: Axes) -> Array:
    """The 2-norm of ``elements()`` over ``axes``, in the dtype that they compute in."""

    def rule(tangent: Array, norm: Array, x: Array, _: Array) -> Array:
        norm = jnp.expand_dims(norm, axes)
        direction = divide(x, jnp.where(norm == 0, 1, norm).astype(x.dtype))
        return contract(tangent, jnp.where(norm == 0, 0, direction), axes)

    norm = _root_of_squares(lambda: lax.stop_gradient(elements()), axes)
    return with_derivatives(lambda x, norm: norm, rule, None)(widen(elements()), norm)


def _root_of_squares(elements: Elements, axes: Axes) -> Array:
    """Where the plain sum leaves the range, one fixed scale, up or down, always brings it back."""
    x = elements()
    squares = sum_of_squares(widen(x), axes)
    if x.dtype == jnp.float16:  # Its squares fit float32.
        return jnp.sqrt(squares)
    info: Any = jnp.finfo(squares.dtype)
    too_small = squares < float_count(x, axes) * float(info.tiny / info.eps)
    return _in_range(squares, too_small, squares == jnp.inf, elements=elements, axes=axes)


def _scale_up(squares: Array) -> float:
    return float(2.0 ** (5 * jnp.finfo(squares.dtype).maxexp // 8))


def _scaled_norm(elements: Elements, axes: Axes, scale: Array) -> Array:
    y = widen(elements())
    parts = (y.real, y.imag) if jnp.iscomplexobj(y) else (y,)
    return jnp.sqrt(functools.reduce(jnp.add, (sum_of_squares(p * scale, axes) for p in parts)))


def _at_all_scales(
    squares: Array, too_small: Array, too_large: Array, elements: Elements, axes: Axes
) -> Array:
    """An accelerator takes three sums in one pass, and would wait for the host to branch."""
    up = _scale_up(squares)
    scales = opaque_constants(*(jnp.asarray(scale, squares.dtype) for scale in (up, 1 / up)))
    small, large = (_scaled_norm(elements, axes, scale) / scale for scale in scales)
    return jnp.where(too_small, small, jnp.where(too_large, large, jnp.sqrt(squares)))


def _again_if_needed(
    squares: Array, too_small: Array, too_large: Array, elements: Elements, axes: Axes
) -> Array:
    def again() -> Array:
        up = _scale_up(squares)
        scale = jnp.where(too_small, up, jnp.where(too_large, 1 / up, jnp.ones_like(squares)))
        return _scaled_norm(elements, axes, jnp.expand_dims(scale, axes)) / scale

    needed = largest_in_batch(too_small | too_large)
    norm: Array = lax.cond(needed, again, lambda: jnp.sqrt(squares))
    return norm


_in_range = Kernel("euclidean_norm", _at_all_scales, cpu=Variant(_again_if_needed))


def special_norm(x: Array, order: float, axes: Axes) -> Array:
    """The norm over ``axes`` for one of ``SPECIAL_ORDERS``, in the dtype that ``x`` computes in."""
    if order == 2:
        return euclidean_norm(lambda: x, axes)

    def value(x: Array) -> Array:
        size = jnp.abs(x)
        if order == 0:
            return jnp.sum(size != 0, axes).astype(size.dtype)
        return total(size, axes) if order == 1 else extreme(size, axes, largest=order > 0)

    def rule(tangent: Array, norm: Array, x: Array) -> Array:
        slope = sign(x) if order == 1 else sign(x) * tie_shares(jnp.abs(x), norm, axes)
        return contract(tangent, slope, axes)

    return with_derivatives(value, rule if order else None)(widen(x))


def general_norm(x: Array, order: Array, axes: Axes) -> Array:
    """The norm over ``axes``, which are not empty, for a traced order that is finite and not 0."""

    def value(x: Array, order: Array) -> Array:
        size = jnp.abs(x)
        # In units of the element whose power is greatest, that power is 1. Near order 0 no power
        # leaves the range, but a ratio might, and would still count.
        unit = jnp.abs(jnp.max(size * jnp.sign(order), axes))
        unit = jnp.where((unit > 0) & (unit < jnp.inf) & (jnp.abs(order) > 0.5), unit, 1)
        ratios = exact_quotient(size, jnp.expand_dims(unit, axes))
        return unit * jnp.sum(power(ratios, order), axes) ** (1 / order)

    def rule(tangent: Array, norm: Array, x: Array, order: Array) -> Array:
        norm = jnp.expand_dims(norm, axes)
        flat = (x == 0) | (norm == 0)
        ratio = jnp.where(flat, 1, jnp.abs(x)) / jnp.where(flat, 1, norm)
        return contract(tangent, jnp.where(flat, 0, sign(x) * ratio ** (order - 1)), axes)

    return with_derivatives(value, rule, None)(x, order)


def contract(tangent: Array, slope: Array, axes: Axes) -> Array:
    """The change in a real reduction of real or complex numbers."""
    return jnp.sum(jnp.real(tangent * jnp.conj(slope)), axes)
