"""Attention a block of queries at a time, in memory linear in the length.

The gradient computes each block's scores again. Under a causal mask or a window, a block reads only
the span of keys that it can see.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.dtypes import widen
from jaxnative._kernels.attention.dense import attend_at_once, beside
from jaxnative._kernels.attention.options import Attention
from jaxnative._xla.cutting import can_slice

# Each width of span is compiled by itself. With four, causal attention does 5/8 of the work.
_MOST_WIDTHS = 4


class _Spans(NamedTuple):
    """For each block, the first of the keys that it reads, and their number."""

    starts: np.ndarray[Any, Any]
    widths: np.ndarray[Any, Any]


def attend_in_blocks(
    how: Attention, q: Array, k: Array, v: Array, most_rows: int, most_unrolled: int = 0
) -> Array:
    """Blocks have up to ``most_rows`` queries. Over ``most_unrolled`` of them run in a loop."""
    length = q.shape[-2]
    count = -(-length // most_rows)
    rows = -(-length // count)
    # A gradient that each block adds to must not be rounded each time.
    k, v = widen(beside(q, k)), widen(beside(q, v))
    spans = _spans(how, k, length, rows)

    def attend_block(width: int | None, index: Any, queries: Array) -> Array:
        # The last query and its mask fill the last block, so the filler adds no NaN to a gradient.
        positions = jnp.minimum(index * rows + jnp.arange(rows), length - 1)
        start = 0 if spans is None else jnp.asarray(spans.starts)[index]

        def seen(x: Array, axis: int) -> Array:
            return x if width is None else lax.dynamic_slice_in_dim(x, start, width, axis)

        def part(mask: Array) -> Array:
            if mask.ndim > 1 and mask.shape[-2] != 1:
                mask = jnp.take(mask, positions, axis=-2, mode="clip")
            return seen(mask, -1) if mask.ndim and mask.shape[-1] != 1 else mask

        masks, key_mask = jax.tree.map(part, (how.masks, how.key_mask))
        dropout = None if how.dropout is None else how.dropout.part(index)
        own = dataclasses.replace(how, masks=masks, key_mask=key_mask, dropout=dropout)
        return attend_at_once(own, queries, seen(k, -2), seen(v, -2), positions - start)[0]

    widths = [None] * count if spans is None else spans.widths.tolist()
    filler = jnp.broadcast_to(q[..., -1:, :], (*q.shape[:-2], count * rows - length, q.shape[-1]))
    filled = jnp.concatenate([q, filler], axis=-2)
    if count > most_unrolled:
        return _in_a_loop(attend_block, widths, filled)[..., :length, :]
    attended = [
        jax.checkpoint(functools.partial(attend_block, width, index))(queries)
        for index, (width, queries) in enumerate(
            zip(widths, jnp.split(filled, count, -2), strict=True)
        )
    ]
    return jnp.concatenate(attended, -2)[..., :length, :]


def _in_a_loop(attend_block: Any, widths: list[Any], q: Array) -> Array:
    count, distinct = len(widths), list(dict.fromkeys(widths))
    recomputed = functools.partial(jax.checkpoint, prevent_cse=False)
    branches = [functools.partial(attend_block, width) for width in distinct]

    @recomputed
    def turn(block: tuple[Array, Array]) -> Any:
        if len(branches) == 1:
            return branches[0](*block)
        branch = jnp.asarray([distinct.index(width) for width in widths])[block[0]]
        # Otherwise the branch that runs would fill the other branches' residuals with zeros.
        return lax.switch(branch, list(map(recomputed, branches)), *block)

    blocks = q.reshape(*q.shape[:-2], count, q.shape[-2] // count, q.shape[-1])
    attended = lax.map(turn, (jnp.arange(count), jnp.moveaxis(blocks, -3, 0)))
    return lax.collapse(jnp.moveaxis(attended, 0, -3), q.ndim - 2, q.ndim)


def _spans(how: Attention, k: Array, length: int, rows: int) -> _Spans | None:
    """None if each block reads every key."""
    masks = [x for x in jax.tree.leaves((how.masks, how.key_mask)) if x.ndim]
    if not (can_slice(k, -2) and k.shape[-2] and all(can_slice(x, -1) for x in masks)):
        return None
    keys = k.shape[-2]
    starts, stops = how.key_ranges(length, keys)
    firsts = np.arange(0, length, rows)
    starts, stops = starts[firsts], stops[np.minimum(firsts + rows, length) - 1]
    needed = np.maximum(stops - starts, 1)
    step = -(-needed.max() // _MOST_WIDTHS)
    widths = np.minimum(-(-needed // step) * step, needed.max())
    if (widths == keys).all():
        return None
    return _Spans(np.minimum(starts, keys - widths).astype(np.int32), widths)
