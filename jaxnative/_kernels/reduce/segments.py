"""Reductions over runs of rows. Segment ``i`` is ``data[offsets[i]:offsets[i + 1]]``.

``data`` has two dimensions, and ``offsets`` is sorted and lies within it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.export import is_symbolic_dim

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.reduce.extremes import extreme
from jaxnative._kernels.reduce.products import repaired
from jaxnative._kernels.reduce.running import running_count
from jaxnative._xla.cutting import CUTTABLE, can_slice
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.loops import read, write

# With a larger window, XLA would not compile the loop whole.
_WINDOW_BYTES = 32
_BLOCK_BITS = 4
_BLOCK = 1 << _BLOCK_BITS
_RUN_BITS = 12
SHORT = 8
"""Segments of fewer rows than this, on average, are quickest to scatter."""


class _Monoid(NamedTuple):
    identity: float
    combine: Callable[[Array, Array], Array]
    scatter: Callable[..., Array]


_SUM = _Monoid(0, jnp.add, jax.ops.segment_sum)
_MONOIDS = {
    "sum": _SUM,
    "mean": _SUM,
    "prod": _Monoid(1, jnp.multiply, jax.ops.segment_prod),
    "max": _Monoid(-math.inf, jnp.maximum, jax.ops.segment_max),
    "min": _Monoid(math.inf, jnp.minimum, jax.ops.segment_min),
}


def identity(reduce: str) -> float:
    """The initial value that changes nothing."""
    return _MONOIDS[reduce].identity


def buckets_of(offsets: Array, rows: int) -> Array:
    """For each row, 1 more than its segment. The first and last buckets hold the rows of none."""
    starts = jnp.zeros(rows, offsets.dtype).at[offsets].add(1, mode="drop")
    return running_count(starts, offsets.size, offsets.dtype)


def _stages(offsets: Array, rows: int) -> list[tuple[Array, int]]:
    """Takes rows to their buckets. A stage has each item's destination, and how many there are.

    A scatter adds one row at a time, so that errors pile up and float32 stops growing at 2**24.
    Many rows therefore go first to pieces, which end with a bucket or with a run of rows.
    """
    buckets, count = buckets_of(offsets, rows), offsets.size + 1
    if not is_symbolic_dim(rows) and rows <= 1 << _RUN_BITS:
        return [(buckets, count)]
    pieces = count + rows // (1 << _RUN_BITS)
    firsts = lax.iota(offsets.dtype, offsets.size) + 1 + (offsets >> _RUN_BITS)
    runs = lax.iota(offsets.dtype, rows) >> _RUN_BITS
    return [(buckets + runs, pieces), (buckets_of(firsts, pieces), count)]


def suits_one_scatter(offsets: Array) -> Array:
    """Whether no segment is so long that adding its rows one at a time would drift."""
    return jnp.all(jnp.diff(offsets) <= 1 << _RUN_BITS)


def _scattered(monoid: _Monoid, data: Array, offsets: Array) -> Array:
    for destinations, count in _stages(offsets, data.shape[0]):
        data = monoid.scatter(data, destinations, count, indices_are_sorted=True)
    return data[1:-1]


def _looped(monoid: _Monoid, data: Array, offsets: Array) -> Array:
    """Reads each segment once, through a window of as many rows as fill a vector register."""
    rows, width = data.shape
    height = 1 << (_WINDOW_BYTES // (width * data.dtype.itemsize)).bit_length() - 1
    offsets = offsets.astype(jnp.int32)
    neutral = jnp.full((height, width), monoid.identity, data.dtype)

    def in_steps(part: Callable[..., Array], step: int, start: Array, stop: Array) -> Array:
        def turn(state: tuple[Array, Array]) -> tuple[Array, Array]:
            at, total = state
            return at + step, monoid.combine(total, part(at, jnp.minimum(at + step, stop)))

        return lax.while_loop(lambda state: state[0] < stop, turn, (start, neutral))[1]

    def window(start: Array, stop: Array) -> Array:
        first = jnp.minimum(start, rows - height)
        values = lax.dynamic_slice_in_dim(data, first, height, allow_negative_indices=False)
        row = first + lax.broadcasted_iota(first.dtype, values.shape, 0)
        return jnp.where((row >= start) & (row < stop), values, neutral)

    def segment(i: Array, results: Array) -> Array:
        run = functools.partial(in_steps, window, height)  # So that errors do not pile up.
        total = in_steps(run, 1 << _RUN_BITS, read(offsets, i), read(offsets, i + 1))
        while len(total) > 1:
            total = monoid.combine(*jnp.split(total, 2))
        written: Array = write(results, total, i)
        return written

    count = len(offsets) - 1
    results: Array = lax.fori_loop(0, count, segment, jnp.zeros_like(data, shape=(count, width)))
    return results


def _looped_unless_short(monoid: _Monoid, data: Array, offsets: Array) -> Array:
    """The end of each segment is a mispredicted branch, which a scatter does not have."""

    def in_one_stage(data: Array, offsets: Array) -> Array:
        buckets = buckets_of(offsets, len(data))
        return monoid.scatter(data, buckets, len(offsets) + 1, indices_are_sorted=True)[1:-1]

    looped = functools.partial(_looped, monoid)
    if len(data) >= SHORT * len(offsets):
        return looped(data, offsets)
    results: Array = lax.cond(suits_one_scatter(offsets), in_one_stage, looped, data, offsets)
    return results


def _suits_a_loop(data: Array, offsets: Array) -> bool:
    """A scatter takes one row at a time, which is slow only if rows are narrow."""
    if not (can_slice(data) and can_slice(offsets)):
        return False
    rows, width = data.shape[-2:]
    is_narrow = width * data.dtype.itemsize <= _WINDOW_BYTES
    return is_narrow and rows >= _WINDOW_BYTES and 0 < data.size < 2**30


def _in_a_loop(data: Array, offsets: Array, monoid: _Monoid) -> Array:
    scattered = functools.partial(_scattered, monoid)
    looped = custom_vmap(functools.partial(_looped_unless_short, monoid))

    @looped.def_vmap
    def end_to_end(size: int, batched: Sequence[bool], *operands: Array) -> tuple[Array, bool]:
        """Joins the batch into one array, with a spare segment for what lies between members."""
        pairs = zip(operands, batched, strict=True)
        data, offsets = (x if is_batched else lax.broadcast(x, [size]) for x, is_batched in pairs)
        if not _suits_a_loop(data, offsets):
            return jax.vmap(scattered)(data, offsets), True
        bounds = offsets.astype(jnp.int32) + data.shape[1] * lax.iota(jnp.int32, size)[:, None]
        results = looped(lax.collapse(data, 0, 2), jnp.append(bounds, bounds[-1, -1]))
        return results.reshape(*offsets.shape, -1)[:, :-1], True

    results: Array = looped(data, offsets)
    return results


_row_by_row = Kernel(
    "segment_reduce",
    lambda data, offsets, monoid: _scattered(monoid, data, offsets),
    cpu=Variant(
        _in_a_loop,
        {f"many narrow rows, and {CUTTABLE}": lambda *arrays, monoid: _suits_a_loop(*arrays)},
    ),
)


def _blockwise(largest: bool, data: Array, offsets: Array) -> Array:
    """Finds extremes in whole blocks of rows, and in each segment's two ragged ends under a mask.

    Row by row, a maximum that keeps NaN costs several times as much as a sum.
    """
    monoid = _MONOIDS["max" if largest else "min"]
    rows, width = data.shape
    if is_symbolic_dim(rows) or is_symbolic_dim(offsets.size) or rows < _BLOCK * offsets.size:
        return _row_by_row(data, offsets, monoid=monoid)

    count = -(-rows // _BLOCK)
    blocks = jnp.pad(data, ((0, count * _BLOCK - rows), (0, 0))).reshape(count, _BLOCK, width)

    def ragged(start: Array, stop: Array) -> Array:
        """Reduces runs that each lie within one block."""
        index, skipped = start >> _BLOCK_BITS, start & (_BLOCK - 1)
        window = blocks.at[index].get(mode="clip", wrap_negative_indices=False)
        row = lax.broadcasted_iota(start.dtype, window.shape, 1) - skipped[:, None, None]
        inside = (row >= 0) & (row < (stop - start)[:, None, None])
        return extreme(jnp.where(inside, window, monoid.identity), (1,), largest)

    start, stop = offsets[:-1], offsets[1:]
    first = -(-start >> _BLOCK_BITS)
    last = jnp.maximum(stop >> _BLOCK_BITS, first)
    head, tail = ragged(start, jnp.minimum(first * _BLOCK, stop)), ragged(last * _BLOCK, stop)
    # Every second run is a block that straddles two segments, or is empty.
    runs = jnp.stack([first, last], axis=1).ravel()
    middle = _blockwise(largest, extreme(blocks, (1,), largest), runs)[::2]
    return monoid.combine(monoid.combine(head, middle), tail)


def _reduce(reduce: str, data: Array, offsets: Array) -> Array:
    if offsets.size == 1:
        return data[:0]
    if reduce in ("max", "min"):
        return _blockwise(reduce == "max", data, offsets)
    return _row_by_row(data, offsets, monoid=_MONOIDS[reduce])


def spread(values: Array, offsets: Array, rows: int) -> Array:
    """Gives each row its segment's value, and 0 to a row outside all segments."""
    values = jnp.pad(values, ((1, 1), (0, 0)))
    for sources, _ in reversed(_stages(offsets, rows)):  # For the sake of the transpose.
        values = values.at[sources].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return values


