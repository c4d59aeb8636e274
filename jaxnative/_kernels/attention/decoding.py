"""Attention of one query to a cache, which reads only the blocks of keys that its masks show."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import compute_dtype, widen
from jaxnative._kernels.attention.options import Attention, Needs
from jaxnative._kernels.linalg.products import accumulating
from jaxnative._xla.cutting import CUTTABLE, can_slice

# A user context is part of jit's cache key, so attention is traced again within it.
reads_cache = jax.make_user_context(default_value=False)
"""Promises that no masked key or value is NaN, and that each query sees a key that is not masked.

Only then does skipping the masked ones change nothing.
"""

_BLOCK = 64
_State = tuple[Array, Array, Array, Array]

NEEDS: Needs = {
    CUTTABLE: lambda q, k, v, how: can_slice(q) and can_slice(k),
    "one query for each head": lambda q, k, v, how: q.shape[-2] == 1 and q.size and k.size,
    "no dropout, and masks that are arrays": lambda q, k, v, how: (
        not (how.causal or how.window or how.dropout)
    ),
}
# Not by matmul, for which XLA would transpose the keys.
_scores = functools.partial(jnp.einsum, "...qd,...kd->...qk")


def attend_to_filled(q: Array, k: Array, v: Array, how: Attention) -> Array:
    masks = jax.tree.leaves((how.masks, how.key_mask))
    shape = jnp.broadcast_shapes((*[1] * (q.ndim - 1), k.shape[-2]), *(x.shape for x in masks))
    bias = how.masked(jnp.zeros(shape, compute_dtype(how.dtype)))
    q = widen(q) * how.scale_for(q)
    if k.shape[-3:-2] != (1,) or v.shape[-3:-2] != (1,) or q.ndim < 3:
        return _in_blocks(q, k, v, bias, how)
    # A group of heads becomes rows of queries. With an axis for it, XLA would copy the cache.
    grouped = q.squeeze(-2), k.squeeze(-3), v.squeeze(-3), bias.squeeze(-2)
    return _in_blocks(*grouped, how)[..., None, :]


def _in_blocks(q: Array, k: Array, v: Array, bias: Array, how: Attention) -> Array:
    """One pass from the first key that is seen to the last, with a running maximum and sum."""
    keys = k.shape[-2]
    width = min(_BLOCK, keys)
    # transformers masks with the least number of a dtype, as well as with an infinity.
    is_seen = ~jnp.all(bias <= jnp.finfo(how.dtype).min / 2, range(bias.ndim - 1))
    first, stop = jnp.argmax(is_seen), keys - jnp.argmax(is_seen[::-1])

    def add_block(state: _State) -> _State:
        start, peak, total, attended = state
        # The last block is moved back to fit, and so begins with keys that were already read.
        moved = jnp.minimum(start, keys - width)

        def block(x: Array, axis: int) -> Array:
            return widen(lax.dynamic_slice_in_dim(x, moved, width, axis))

        scores = accumulating(_scores, q, block(k, -2)) + block(bias, -1)
        scores = jnp.where(moved + jnp.arange(width) < start, -jnp.inf, scores)
        higher = jnp.maximum(peak, jnp.max(scores, -1, keepdims=True))
        shares, fade = jnp.exp(scores - higher), jnp.exp(peak - higher)
        total = total * fade + jnp.sum(shares, -1, keepdims=True)
        attended = attended * fade + accumulating(jnp.matmul, shares, block(v, -2))
        return start + width, higher, total, attended

    rows = jnp.broadcast_shapes(
        q.shape[:-1], (*k.shape[:-2], 1), (*v.shape[:-2], 1), bias.shape[:-1]
    )
    zeros = jnp.zeros((*rows, 1), bias.dtype)
    empty = first, zeros + jnp.finfo(bias.dtype).min, zeros, zeros.repeat(v.shape[-1], -1)
    _, _, total, attended = lax.while_loop(lambda state: state[0] < stop, add_block, empty)
    return how.fill_blocked(attended / total, total != 0)
