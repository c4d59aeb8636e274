"""Largest and smallest elements, found on integer keys.

XLA's float reductions flush subnormals, and on CPU they lose NaN from 4096 elements up.
"""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.reduction import Axes
from jaxnative._kernels.math.float_bits import to_bits
from jaxnative._kernels.order.sorting import sort_keys
from jaxnative._kernels.reduce.folding import max_of
from jaxnative._xla.bitcasts import bitcast


def _is_float(x: Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.floating))


def _in_order(bits: Array) -> Array:
    """Maps a float's bits to an integer of the same rank. It is its own inverse."""
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def _extreme_float(x: Array, axes: Axes, largest: bool) -> Array:
    """Unlike ``sort_keys``, these keys keep every bit, and so tell the two zeros apart."""
    # The NaNs of one sign rank lowest, and this offset wraps them round to the top.
    nans = (1 << jnp.finfo(x.dtype).nmant) - 1

    def keys(x: Array) -> Array:
        ranks = _in_order(to_bits(x))
        return (ranks if largest else ~ranks) - nans

    # XLA on CPU would take each slice of bfloat16 through float32 and back.
    best = max_of(keys, (to_bits(x) if x.dtype == jnp.bfloat16 else x,), axes) + nans
    return bitcast(_in_order(best if largest else ~best), x.dtype)


def extreme(x: Array, axes: Axes, largest: bool) -> Array:
    """The maximum or minimum over ``axes``. NaN wins, and ties share the gradient."""

    def value(x: Array) -> Array:
        if _is_float(x):
            return _extreme_float(x, axes, largest)
        return max_of(lambda x: x, (x,), axes) if largest else ~max_of(jnp.invert, (x,), axes)

    return with_derivatives(value, functools.partial(shared_by_ties, axes=axes))(x)


def shared_by_ties(tangent: Array, chosen: Array, x: Array, axes: Axes) -> Array:
    """The derivative of a reduction that has ``chosen`` one of the values of ``x``."""
    return jnp.sum(tangent * tie_shares(x, chosen, axes).astype(x.dtype), axes)


def tie_shares(x: Array, best: Array, axes: Axes) -> Array:
    """Weights that sum to 1 over the elements that equal ``best``, or are NaN as it is."""
    best = jnp.expand_dims(best, axes)
    tied = (x == best) | (jnp.isnan(x) & jnp.isnan(best))
    shares = tied.astype(jnp.float64 if x.dtype == jnp.float64 else jnp.float32)
    return shares / jnp.sum(shares, axes, keepdims=True)


def extreme_keys(x: Array, largest: bool) -> Array:
    """Integers that are greatest for NaN, and next for the largest or smallest of ``x``."""
    rising = sort_keys(x)
    return rising if largest else jnp.where(jnp.isnan(x), rising, ~rising)


def first_extreme(x: Array, axis: int, largest: bool, dtype: jnp.dtype) -> Array:
    """The index of the first maximum or minimum, or of the first NaN. ``axis`` keeps size 1."""
    keys = functools.partial(extreme_keys, largest=largest)
    x = lax.stop_gradient(x)
    best = jnp.expand_dims(max_of(keys, (x,), (axis,)), axis)
    countdown = ~lax.broadcasted_iota(dtype, x.shape, axis)

    def if_best(x: Array, countdown: Array) -> Array:
        return jnp.where(keys(x) == best, countdown, jnp.iinfo(dtype).min)

    return jnp.expand_dims(~max_of(if_best, (x, countdown), (axis,)), axis)


def is_nonzero(x: Array) -> Array:
    """``x != 0``, and true for a subnormal too."""
    if jnp.iscomplexobj(x):
        return is_nonzero(x.real) | is_nonzero(x.imag)
    return to_bits(x) << 1 != 0 if _is_float(x) else x.astype(bool)
