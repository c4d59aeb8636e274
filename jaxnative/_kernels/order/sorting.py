"""Stable sorting, on integer keys that stand for values of any ordered dtype.

Keys settle once what float comparisons get wrong: NaN, the two zeros, and subnormals.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim

from jaxnative._core.dtypes import DType, Kind, kind_of
from jaxnative._kernels.math.float_bits import to_bits
from jaxnative._kernels.order import radix_sort
from jaxnative._kernels.order.sorting_network import sort_columns
from jaxnative._xla.batching import on_rows
from jaxnative._xla.cutting import can_slice, known_at_least
from jaxnative._xla.dispatch import Kernel, Variant

# Fewer elements are sorted too soon to repay the compilation of a loop.
_FEWEST_FOR_A_LOOP = 1 << 15
_FEWEST_LANES = 32
# The radix sort and the network make many passes, so they take a cache's worth of rows at a time.
_ELEMENTS_PER_BLOCK = 1 << 20
# A network's time for each element grows as log(length)**2, and here it reaches a radix sort's.
_SHORTEST_RADIX_ROW = 8192
_COLUMNS_IN_A_ROUND = 64


def sort_keys(x: Array) -> Array:
    """Signed integers of the same width that order as ``x`` does. NaN is greatest, and -0 is 0."""
    if x.dtype == jnp.bool_:
        return x.astype(jnp.int8)
    bits = to_bits(x)
    limits = jnp.iinfo(bits.dtype)
    if kind_of(x.dtype) == Kind.INTEGER:
        return bits if x.dtype == bits.dtype else bits ^ np.array(limits.min, bits.dtype)
    magnitude = bits & np.array(limits.max, bits.dtype)
    keys = jnp.where(bits < 0, -magnitude, magnitude)
    return jnp.where(jnp.isnan(x), np.array(limits.max, bits.dtype), keys)


def position_dtype(length: int) -> DType:
    """The narrowest dtype for positions from 0 to ``length``. A symbolic length has 32 bits."""
    return np.dtype(np.int64 if known_at_least(length, 2**31) else np.int32)


def bit_length(size: int) -> int:
    """How many bits ``size`` has, or may have if it is symbolic."""
    return 31 if is_symbolic_dim(size) else size.bit_length()


def positions_like(x: Array) -> Array:
    """Each element's position along the last axis."""
    dtype = position_dtype(x.shape[-1])
    # The zeros carry the sharding of x.
    return jnp.zeros_like(x, dtype) + lax.broadcasted_iota(dtype, x.shape, x.ndim - 1)


def take(x: Array, positions: Array, axis: int = -1) -> Array:
    """``take_along_axis`` for positions that are known to be in range."""
    return jnp.take_along_axis(
        x, positions, axis, mode="promise_in_bounds", wrap_negative_indices=False
    )


def sort_order(keys: Array) -> Array:
    """The positions that sort ``keys`` along the last axis. Equal keys keep their order."""
    if keys.size == 0 or keys.shape[-1] == 1:
        return positions_like(keys)
    return _argsort(keys)


def _paired_order(keys: Array) -> Array:
    return lax.sort((keys, positions_like(keys)), num_keys=1, is_stable=True)[1]


def sort_integers(x: Array) -> Array:
    """Sorts integers or bools along the last axis."""
    return _sort(x)


@on_rows
def _order_on_cpu(keys: Array) -> Array:
    length = keys.shape[-1]
    if _suits_a_loop(keys) and keys.size >= 2 * max(_ELEMENTS_PER_BLOCK, length):
        rows = max(_ELEMENTS_PER_BLOCK // length, 1)
        blocks: Array = lax.map(_order_on_cpu, keys.reshape(-1, length), batch_size=rows)
        return blocks.reshape(keys.shape)
    if keys.dtype.itemsize == 8:
        by_low_half = _order_on_cpu(sort_keys(keys.astype(jnp.uint32)))
        high_half = (keys >> 32).astype(jnp.int32)
        return take(by_low_half, _order_on_cpu(take(high_half, by_low_half)))
    if _suits_radix(keys):
        return radix_sort.sort_rows(positions_like(keys), functools.partial(take, keys))
    # XLA's CPU sort is quick only on one integer operand, so a key and its position share one.
    shift = bit_length(length - 1)
    dtype = np.int32 if 8 * keys.dtype.itemsize + shift <= 32 else np.int64
    with jax.enable_x64(True):
        packed = (keys.astype(dtype) << dtype(shift)) | positions_like(keys).astype(dtype)
        return _sort_by_comparing(packed).astype(jnp.int32) & np.int32((1 << shift) - 1)


@on_rows
def _sort_on_cpu(x: Array) -> Array:
    return radix_sort.sort_rows(x, sort_keys) if _suits_radix(x) else _sort_by_comparing(x)


_argsort = Kernel(
    "argsort",
    _paired_order,
    cpu=Variant(
        _order_on_cpu, {"rows under 2**31": lambda keys: not known_at_least(keys.shape[-1], 2**31)}
    ),
)
_sort: Kernel[Array] = Kernel(
    "sort_integers", functools.partial(lax.sort, is_stable=False), cpu=Variant(_sort_on_cpu)
)


def _sort_by_comparing(x: Array) -> Array:
    rows = math.prod(x.shape[:-1])
    if _suits_a_loop(x) and rows >= _FEWEST_LANES:
        return sort_columns(x.reshape(rows, -1).T).T.reshape(x.shape)
    return lax.sort(x, is_stable=False)


def _suits_a_loop(x: Array) -> bool:
    return can_slice(x) and _FEWEST_FOR_A_LOOP <= x.size < 2**31


def _suits_radix(x: Array) -> bool:
    return _suits_a_loop(x) and x.shape[-1] >= _SHORTEST_RADIX_ROW


def lexical_order(columns: Array) -> Array:
    """The positions that sort rows by their first key, then their second, and so on.

    ``columns`` holds keys, and has shape ``(columns, rows)``.
    """
    # Each round replaces a group of columns with one of ranks, so wide rows take few sorts.
    while known_at_least(columns.shape[0], _COLUMNS_IN_A_ROUND + 1):
        padded = jnp.pad(columns, ((0, -len(columns) % _COLUMNS_IN_A_ROUND), (0, 0)))
        groups = padded.reshape(-1, _COLUMNS_IN_A_ROUND, columns.shape[1])
        columns = jax.vmap(_lexical_ranks)(groups)

    def refine(order: Array, column: Array) -> tuple[Array, None]:
        return take(order, sort_order(take(column, order))), None

    return lax.scan(refine, positions_like(columns[0]), columns, reverse=True)[0]


def _lexical_ranks(columns: Array) -> Array:
    order = lexical_order(columns)
    ordered = columns[:, order]
    differs = jnp.any(ordered[:, 1:] != ordered[:, :-1], axis=0)
    return jnp.zeros_like(order).at[order[1:]].set(jnp.cumsum(differs, dtype=order.dtype))
