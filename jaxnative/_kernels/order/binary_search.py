"""Binary search that probes the elements PyTorch probes, and so agrees with it around NaN."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._kernels.order.sorting import (
    bit_length,
    position_dtype,
    sort_integers,
    sort_keys,
    take,
)

# Up to this many members, one pass that compares with each is quicker than a search.
_MOST_COMPARED = 32


def insertion_points(sequence: Array, values: Array, right: bool, sorter: Array | None) -> Array:
    """Where each of ``values`` belongs in a 1-D ``sequence``, or in its own row of one.

    The search moves right of a NaN, whether it is in the sequence or among the values.
    """
    length = sequence.shape[-1]
    signed = position_dtype(length)
    if length == 0 or values.size == 0:
        return jnp.zeros(values.shape, signed)
    unsigned = np.dtype(f"u{signed.name}")
    keys = sort_keys(values)

    def goes_right(position: Array) -> Array:
        probe = _look_up(sequence, position if sorter is None else _look_up(sorter, position))
        below = sort_keys(probe) <= keys if right else sort_keys(probe) < keys
        return below | jnp.isnan(probe)

    # XLA on CPU makes a pass for each array that a loop carries, so the state is one number. It
    # has the lowest answer still open, and a bit for whether `fewest` or one more are open.
    def halve(state: Array, fewest: Array) -> tuple[Array, None]:
        low, answers = state >> 1, fewest + (state & 1)
        on_right = answers >> 1
        on_left = answers - on_right
        middle = jnp.minimum(low + on_left - 1, length - 1).astype(signed)
        moves = (on_right > 0) & goes_right(middle)
        stepped = jnp.where(moves, 2 * (low + on_left) + on_right, 2 * low + on_left)
        return jnp.where(fewest > 0, stepped - (fewest >> 1), state), None

    # A symbolic length has steps to spare, which change nothing.
    fewest = jnp.asarray(length + 1, unsigned) >> np.arange(bit_length(length), dtype=unsigned)
    # Under shard_map, the state must vary over the mesh wherever the sequence or the values do.
    start = jnp.zeros_like(goes_right(jnp.zeros_like(keys, signed)), unsigned)
    state, _ = lax.scan(halve, start, fewest)
    return (state >> 1).astype(signed)


def is_among(values: Array, members: Array) -> Array:
    """Whether each of ``values`` equals one of ``members``, a vector that is not empty."""
    keys, table = sort_keys(values), sort_keys(members)
    if members.size in range(_MOST_COMPARED + 1):
        matches = (keys == key for key in jnp.unstack(table))
        return functools.reduce(jnp.logical_or, matches) & ~jnp.isnan(values)
    table = sort_integers(table)
    points = jnp.minimum(insertion_points(table, keys, False, None), table.size - 1)
    return (_look_up(table, points) == keys) & ~jnp.isnan(values)


def _look_up(table: Array, positions: Array) -> Array:
    if table.ndim > 1:
        return take(table, positions)
    sharding = jax.typeof(positions).sharding
    return table.at[positions].get(
        mode="promise_in_bounds",
        wrap_negative_indices=False,
        out_sharding=sharding if any(sharding.spec) else None,
    )
