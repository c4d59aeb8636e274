"""Orders and groups the entries of a sparse tensor by their coordinates.

``indices`` has a row for each of ``sizes`` and a column for each entry, and ``real`` is false at
the entries that are padding. Memory is proportional to the entries, whatever the sizes.
"""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import widen
from jaxnative._kernels.order.sorting import lexical_order, position_dtype, positions_like, take
from jaxnative._kernels.reduce.running import running_count

Sizes = Sequence[int]

# Up to this many cells for each entry, a table of all the cells is quicker than a sort.
_CELLS_PER_ENTRY = 4


def entry_order(indices: Array, sizes: Sizes, real: Array) -> Array:
    """The positions that put entries in row-major order, with padding last. Ties keep theirs."""
    # Neighbouring dimensions share a key for as long as it fits 32 bits.
    keys, start = [], 0
    for stop in range(1, len(sizes) + 1):
        if stop == len(sizes) or math.prod(sizes[start : stop + 1]) >= 2**31:
            keys.append(cells_of(indices[start:stop], sizes[start:stop], real))
            start = stop
    dtype = max(key.dtype for key in keys)
    return lexical_order(jnp.stack(keys, dtype=dtype))


def cells_of(indices: Array, sizes: Sizes, real: Array) -> Array:
    """Each entry's row-major place among all the cells, which must be few enough to number.

    Padding is past the last cell.
    """
    count = math.prod(sizes)
    cells = jnp.zeros_like(real, position_dtype(count))
    for row, size in zip(indices, sizes, strict=True):
        cells = cells * jnp.asarray(size, cells.dtype) + row.astype(cells.dtype)
    return fill_padding(real, cells, count)


def _has_few_cells(sizes: Sizes, real: Array) -> bool:
    return 0 < math.prod(sizes) <= min(_CELLS_PER_ENTRY * len(real), 2**31 - 1)


def ranks_of(indices: Array, sizes: Sizes, real: Array, is_sorted: bool) -> tuple[Array, Array]:
    """Numbers the distinct coordinates in row-major order, and gives each entry its number.

    Padding gets a number past the last entry. Also returns how many are distinct.
    """
    dtype = position_dtype(len(real))
    if len(real) == 0:
        return jnp.zeros(0, dtype), jnp.zeros((), dtype)

    def runs(indices: Array, real: Array) -> Array:
        differs = jnp.zeros_like(real[1:])
        for row in indices:
            differs |= row[1:] != row[:-1]
        return running_count(
            jnp.pad(differs, (1, 0), constant_values=True) & real, len(real), dtype
        )

    if is_sorted:
        seen = own = runs(indices, real)
    elif _has_few_cells(sizes, real):
        cells = cells_of(indices, sizes, real)
        taken = put(real, cells, math.prod(sizes))
        seen = running_count(taken, len(real), dtype)
        own = pick(seen, cells)
    else:
        order = entry_order(indices, sizes, real)
        seen = runs(take(indices, order[None]), positions_like(real) < jnp.sum(real, dtype=dtype))
        own = put(seen, order, len(real))
    return jnp.where(real, own - 1, len(real)), seen[-1]


def pools_of(indices: Array, sizes: Sizes, real: Array, is_sorted: bool) -> tuple[Array, int]:
    """Like ``ranks_of``, with numbers that may have gaps. Also returns a bound on them."""
    if _has_few_cells(sizes, real):
        return cells_of(indices, sizes, real), math.prod(sizes)
    return ranks_of(indices, sizes, real, is_sorted)[0], len(real)


def values_at(
    indices: Array, sizes: Sizes, real: Array, stored: Array, values: Array, stored_real: Array
) -> Array:
    """Looks up each of ``indices`` among the entries that have ``values`` at ``stored``."""
    both = jnp.concatenate([stored_real, real])
    pools, count = pools_of(jnp.concatenate([stored, indices], 1), sizes, both, False)
    return pick(total(values, pools[: len(values)], count), pools[len(values) :])


def put(values: Array, slots: Array, count: int) -> Array:
    """Writes each of ``values`` to its slot among ``count`` zeros, unless it has none."""
    table = jnp.zeros((count, *values.shape[1:]), values.dtype)
    return table.at[slots].set(values, mode="drop", wrap_negative_indices=False)


def total(values: Array, slots: Array, count: int) -> Array:
    """Like ``put``, and adds up the values that share a slot."""
    terms = summable(values)
    table = jnp.zeros((count, *values.shape[1:]), terms.dtype)
    return table.at[slots].add(terms, mode="drop", wrap_negative_indices=False).astype(values.dtype)


def summable(values: Array) -> Array:
    """``values`` in the dtype that they add up in."""
    return values.astype(jnp.int32) if values.dtype == jnp.bool_ else widen(values)


def pick(table: Array, slots: Array, fill: int = 0) -> Array:
    """The row of ``table`` in each slot, or ``fill`` for a slot that it lacks."""
    if table.size == 0:
        return jnp.full((len(slots), *table.shape[1:]), fill, table.dtype)
    return table.at[slots].get(mode="fill", fill_value=fill, wrap_negative_indices=False)


def fill_padding(real: Array, values: Array, fill: Array | int = 0) -> Array:
    """``values`` with ``fill`` in place of the padding."""
    real = lax.broadcast_in_dim(real, values.shape, (0,))
    return jnp.where(real, values, jnp.asarray(fill, values.dtype))


def stack(rows: Sequence[Array], like: Array) -> Array:
    """Makes ``indices`` of any number of ``rows``, with the length and dtype of ``like``."""
    empty = jnp.zeros((0, like.shape[-1]), like.dtype)
    return jnp.stack(rows, dtype=like.dtype) if rows else empty


def unravel(cells: Array, sizes: Sizes) -> Array:
    """The ``indices`` of row-major places."""
    rows = []
    for size in reversed(sizes):
        divisor = jnp.asarray(max(size, 1), cells.dtype)
        rows.append(lax.rem(cells, divisor))
        cells = lax.div(cells, divisor)
    return stack(rows[::-1], cells)
