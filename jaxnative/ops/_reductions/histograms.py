"""Histograms of points in several dimensions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import int_list
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, compute_dtype, widen
from jaxnative._core.marks import mark_gradient_unless, mark_unless
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.math.division import divide
from jaxnative._kernels.reduce import histogram
from jaxnative._xla.cutting import known_at_least


class Histogram(NamedTuple):
    hist: Array
    bin_edges: tuple[Array, ...]


@op(jit=False)
def histogramdd(
    input: Tensor,
    bins: Dims | Sequence[Tensor],
    range: Sequence[Scalar] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """The histogram of the points along the last dimension of ``input``, and its bins' edges.

    A bin holds its left edge, and the last one its right edge too. Points that are outside or
    NaN are dropped. Only ``weight`` has a gradient.

    Args:
        bins: The number of even bins, for all coordinates or for each; or each one's edges.
        range: The two ends of each coordinate's even bins, in one flat list. By default they are
            those of the data.
        weight: What each point counts for.
        density: Divides by the total that was counted, and by each bin's volume.

    >>> hist, edges = ops.histogramdd(jnp.array([[0.0, 1.0], [1.0, 1.0], [4.0, 3.0]]), [2, 1])
    >>> hist.tolist(), edges[0].tolist()
    ([[2.0], [1.0]], [0.0, 2.0, 4.0])
    """
    if isinstance(bins, list | tuple) and any(getattr(item, "ndim", 0) for item in bins):
        return _with_edges(input, bins, weight, density)
    return _with_even_bins(input, bins, _widen_empty_ranges(range), weight, density)  # type: ignore[arg-type]


@op(jit=False)
def histogramdd_bin_edges(
    input: Tensor,
    bins: Dims,
    *,
    range: Sequence[Scalar] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> tuple[Array, ...]:
    """The edges of ``histogramdd``'s even bins. ``weight`` and ``density`` have no effect.

    >>> print(*ops.histogramdd_bin_edges(jnp.array([[0.0], [4.0]]), [2]))
    [0. 2. 4.]
    """
    return _even_edges(input, bins, _widen_empty_ranges(range))


@op(jit=False)
def histogramdd_from_bin_cts(
    input: Tensor,
    bins: Dims,
    *,
    range: Sequence[Scalar] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Array:
    """The histogram of ``histogramdd`` for numbers of even bins.

    >>> ops.histogramdd_from_bin_cts(jnp.array([[0.0], [1.0], [4.0]]), [2])
    Array([2., 1.], dtype=float32)
    """
    return _with_even_bins(input, bins, _widen_empty_ranges(range), weight, density).hist


@op
def histogramdd_from_bin_tensors(
    input: Tensor, bins: Sequence[Tensor], *, weight: Tensor | None = None, density: bool = False
) -> Array:
    """The histogram of ``histogramdd`` for an array of edges for each coordinate.

    >>> ops.histogramdd_from_bin_tensors(jnp.array([[0.5], [3.0]]), [jnp.array([0.0, 1.0, 2.0])])
    Array([1., 0.], dtype=float32)
    """
    return _with_edges(input, bins, weight, density).hist


def _widen_empty_ranges(range: Sequence[Scalar] | None) -> Sequence[Scalar] | None:
    """Moves equal ends apart by 0.5 each, in Python doubles, to round as PyTorch does."""
    if not isinstance(range, list | tuple) or len(range) % 2:
        return range
    ends = []
    for low, high in zip(range[::2], range[1::2], strict=True):
        equal = isinstance(low, float) and isinstance(high, float) and low == high
        ends += [low - 0.5, high + 0.5] if equal else [low, high]
    return ends


@compiled(name="histogramdd")
def _even_edges(input: Tensor, bins: Dims, range: Sequence[Scalar] | None) -> tuple[Array, ...]:
    points = _points(input)
    counts = _bin_counts(bins, points.shape[1])
    low, high = _data_bounds(points) if range is None else _given_bounds(range, points)
    finite, ordered = jnp.isfinite(high - low), low <= high
    source = "the range of input" if range is None else "range"
    for holds, rule in ((finite, "be finite"), (ordered, "not decrease")):
        require(holds, f"{source} must {rule}, got [{{low}}, {{high}}]", low=low, high=high)
    margin = jnp.where(finite & ordered, jnp.where(low == high, 0.5, 0), jnp.nan).astype(low.dtype)
    ends = zip(low - margin, high + margin, counts, strict=True)
    return tuple(histogram.even_edges(*axis).astype(input.dtype) for axis in ends)


@compiled(name="histogramdd")
def _with_even_bins(
    input: Tensor, bins: Dims, range: Sequence[Scalar] | None, weight: Tensor | None, density: bool
) -> Histogram:
    edges = _even_edges(input, bins, range)
    # Rounded to half precision, the edges are no longer evenly spaced.
    even = input.dtype == compute_dtype(input.dtype)
    locate = histogram.bin_by_arithmetic if even else histogram.bin_by_search
    valid = ~jnp.any(jnp.isnan(jnp.array([axis[0] for axis in edges])))
    weight = None if weight is None else mark_gradient_unless(valid, weight)
    result = _histogram(input, edges, locate, weight, density)
    return result._replace(hist=mark_unless(valid, result.hist))


@compiled(name="histogramdd")
def _with_edges(
    input: Tensor, bins: Sequence[Tensor], weight: Tensor | None, density: bool
) -> Histogram:
    coordinates = _points(input).shape[1]
    if not isinstance(bins, list | tuple):
        raise TypeError(f"bins must be a list of arrays of edges, got {bins}")
    if len(bins) != coordinates:
        raise ValueError(f"bins must have {coordinates} arrays of edges, got {len(bins)}")
    for axis, edges in enumerate(bins):
        if jnp.ndim(edges) != 1 or edges.size in (0, 1):
            raise ValueError(
                f"bins[{axis}] must be a vector of 2 or more edges, got shape {jnp.shape(edges)}"
            )
        check_same_dtype(input=input, **{f"bins[{axis}]": edges})
    return _histogram(input, lax.stop_gradient(bins), histogram.bin_by_search, weight, density)


def _histogram(
    input: Array,
    edges: Sequence[Array],
    locate: Callable[[Array, Array], Array],
    weight: Array | None,
    density: bool,
) -> Histogram:
    shape = tuple(axis.size - 1 for axis in edges)
    if known_at_least(math.prod(shape), np.iinfo(np.int32).max):
        raise ValueError(f"bins must make fewer than 2**31 - 1 cells, got {shape}")
    points, axes = _points(input), [widen(axis) for axis in edges]
    weights = None if weight is None else _weights(weight, input)
    positions = [locate(values, axis) for values, axis in zip(points.T, axes, strict=True)]
    hist = histogram.bin_totals(points, axes, positions, weights)
    if density:
        hist = divide(hist, jnp.broadcast_to(jnp.sum(hist), shape))
        for widths in jnp.ix_(*map(jnp.diff, axes)):
            hist = divide(hist, jnp.broadcast_to(widths, shape))
    # In no dimensions PyTorch counts nothing.
    return Histogram((hist if shape else jnp.zeros(())).astype(input.dtype), tuple(edges))


def _points(input: Array) -> Array:
    """``input`` with a row for each point."""
    check_kind(Kind.FLOAT, input=input)
    if input.ndim < 2:
        raise ValueError(f"input must have 2 or more dimensions, got shape {input.shape}")
    return widen(lax.collapse(lax.stop_gradient(input), 0, input.ndim - 1))


def _weights(weight: Array, input: Array) -> Array:
    check_same_dtype(input=input, weight=weight)
    if (weight.shape or (1,)) != input.shape[:-1]:
        raise ValueError(f"weight must have shape {input.shape[:-1]}, got {weight.shape}")
    return widen(weight).ravel()


def _bin_counts(bins: Dims, coordinates: int) -> tuple[int, ...]:
    counts = (bins,) * coordinates if type(bins) is int else int_list(bins, "bins")
    if len(counts) != coordinates or any(count <= 0 for count in counts):
        raise ValueError(f"bins must be {coordinates} positive counts, got {bins}")
    return counts


def _data_bounds(points: Array) -> tuple[Array, Array]:
    if points.shape[0] == 0:
        return jnp.zeros(points.shape[1], points.dtype), jnp.ones(points.shape[1], points.dtype)
    return histogram.column_bounds(points)


def _given_bounds(range: Sequence[Scalar], points: Array) -> tuple[Array, Array]:
    for end in jax.tree.leaves(range):
        check_kind(Kind.ORDERED, range=end)
    ends = lax.stop_gradient(jnp.asarray(range, points.dtype))
    if ends.shape != (2 * points.shape[1],):
        raise ValueError(
            f"range must be a flat list of {2 * points.shape[1]} numbers, got shape {ends.shape}"
        )
    return ends[::2], ends[1::2]
