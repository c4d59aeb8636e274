"""Finds the elements of given ranks along the last axis, without sorting the rest.

Ties go as in a stable sort.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._kernels.order.sorting import (
    positions_like,
    sort_keys,
    sort_order,
    take,
)
from jaxnative._xla.cutting import known_at_least
from jaxnative._xla.dispatch import Kernel, Variant

# The longest run of integers whose maximum XLA's CPU back end takes at the speed of memory.
_BLOCK = 8
# A heap of k keys loses to a sort once k is more than this share of the row.
_HEAP_SHARE = 1 / 4
_SHORTEST_BISECTED_ROW = 1024
_MOST_BISECTED_RANKS = 6


def top_positions(x: Array, k: int, largest: bool) -> Array:
    """The positions of the ``k`` largest or smallest elements, the most extreme first."""

    def keys_of(x: Array) -> Array:
        return sort_keys(x) if largest else ~sort_keys(x)

    length = x.shape[-1]
    if not known_at_least(k, 1) or not known_at_least(length, 1) or x.size == 0 or length >= 2**31:
        return lax.slice_in_dim(sort_order(~keys_of(x)), 0, k, axis=-1)
    return _top_k(x, k=k, keys_of=keys_of)


def _top_by_blocks(x: Array, k: int, keys_of: Callable[[Array], Array]) -> Array:
    """The top ``k`` elements lie in the ``k`` blocks with the greatest maxima."""
    *batch, length = x.shape
    if length < k * _BLOCK**2:
        return _top_by_heap(keys_of(x), k)
    covered = length - length % _BLOCK
    maxima = keys_of(x[..., :covered].reshape(*batch, -1, _BLOCK)).max(axis=-1)
    # Candidates stay in their first order, which decides ties.
    starts = _BLOCK * lax.sort(_top_by_blocks(maxima, k, lambda keys: keys), is_stable=False)
    inside = starts[..., None] + lax.broadcasted_iota(jnp.int32, (*batch, k, _BLOCK), x.ndim)
    tail = positions_like(x)[..., covered:]
    candidates = jnp.concatenate([inside.reshape(*batch, -1), tail], axis=-1)
    return take(candidates, _top_by_heap(keys_of(take(x, candidates)), k))


_top_k = Kernel(
    "topk", lambda x, k, keys_of: lax.top_k(keys_of(x), k)[1], cpu=Variant(_top_by_blocks)
)


def _top_by_heap(keys: Array, k: int) -> Array:
    """Only float32 has a quick ``top_k`` on CPU. Its order is total, so any 32 bits can pass."""
    if keys.dtype.itemsize > 4 or k > _HEAP_SHARE * keys.shape[-1]:
        return sort_order(~keys)[..., :k]
    keys = keys.astype(jnp.int32)
    bits = jnp.where(keys < 0, keys ^ np.int32(2**31 - 1), keys)
    return lax.top_k(lax.bitcast_convert_type(bits, jnp.float32), k)[1]


def ranked_positions(x: Array, ranks: Array) -> tuple[Array, Array]:
    """The positions of the elements that a sort would put at ``ranks``, and at ``ranks + 1``.

    ``ranks`` has shape ``(*batch, count)``. The last element counts as its own successor.
    """
    return _select_ranks(sort_keys(x), ranks)


def _ranked_by_sort(keys: Array, ranks: Array) -> tuple[Array, Array]:
    order = sort_order(keys)
    return take(order, ranks), take(order, jnp.minimum(ranks + 1, keys.shape[-1] - 1))


def _ranked_by_bisection(keys: Array, ranks: Array) -> tuple[Array, Array]:
    last = keys.shape[-1] - 1
    lowest, highest = keys.min(axis=-1, keepdims=True), keys.max(axis=-1, keepdims=True)

    def count(mask: Array) -> Array:
        return jnp.sum(mask, axis=-1, keepdims=True, dtype=ranks.dtype)

    def first(mask: Array) -> Array:
        return jnp.where(mask, positions_like(keys), last).min(axis=-1, keepdims=True)

    def locate(rank: Array) -> tuple[Array, Array]:
        key = _bisect(lambda bound: count(keys <= bound) > rank, lowest, highest)
        rank_in_tie = rank - count(keys < key)
        start = first(keys == key)
        position = _bisect(
            lambda bound: count((keys == key) & (positions_like(keys) <= bound)) > rank_in_tie,
            start,
            jnp.where(rank_in_tie == 0, start, last),
        )
        later = (keys > key) | ((keys == key) & (positions_like(keys) > position))
        next_key = jnp.where(later, keys, highest).min(axis=-1, keepdims=True)
        successor = jnp.where(rank == last, position, first(later & (keys == next_key)))
        return position[..., 0], successor[..., 0]

    # One rank at a time, so that memory does not grow with their number.
    positions, successors = lax.map(locate, jnp.moveaxis(ranks, -1, 0)[..., None])
    return jnp.moveaxis(positions, 0, -1), jnp.moveaxis(successors, 0, -1)


def _are_few_in_long_rows(keys: Array, ranks: Array) -> bool:
    are_few = ranks.shape[-1] in range(1, _MOST_BISECTED_RANKS + 1)
    return are_few and known_at_least(keys.shape[-1], _SHORTEST_BISECTED_ROW)


_select_ranks = Kernel(
    "select_ranks",
    _ranked_by_sort,
    cpu=Variant(_ranked_by_bisection, {"few ranks, in long rows": _are_few_in_long_rows}),
)


def _bisect(holds: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The least integers in ``[low, high]`` at which ``holds``, which it does at ``high``."""

    def halve(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low & high) + ((low ^ high) >> 1)
        enough = holds(middle)
        return jnp.where(enough, low, middle + 1), jnp.where(enough, middle, high)

    return lax.while_loop(lambda bounds: jnp.any(bounds[0] < bounds[1]), halve, (low, high))[0]
