"""Largest and smallest elements, found on integer keys.

XLA's float reductions flush subnormals, and on CPU they lose NaN from 4096 elements up.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.float_bits import to_bits
from jaxnative._kernels.sorting import sort_keys

Axes = tuple[int, ...]

_SLICES = 16
_SHORTEST_FOLDED_AXIS = 256


def _is_float(x: Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.floating))


def _in_order(bits: Array) -> Array:
    """Maps a float's bits to an integer of the same rank. It is its own inverse."""
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def _keys(x: Array, largest: bool) -> Array:
    """Integers whose maximum marks the wanted element, or a NaN if there is one."""
    if not _is_float(x):
        return x if largest else ~x
    keys = _in_order(to_bits(x))
    return jnp.where(jnp.isnan(x), jnp.iinfo(keys.dtype).max, keys if largest else ~keys)


def _max_of(function: Callable[..., Array], arrays: tuple[Array, ...], axes: Axes) -> Array:
    """The maximum over ``axes`` of an elementwise ``function``, which gives integers or bools."""

    def plain(*arrays: Array) -> Array:
        return jnp.max(function(*arrays), axes)

    def folded(*arrays: Array) -> Array:
        # XLA's CPU code for an integer reduction stores its whole input and is not vectorised.
        # A maximum of slices is, and the last slice may overlap its neighbour.
        width = -(-length // _SLICES)
        starts = (min(start, length - width) for start in range(0, length, width))
        slices = ([lax.slice_in_dim(x, i, i + width, axis=axis) for x in arrays] for i in starts)
        return jnp.max(functools.reduce(jnp.maximum, (function(*part) for part in slices)), axes)

    length, axis = max(((arrays[0].shape[axis], axis) for axis in axes), default=(0, 0))
    if length < _SHORTEST_FOLDED_AXIS:
        return plain(*arrays)
    result: Array = lax.platform_dependent(*arrays, cpu=folded, default=plain)
    return result


def extreme(x: Array, axes: Axes, largest: bool) -> Array:
    """The maximum or minimum over ``axes``. NaN wins, and ties share the gradient."""

    def value(x: Array) -> Array:
        best = _max_of(lambda x: _keys(x, largest), (x,), axes)
        best = best if largest else ~best
        return lax.bitcast_convert_type(_in_order(best), x.dtype) if _is_float(x) else best

    def rule(tangent: Array, best: Array, x: Array) -> Array:
        return jnp.sum(tangent * tie_shares(x, best, axes).astype(x.dtype), axes)

    return with_derivatives(value, rule)(x)


def tie_shares(x: Array, best: Array, axes: Axes) -> Array:
    """Weights that sum to 1 over the elements that equal ``best``, or are NaN."""
    tied = (x == jnp.expand_dims(best, axes)) | jnp.isnan(x)
    shares = tied.astype(jnp.float64 if x.dtype == jnp.float64 else jnp.float32)
    return shares / jnp.sum(shares, axes, keepdims=True)


def first_extreme(x: Array, axis: int, largest: bool, dtype: jnp.dtype) -> Array:
    """The index of the first maximum or minimum, or of the first NaN. ``axis`` keeps size 1."""

    def keys(x: Array) -> Array:
        # Unlike ``_keys``, these let the two zeros tie.
        rising = sort_keys(x)
        return rising if largest else jnp.where(jnp.isnan(x), rising, ~rising)

    x = lax.stop_gradient(x)
    best = jnp.expand_dims(_max_of(keys, (x,), (axis,)), axis)
    countdown = ~lax.broadcasted_iota(dtype, x.shape, axis)

    def if_best(x: Array, countdown: Array) -> Array:
        return jnp.where(keys(x) == best, countdown, jnp.iinfo(dtype).min)

    return jnp.expand_dims(~_max_of(if_best, (x, countdown), (axis,)), axis)


def is_nonzero(x: Array) -> Array:
    """``x != 0``, and true for a subnormal too."""
    if jnp.iscomplexobj(x):
        return is_nonzero(x.real) | is_nonzero(x.imag)
    return to_bits(x) << 1 != 0 if _is_float(x) else x.astype(bool)
