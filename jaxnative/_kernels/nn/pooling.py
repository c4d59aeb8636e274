"""Sums and maxima over windows of the last axes.

A maximum's index counts through those axes in row-major order. It is that of the last NaN, or else
of the first largest element, and that element alone gets the gradient.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxnative._core.derivatives import replicating, with_derivatives
from jaxnative._core.dtypes import index_dtype, widen
from jaxnative._core.reduction import Axes
from jaxnative._core.settings import own_settings
from jaxnative._kernels.nn.windows import Sizes, Window, tap_slices
from jaxnative._kernels.reduce.extremes import extreme
from jaxnative._kernels.reduce.folding import FEWEST_FOLDED, max_of
from jaxnative._xla.cutting import CUTTABLE, can_slice, known_at_least
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.linear_maps import with_transpose
from jaxnative._xla.storage import is_large, materialize, recompute_after, zero_after

_Candidate = tuple[Array, Array]
"""Values and their indices."""

_MOST_UNROLLED_TAPS = 32


def window_sum(x: Array, window: Window) -> Array:
    return _window_sum(x, window=window)


def window_max(x: Array, window: Window) -> _Candidate:
    """The maxima and their indices. XLA drops the indices if nothing reads them."""
    rank, unrolls = len(window.size), _unrolls(x, window)
    lowest, nowhere = _no_candidate(x)

    def indices(x: Array, best: Array) -> Array:
        x, best = lax.stop_gradient((x, best))
        positions = _positions(x.shape[-rank:])
        if not unrolls:
            return _window_argmax(x, window=window)
        taps = zip(
            tap_slices(x, window, lowest), tap_slices(positions, window, nowhere), strict=True
        )
        # The complement puts the positions of NaNs first, and in reverse.
        keys = (jnp.where(jnp.isnan(v), ~at, jnp.where(v == best, at, nowhere)) for v, at in taps)
        least = functools.reduce(jnp.minimum, keys)
        return jnp.where(least < 0, ~least, least)

    def rule(tangent: Array, best: Array, x: Array) -> Array:
        return _pick_maxima(widen(tangent), indices(x, best), window=window).astype(x.dtype)

    best = with_derivatives(functools.partial(_window_max, window=window), rule)(x)
    return best, indices(x, best)


def max_among(x: Array, positions: Sequence[Array]) -> _Candidate:
    """Like ``window_max``, with each axis's windows given as ``[..., count, size]`` positions."""
    rank = len(positions)
    flat = _positions(x.shape[-rank:])
    best, chosen = lax.stop_gradient(x), jnp.zeros_like(x, flat.dtype) + flat
    for axis, along in enumerate(positions, x.ndim - rank):
        others = [other for other in range(-rank, 0) if other != axis - x.ndim]
        places = lax.broadcast_to_rank(jnp.expand_dims(lax.collapse(along, -2), others), x.ndim)
        shape = (*best.shape[:axis], *along.shape[-2:], *best.shape[axis + 1 :])
        seen = [_taken(part, places, axis).reshape(shape) for part in (best, chosen)]
        best, chosen = _best(*seen, axes=(axis + 1,))
    return replicating(functools.partial(_picked, rank=rank), x, chosen), chosen


def added_at(values: Array, indices: Array, size: Sizes) -> Array:
    """Sums ``values`` into images of ``size``, at flat ``indices``."""
    return _scatter(lax.scatter_add, widen(values), indices, size).astype(values.dtype)


def placed_at(values: Array, indices: Array, size: Sizes) -> Array:
    """Like ``added_at``, but one value stays where an index repeats. Each gets the gradient."""
    return with_derivatives(
        functools.partial(_scatter, lax.scatter, size=size),
        lambda tangent, result, values, indices: added_at(tangent, indices, size),
        None,
    )(values, indices)


