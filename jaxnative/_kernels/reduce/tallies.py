"""Adds values up by bin."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._xla.cutting import can_slice

_SHORTEST_RUN = 4096


def tally(bins: Array, weights: Array | None, count: int) -> Array:
    """The total weight in each of ``count`` bins. The vector ``bins`` lies in ``[0, count]``.

    Without ``weights`` it gives integer counts, because a float32 stops growing at 2**24. Bin
    ``count`` takes what is to be dropped, which costs less than a branch for each element.
    """
    addends = jnp.ones((), bins.dtype) if weights is None else weights
    tables = 1
    if weights is not None and can_slice(bins) and isinstance(count, int):
        # A scatter adds one element at a time, so each run of them gets a table of its own.
        shift = (max(_SHORTEST_RUN, 4 * count) - 1).bit_length()
        tables += len(bins) >> shift
        if tables > 1:
            bins += (lax.iota(bins.dtype, len(bins)) >> shift) * (count + 1)
    cells = jnp.zeros(tables * (count + 1), addends.dtype).at[bins]
    totals = cells.add(
        addends,
        mode="promise_in_bounds",
        wrap_negative_indices=False,
        out_sharding=jax.P() if any(jax.typeof(bins).sharding.spec) else None,
    )
    return jnp.sum(totals.reshape(tables, count + 1), 0, totals.dtype)[:count]
