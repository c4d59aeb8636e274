"""A stable radix sort for CPUs, where XLA compiles a loop on scalars to one native loop.

Under ``vmap`` the loop's steps would no longer be scalar, so fold a batch into the rows instead.
"""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._xla.loops import read, write

# With wider digits, the places being written no longer fit the nearest cache.
_DIGIT_BITS = 8


def sort_rows(items: Array, keys_of: Callable[[Array], Array]) -> Array:
    """Sorts ``items`` along the last axis by ``keys_of(items)``, which are signed integers."""
    keys = keys_of(items)
    rows = math.prod(items.shape[:-1])
    # Even a difference that overflows is right as an unsigned number.
    unsigned = np.dtype(f"u{keys.dtype.name}")
    lowest = keys.min()
    span = (keys.max() - lowest).astype(unsigned)
    significant = 8 * unsigned.itemsize - lax.clz(span).astype(jnp.int32)

    def sort_by_digit(state: tuple[Array, Array]) -> tuple[Array, Array]:
        shift, items = state
        shifted = (keys_of(items) - lowest).astype(unsigned) >> shift.astype(unsigned)
        digits = shifted.astype(jnp.int32) & ((1 << _DIGIT_BITS) - 1)
        bins = digits.reshape(rows, -1) + (lax.iota(jnp.int32, rows)[:, None] << _DIGIT_BITS)
        placed = _counting_sort(items.ravel(), bins.ravel(), rows << _DIGIT_BITS)
        return shift + _DIGIT_BITS, placed.reshape(items.shape)

    start = (jnp.zeros_like(significant), items)
    return lax.while_loop(lambda state: state[0] < significant, sort_by_digit, start)[1]


def _counting_sort(items: Array, bins: Array, count: int) -> Array:
    """Sorts ``items`` by their ``bins``, of which there are ``count``."""
    over_items = functools.partial(lax.fori_loop, np.int32(0), np.int32(len(items)))

    def tally(i: Array, table: Array) -> Array:
        own = read(bins, i)
        tallied: Array = write(table, read(table, own) + 1, own)
        return tallied

    def place(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        placed, free_slots = state
        free_slots = tally(i, free_slots)
        # Were the slot taken from the old table, XLA would copy that table in every step.
        slot = read(free_slots, lax.optimization_barrier(read(bins, i))) - 1
        return write(placed, read(items, i), slot), free_slots

    # A scatter would store an array of ones to add.
    sizes = over_items(tally, jnp.zeros_like(bins, shape=count))
    placed: Array = over_items(place, (jnp.zeros_like(items), jnp.cumsum(sizes) - sizes))[0]
    return placed