def _divisor(offsets: Array, dtype: jnp.dtype) -> Array:
    return jnp.maximum(jnp.diff(offsets), 1).astype(dtype)[:, None]


def reduce_segments(reduce: str, data: Array, offsets: Array, initial: Array) -> Array:
    """Reduces each segment, with ``initial`` joined to it."""
    monoid = _MONOIDS[reduce]

    def value(data: Array, offsets: Array, initial: Array) -> Array:
        result = monoid.combine(initial, _reduce(reduce, data, offsets))
        if reduce == "prod":
            return repaired(
                result, lambda x, start: start + _scattered(_SUM, x, offsets), data, initial
            )
        return result / _divisor(offsets, data.dtype) if reduce == "mean" else result

    def rule(tangent: Array, result: Array, data: Array, offsets: Array, initial: Array) -> Array:
        # The transpose of a scatter is a gather.
        return _scattered(_SUM, tangent * slopes(reduce, result, data, offsets, initial), offsets)

    return with_derivatives(value, rule, None, None)(data, offsets, initial)


def slopes(reduce: str, result: Array, data: Array, offsets: Array, initial: Array) -> Array:
    """The derivative of each element's segment by that element, and 0 outside all segments."""

    def per_row(values: Array) -> Array:
        return spread(values, offsets, data.shape[0])

    def total(values: Array) -> Array:
        return per_row(_scattered(_SUM, values.astype(data.dtype), offsets))

    row = jnp.arange(data.shape[0], dtype=offsets.dtype)[:, None]
    inside = (row >= offsets[0]) & (row < offsets[-1])
    if reduce == "sum":
        return inside.astype(data.dtype)
    if reduce == "mean":
        return per_row(1 / _divisor(offsets, data.dtype))
    zero, nan = data == 0, jnp.isnan(data)
    if reduce != "prod":
        tied = inside & ((data == per_row(result)) | nan)
        return jnp.where(tied, 1 / total(tied), 0)
    # A zero or a NaN cannot be divided back out, so it takes the product of the others.
    plain = jnp.where(zero | nan, 1, data)
    others = per_row(reduce_segments(reduce, plain, offsets, initial))
    # A lone other zero stays in as a factor, for the sake of second derivatives.
    zeros = jnp.where(zero, data, 0)
    count = total(zero) - zero.astype(data.dtype)
    # Beside a zero, it does not matter that the other factors overflow.
    others = jnp.where(jnp.isfinite(others) | (count == 0) | (per_row(result) != 0), others, 0)
    others *= jnp.where(count == 0, 1, jnp.where(count == 1, total(zeros) - zeros, 0))
    others = jnp.where(total(nan) > nan.astype(data.dtype), jnp.nan, others)
    return jnp.where(inside, jnp.where(zero | nan, others, per_row(result) / plain), 0)
