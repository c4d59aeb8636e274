"""Running totals of counts. XLA's own ``cumsum`` takes 7 ns an element on CPU."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.dtypes import DType
from jaxnative._xla.cutting import CUTTABLE, can_slice, known_at_least
from jaxnative._xla.dispatch import Kernel, Variant

_BLOCK = 32
_SHORTEST_BLOCKED = 1 << 14
_LARGEST_EXACT = 2**24


def running_count(counts: Array, most: int, dtype: DType) -> Array:
    """The cumulative sum of bools or natural numbers along the last axis.

    A total above ``most`` may be rounded, but stays above it.
    """
    return _running_count(counts, most=most, dtype=dtype)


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


_running_count = Kernel(
    "running_count",
    lambda counts, most, dtype: jnp.cumsum(counts, -1, dtype),
    cpu=Variant(
        lambda counts, most, dtype: _by_products(counts.astype(jnp.float32)).astype(dtype),
        {
            "totals that float32 holds": lambda _, most, dtype: known_at_least(
                _LARGEST_EXACT - most, 1
            ),
            f"long rows, and {CUTTABLE}": lambda counts, **_: (
                can_slice(counts) and counts.shape[-1] >= _SHORTEST_BLOCKED
            ),
        },
    ),
)
