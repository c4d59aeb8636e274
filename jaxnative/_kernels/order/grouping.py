"""Compaction, and the grouping of equal elements, into arrays of a fixed capacity."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.dtypes import Kind, kind_of
from jaxnative._kernels.order.sorting import (
    lexical_order,
    position_dtype,
    positions_like,
    sort_integers,
    sort_keys,
    sort_order,
    take,
)
from jaxnative._kernels.reduce.running import running_count
from jaxnative._xla.cutting import known_at_least
from jaxnative._xla.dispatch import Kernel, Variant

_SHORTEST_COUNTED = 4096
# Counting costs time for every bin, so a narrow range gets a smaller table.
_BINS_PER_ELEMENT = (1 / 32, 1)


class Groups(NamedTuple):
    """Entries of ``values`` and ``counts`` from ``length`` on are arbitrary and 0."""

    values: Array
    inverse: Array
    """Each element's group."""
    counts: Array
    length: Array
    """The number of groups, which may exceed the capacity."""


def compact(mask: Array, capacity: int) -> tuple[Array, Array]:
    """Lists the true positions of a 1-D mask, padded with its length.

    Also returns, for each position, how many true ones there are up to and including it.
    """
    positions = positions_like(mask)
    seen = running_count(mask, mask.size, positions.dtype)
    # A spare slot takes what is not wanted, since dropping it would be an unpredictable branch.
    slots = jnp.where(mask, jnp.minimum(seen - 1, capacity), capacity)
    padding = jnp.full(capacity + 1, mask.size, positions.dtype).at[slots]
    listed = padding.set(positions, mode="promise_in_bounds", wrap_negative_indices=False)
    return listed[:capacity], seen


def consecutive_groups(x: Array, capacity: int) -> Groups:
    """Groups the runs of equal slices along axis 0. A slice with a NaN equals no other."""
    if x.shape[0] == 0:
        zeros = functools.partial(jnp.zeros, dtype=position_dtype(0))
        values = jnp.zeros((capacity, *x.shape[1:]), x.dtype)
        return Groups(values, zeros(0), zeros(capacity), zeros(()))
    differs = (sort_keys(x[1:]) != sort_keys(x[:-1])) | jnp.isnan(x[1:])
    differs = jnp.any(differs, axis=tuple(range(1, x.ndim)))
    starts, seen = compact(jnp.pad(differs, (1, 0), constant_values=True), capacity + 1)
    values = jnp.take(x, starts[:-1], axis=0, mode="clip")
    return Groups(values, seen - 1, jnp.diff(starts), seen[-1])


def sorted_groups(x: Array, capacity: int, need_inverse: bool) -> Groups:
    """Groups equal slices along axis 0, in ascending order.

    Unless ``need_inverse``, the inverse may be empty.
    """
    if x.shape[0] == 0:
        return consecutive_groups(x, capacity)
    if x.ndim > 1 or kind_of(x.dtype) == Kind.FLOAT:
        return _groups_by_order(x, capacity)
    return _integer_groups(x, capacity=capacity, need_inverse=need_inverse)


def _groups_by_sorting(x: Array, capacity: int, need_inverse: bool) -> Groups:
    return (_groups_by_order if need_inverse else _groups_by_sort)(x, capacity)


def _groups_by_span(x: Array, capacity: int, need_inverse: bool) -> Groups:
    """Counts the integers if they lie close together, and else sorts them."""
    keys = sort_keys(x)
    # Even a difference that overflows is right as an unsigned number.
    unsigned = np.dtype(f"u{keys.dtype.name}")
    span = (keys.max() - keys.min()).astype(unsigned)
    widest = min(jnp.iinfo(unsigned).max, 2**31 - 2)
    spans = [min(int(share * len(x)), widest) for share in _BINS_PER_ELEMENT]
    branches = [
        functools.partial(_groups_by_counting, x, capacity, need_inverse, bins=limit + 1)
        for limit in spans
    ]
    by_sort = functools.partial(_groups_by_sorting, x, capacity, need_inverse)
    groups: Groups = lax.switch(jnp.sum(span > np.array(spans, unsigned)), [*branches, by_sort])
    return groups


_integer_groups = Kernel(
    "unique_integers",
    _groups_by_sorting,
    cpu=Variant(
        _groups_by_span,
        {f"{_SHORTEST_COUNTED} elements": lambda x, **_: known_at_least(x.size, _SHORTEST_COUNTED)},
    ),
)


def _groups_by_order(x: Array, capacity: int) -> Groups:
    keys = sort_keys(x)
    order = sort_order(keys) if x.ndim == 1 else lexical_order(keys.reshape(x.shape[0], -1).T)
    groups = consecutive_groups(jnp.take(x, order, axis=0, mode="clip"), capacity)
    inverse = jnp.zeros_like(order).at[order].set(groups.inverse, unique_indices=True)
    return groups._replace(inverse=inverse)


def _groups_by_sort(x: Array, capacity: int) -> Groups:
    groups = consecutive_groups(sort_integers(x), capacity)
    return groups._replace(inverse=groups.inverse[:0])


def _groups_by_counting(x: Array, capacity: int, need_inverse: bool, bins: int) -> Groups:
    """For integers that lie less than ``bins`` apart."""
    integers = x.astype(jnp.uint8) if x.dtype == jnp.bool_ else x
    lowest = integers.min()
    offsets = (integers - lowest).astype(f"uint{8 * x.dtype.itemsize}").astype(jnp.int32)
    tallies = jnp.zeros(bins, position_dtype(len(x)))
    tallies = tallies.at[offsets].add(1, mode="drop", wrap_negative_indices=False)
    occupied, seen = compact(tallies > 0, capacity)
    seen = seen.astype(tallies.dtype)
    return Groups(
        values=(lowest + occupied.astype(lowest.dtype)).astype(x.dtype),
        inverse=take(seen, offsets) - 1 if need_inverse else seen[:0],
        counts=jnp.take(tallies, occupied, fill_value=0),
        length=seen[-1],
    )