def _scatter(
    scatter: Callable[..., Array], values: Array, indices: Array, size: Sizes, zero: ArrayLike = 0
) -> Array:
    count = values.ndim - len(size)
    leading, shape = tuple(range(count)), values.shape[:count]
    values, indices = lax.collapse(values, count), lax.collapse(indices, count)
    zeros = jnp.full_like(values, zero, shape=(*shape, 1)).repeat(math.prod(size), -1)
    axes = lax.ScatterDimensionNumbers((), (count,), (count,), leading, leading)
    return scatter(zeros, indices[..., None], values, axes, mode="drop").reshape(*shape, *size)


def _picked(x: Array, indices: Array, rank: int) -> Array:
    """The elements at flat ``indices`` in the last ``rank`` axes, or 0 beyond them."""
    count = x.ndim - rank
    rows, places = lax.collapse(x, count), lax.collapse(indices, count)
    return _taken(rows, places, -1).reshape(x.shape[:count] + indices.shape[count:])


def _picked_by_masks(tangent: Array, indices: Array, window: Window) -> Array:
    """Its transpose needs no scatter, which is slow on TPU and not repeatable on GPU."""
    positions = tap_slices(_positions(tangent.shape[-len(window.size) :]), window, -1)
    taps = zip(tap_slices(tangent, window), positions, strict=True)
    return functools.reduce(jnp.add, (jnp.where(at == indices, t, 0) for t, at in taps))


def _picked_linearly(tangent: Array, indices: Array, window: Window) -> Array:
    """``_picked``. XLA would prepare its transpose's zeros and coordinates in the forward pass."""
    size = tangent.shape[-len(window.size) :]

    @own_settings()
    def pick(indices: Array, tangent: Array) -> Array:
        return _picked(tangent, indices, len(size))

    @own_settings()
    def pull(indices: Array, cotangent: Array) -> Array:
        places, zero = recompute_after(cotangent, materialize(indices)), zero_after(cotangent)
        return _scatter(lax.scatter_add, cotangent, places, size, zero)

    like = indices.astype(tangent.dtype)
    return with_transpose(pick, pick, pull=pull, at=indices, tangents=tangent, like=like)


def _taken(x: Array, places: Array, axis: int) -> Array:
    return jnp.take_along_axis(x, places, axis, "fill", 0, wrap_negative_indices=False)


def _unrolls(x: Array, window: Window) -> bool:
    is_small = known_at_least(_MOST_UNROLLED_TAPS - math.prod(window.size), 0)
    return is_small and all(can_slice(x, axis) for axis in range(-len(window.size), 0))


def _max_in_order(x: Array, window: Window) -> Array:
    lowest = _no_candidate(x)[0]
    if _unrolls(x, window):
        return functools.reduce(_later_if_larger, tap_slices(x, window, lowest))
    if _are_tiles(x, window) and math.prod(window.size) >= FEWEST_FOLDED:
        return _picked(x, _argmax_of_tiles(x, window), len(window.size))
    best: Array = _reduce_window(x, lowest, _later_if_larger, window)
    return best


def _argmax_of_pairs(x: Array, window: Window) -> Array:
    positions = _positions(x.shape[-len(window.size) :])
    pairs = x, jnp.zeros_like(x, positions.dtype) + positions
    indices: Array = _reduce_window(pairs, _no_candidate(x), _better, window)[1]
    return indices


def _are_tiles(x: Array, window: Window) -> bool:
    if not (is_large(x) and can_slice(x) and window.tiles()):
        return False
    return all(n % k == 0 for n, k in zip(x.shape[-len(window.size) :], window.size, strict=True))


