"""Running totals of counts. XLA's own ``cumsum`` takes 7 ns an element on CPU."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.export import is_symbolic_dim

from jaxnative._core.dtypes import DType
from jaxnative._xla.cutting import may_cut
from jaxnative._xla.platforms import on_cpu

_BLOCK = 32
_SHORTEST_BLOCKED = 1 << 14
_LARGEST_EXACT = 2**24


def running_count(counts: Array, most: int, dtype: DType) -> Array:
    """The cumulative sum of bools or natural numbers along the last axis.

    A total above ``most`` may be rounded, but stays above it.
    """

    def plain(counts: Array) -> Array:
        return jnp.cumsum(counts, -1, dtype)

    def blocked(counts: Array) -> Array:
        return _by_products(counts.astype(jnp.float32)).astype(dtype)

    is_exact = not is_symbolic_dim(most) and most < _LARGEST_EXACT
    if not (is_exact and may_cut(counts) and counts.shape[-1] >= _SHORTEST_BLOCKED):
        return plain(counts)
    return on_cpu(blocked, plain, counts)


def _by_products(x: Array) -> Array:
    """Multiplies each block by a triangle of ones, and adds the total of those before it."""
    *batch, length = x.shape
    if length <= 2 * _BLOCK:
        return jnp.matmul(x, np.triu(np.ones((length, length), x.dtype)), precision="highest")
    count = -(-length // _BLOCK)
    untouched = [(0, 0)] * len(batch)
    blocks = jnp.pad(x, [*untouched, (0, count * _BLOCK - length)]).reshape(*batch, count, _BLOCK)
    sums = jnp.matmul(blocks, np.ones(_BLOCK, x.dtype), precision="highest")
    before = _by_products(jnp.pad(sums[..., :-1], [*untouched, (1, 0)]))
    totals = _by_products(blocks) + before[..., None]
    return totals.reshape(*batch, count * _BLOCK)[..., :length]
