"""Bin edges, the bin of each value, and the totals of the bins."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._kernels.math.division import divide
from jaxnative._kernels.math.float_bits import leading_bits
from jaxnative._kernels.order.sorting import bit_length
from jaxnative._kernels.reduce.tallies import tally

Pair = tuple[Array, Array]


def column_bounds(points: Array) -> Pair:
    """The least and the greatest value in each column, or NaN if it has one."""

    def combine(a: Pair, b: Pair) -> Pair:
        return lax.min(a[0], b[0]), lax.max(a[1], b[1])

    # One pass. On CPU, separate reductions are ten times slower and lose NaN.
    infinity = jnp.array(jnp.inf, points.dtype)
    bounds: Pair = lax.reduce((points, points), (infinity, -infinity), combine, (0,))
    return bounds


def even_edges(low: Array, high: Array, bins: int) -> Array:
    """``torch.linspace(low, high, bins + 1)`` to the bit, since a value on an edge needs that."""
    step = divide(high - low, jnp.array(bins, low.dtype))
    rank = jnp.arange(bins + 1)
    from_low = rank < (bins + 1) // 2
    steps = jnp.where(from_low, rank, rank - bins).astype(low.dtype)
    return _multiply_add(step, steps, jnp.where(from_low, low, high))


def _multiply_add(a: Array, b: Array, total: Array) -> Array:
    """``a * b + total`` rounded once. XLA fuses the two only where it sees fit."""
    error = jnp.zeros_like(total)
    for term in [x * y for x in _halves(a) for y in _halves(b)]:
        rounded = total + term
        kept = rounded - total
        error += (total - (rounded - kept)) + (term - kept)
        total = rounded
    return total + error


def _halves(x: Array) -> Pair:
    head = leading_bits(x, (jnp.finfo(x.dtype).nmant + 1) // 2)
    return head, x - head


def _edge(edges: Array, index: Array) -> Array:
    return edges.at[index].get(mode="clip", wrap_negative_indices=False)


def bin_by_arithmetic(values: Array, edges: Array) -> Array:
    """The last of the evenly spaced ``edges`` that is at most each value."""
    bins = edges.size - 1
    scaled = divide(values - edges[0], edges[-1] - edges[0]) * bins
    # Rounding can put a value that is next to an edge on the wrong side of it.
    guess = jnp.where(scaled > 0, jnp.minimum(scaled, bins), 0).astype(jnp.int32)
    beside = jnp.where(values < _edge(edges, guess), guess - 1, guess)
    return jnp.where(values >= _edge(edges, guess + 1), guess + 1, beside)


def bin_by_proportion(values: Array, low: Array, high: Array, bins: int) -> Array:
    """Each value's bin by ``histc``'s formula, whatever the edges round to, or else ``bins``."""
    # The scale keeps the product finite, and changes no rounding.
    scale = jnp.where(high - low > jnp.finfo(values.dtype).max / 2**32, 2.0**-33, 1).astype(
        low.dtype
    )
    place = divide((values * scale - low * scale) * bins, high * scale - low * scale)
    own = jnp.where(low == high, bins // 2, jnp.clip(place.astype(jnp.int32), 0, bins - 1))
    return jnp.where((values >= low) & (values <= high), own, bins)


def bin_by_search(values: Array, edges: Array) -> Array:
    """The last of ``edges`` that is at most each value.

    It probes where PyTorch does, and so agrees with it on edges that are out of order too.
    """
    first = jnp.zeros(values.shape, jnp.int32)
    stop = first + edges.size
    for _ in range(bit_length(edges.size)):
        middle = first + ((stop - first) >> 1)
        below = (values < _edge(edges, middle)) | (first == stop)
        first, stop = jnp.where(below, first, middle + 1), jnp.where(below, middle, stop)
    return first - 1


def bin_totals(
    points: Array, edges: Sequence[Array], positions: Sequence[Array], weights: Array | None
) -> Array:
    """Adds up the weights, or counts the points, from each point's position along each axis."""
    shape = tuple(axis.size - 1 for axis in edges)
    size = math.prod(shape)
    cell, inside = jnp.zeros(points.shape[0], jnp.int32), jnp.ones(points.shape[0], bool)
    for values, axis, position, bins in zip(points.T, edges, positions, shape, strict=True):
        inside &= (values >= axis[0]) & (values <= axis[-1])
        cell = cell * bins + jnp.clip(position, 0, bins - 1)  # The last bin has its right edge.
    return tally(jnp.where(inside, cell, size), weights, size).reshape(shape).astype(points.dtype)