def _argmax_of_tiles(x: Array, window: Window) -> Array:
    first = x.ndim - len(window.size)
    split = [m for n, k in zip(x.shape[first:], window.size, strict=True) for m in (n // k, k)]
    positions = _positions(x.shape[first:]).reshape(*[1] * first, *split)
    tiles = x.reshape(*x.shape[:first], *split)
    return _best_in_two_passes(tiles, positions, tuple(range(first + 1, tiles.ndim, 2)))[1]


def _best_in_two_passes(values: Array, indices: Array, axes: Axes) -> _Candidate:
    """XLA vectorises neither a reduction of pairs nor one of floats that keeps NaN."""
    best = extreme(values, axes, largest=True)

    def rank(values: Array, indices: Array) -> Array:
        """Greatest for the last NaN, and next for the first of the largest elements."""
        is_best, lowest = values == jnp.expand_dims(best, axes), jnp.iinfo(indices.dtype).min
        return jnp.where(jnp.isnan(values), indices, jnp.where(is_best, ~indices, lowest))

    top = max_of(rank, (values, indices), axes)
    return best, jnp.where(top < 0, ~top, top)


_SMALL_WINDOW = f"at most {_MOST_UNROLLED_TAPS} taps, over axes that are fixed and not sharded"
_window_sum: Kernel[Array] = Kernel(
    "window_sum",
    lambda x, window: _reduce_window(x, x.dtype.type(0), lax.add, window),
    cpu=Variant(
        lambda x, window: functools.reduce(jnp.add, tap_slices(x, window)),
        {_SMALL_WINDOW: _unrolls},
    ),
)
_window_max = Kernel(
    "window_max",
    lambda x, window: _reduce_window(x, _no_candidate(x)[0], lax.max, window),
    cpu=Variant(_max_in_order),
)
_window_argmax = Kernel(
    "window_argmax",
    _argmax_of_pairs,
    cpu=Variant(_argmax_of_tiles, {f"many elements, all in tiles, and {CUTTABLE}": _are_tiles}),
)
_best: Kernel[_Candidate] = Kernel(
    "best_candidate",
    lambda *pair, axes: lax.reduce(pair, _no_candidate(pair[0]), _better, axes),
    cpu=Variant(
        _best_in_two_passes,
        {"long windows": lambda x, _, axes: known_at_least(x.shape[axes[0]], FEWEST_FOLDED)},
    ),
)
_pick_maxima = Kernel(
    "window_max_derivative",
    lambda tangent, indices, window: _picked(tangent, indices, len(window.size)),
    cpu=Variant(
        _picked_linearly,
        {f"a large result, and {CUTTABLE}": lambda t, at, window: is_large(at) and can_slice(t)},
    ),
    accelerator=Variant(
        _picked_by_masks, {_SMALL_WINDOW: lambda t, at, window: _unrolls(t, window)}
    ),
)


def _reduce_window(operands: Any, start: Any, combine: Callable[..., Any], window: Window) -> Any:
    leading = jax.tree.leaves(operands)[0].ndim - len(window.size)
    size, stride, dilation = ((1,) * leading + f for f in (*window[:2], window.dilation))
    edges = [*[(0, 0)] * leading, *window.edges()]
    return lax.reduce_window(operands, start, combine, size, stride, edges, None, dilation)


def _positions(spatial: Sizes) -> Array:
    return jnp.arange(math.prod(spatial), dtype=index_dtype()).reshape(spatial)


def _no_candidate(x: Array) -> tuple[Any, Any]:
    """What padding holds, which any element beats."""
    lowest = jnp.iinfo(x.dtype).min if jnp.issubdtype(x.dtype, jnp.integer) else -np.inf
    return x.dtype.type(lowest), index_dtype().type(jnp.iinfo(index_dtype()).max)


def _later_if_larger(best: Array, later: Array) -> Array:
    return jnp.where((later > best) | jnp.isnan(later), later, best)


def _better(first: _Candidate, second: _Candidate) -> _Candidate:
    """The same in either order, as XLA requires of a reduction."""
    (a, i), (b, j) = first, second
    wins = jnp.where(jnp.isnan(b), ~jnp.isnan(a) | (j > i), (b > a) | ((b == a) & (j < i)))
    return jnp.where(wins, b, a), jnp.where(wins, j, i)
