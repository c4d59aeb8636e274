"""Lists the true positions of a mask, and does little for each false one."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim

from jaxnative._kernels.order.grouping import compact
from jaxnative._kernels.order.sorting import position_dtype, take
from jaxnative._kernels.reduce.running import running_count
from jaxnative._kernels.reduce.segments import buckets_of
from jaxnative._xla.cutting import CUTTABLE, can_slice
from jaxnative._xla.dispatch import Kernel, Variant

SHORTEST_PACKED = 1 << 16
_WORD_BITS = 16
# A result costs as much as this many elements do in ``compact``.
_ELEMENTS_PER_RESULT = 2


def true_positions(mask: Array, capacity: int) -> tuple[Array, Array]:
    """The first ``capacity`` true positions of a 1-D mask, and how many there are in all.

    Entries past that number are arbitrary.
    """
    return _true_positions(mask, capacity=capacity)


def _by_compaction(mask: Array, capacity: int) -> tuple[Array, Array]:
    positions, seen = compact(mask, capacity)
    return positions, seen[-1:].sum(dtype=seen.dtype)


def _by_words(mask: Array, capacity: int) -> tuple[Array, Array]:
    """Packs the mask into words. Each result finds its word, and then its bit by bisection."""
    dtype = position_dtype(len(mask))
    bits = jnp.pad(mask, (0, -len(mask) % _WORD_BITS)).astype(jnp.float32).reshape(-1, _WORD_BITS)
    place_values = 2 ** np.arange(_WORD_BITS, dtype=np.float32)
    words = jnp.matmul(bits, place_values, precision="highest").astype(dtype)
    ends = running_count(lax.population_count(words), len(mask), dtype)
    owners = jnp.minimum(buckets_of(ends, capacity), len(words) - 1)
    word = take(words, owners)
    # The wanted bit has this many set bits at or above it.
    rank = take(ends, owners) - lax.iota(dtype, capacity)
    place = jnp.zeros_like(word)
    for step in (8, 4, 2, 1):
        place = jnp.where(lax.population_count(word >> (place + step)) >= rank, place + step, place)
    return owners * _WORD_BITS + place, ends[-1]


_true_positions = Kernel(
    "true_positions",
    _by_compaction,
    cpu=Variant(
        _by_words,
        {
            CUTTABLE: lambda mask, capacity: can_slice(mask) and not is_symbolic_dim(capacity),
            "a long mask, and few results": lambda mask, capacity: (
                mask.size >= max(SHORTEST_PACKED, _ELEMENTS_PER_RESULT * capacity)
            ),
        },
    ),
)
