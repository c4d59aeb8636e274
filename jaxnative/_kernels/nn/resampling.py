"""Resizes the last axes of an array, one after another.

Elements are gathered. A product with a matrix of weights would carry a NaN along the whole axis.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.export import is_symbolic_dim

from jaxnative._core.derivatives import replicating
from jaxnative._core.dtypes import widen
from jaxnative._kernels.nn.resampling_taps import (
    Resize,
    Table,
    Taps,
    antialiasing_taps,
    in_fixed_point,
    interpolating_taps,
    nearest_indices,
)

_MOST_TAPS_UNROLLED = 32


def _in_order(x: Array, axes: Sequence[Resize]) -> list[tuple[int, Resize]]:
    """The last axis, which is gathered element by element, goes when the array is smallest."""
    numbered = list(enumerate(axes, x.ndim - len(axes)))
    if any(axis.numpy is not np for axis in axes):
        return numbered
    shrinking = [(i, axis) for i, axis in numbered if axis.new < axis.old]
    return shrinking + [pair for pair in reversed(numbered) if pair not in shrinking]


def _take(x: Array, indices: Table, dim: int) -> Array:
    return jnp.take(x, indices, dim, mode="clip")


def resize_nearest(x: Array, axes: Sequence[Resize], exact: bool) -> Array:
    def copy(x: Array) -> Array:
        for dim, axis in _in_order(x, axes):
            indices, times = nearest_indices(axis, exact), axis.new // axis.old
            if axis.numpy is np and np.array_equal(indices, np.arange(axis.old).repeat(times)):
                x = jnp.repeat(x, times, dim)
            else:
                x = _take(x, indices, dim)
        return x

    return replicating(copy, x)


def _weighted_sums(x: Array, dim: int, taps: Taps) -> Array:
    def terms(taps: Taps) -> Array:
        trailing = (..., *[None] * (x.ndim - dim - 1))
        taken = _take(x, taps.indices, dim)
        taken = taken if taps.used is None else jnp.where(taps.used[trailing], taken, 0)
        result: Array = taken * taps.weights[trailing]
        return result

    count = taps.indices.shape[1]
    if is_symbolic_dim(count) or count > _MOST_TAPS_UNROLLED:
        return jnp.sum(terms(taps), dim + 1, x.dtype)
    # XLA fuses a chain of sums with its gathers, and not a reduction.
    columns = (jax.tree.map(lambda table, k=k: table[:, k], taps) for k in range(count))
    return functools.reduce(jnp.add, map(terms, columns))


def resize_smoothly(x: Array, axes: Sequence[Resize], mode: str, antialias: bool) -> Array:
    """``mode`` is "linear" or "cubic", or with ``antialias`` also "lanczos"."""
    make_taps = antialiasing_taps if antialias else interpolating_taps
    if x.dtype == jnp.uint8:
        # As in Pillow: from the last axis, in fixed point, and rounded to bytes after each.
        for dim, axis in reversed(list(enumerate(axes, x.ndim - len(axes)))):
            if axis.new != axis.old:
                taps, bits = in_fixed_point(make_taps(axis, mode, np.dtype(np.float64)))
                sums = _weighted_sums(x.astype(jnp.int32), dim, taps)
                x = jnp.clip((sums + (1 << bits - 1)) >> bits, 0, 255).astype(jnp.uint8)
        return x
    result = widen(x)
    for dim, axis in _in_order(x, axes):
        # PyTorch resamples an axis that keeps its size only in this one mode.
        if axis.new != axis.old or (mode == "cubic" and not antialias):
            result = _weighted_sums(result, dim, make_taps(axis, mode, result.dtype))
    return result.astype(x.dtype)
