"""Counts of elements by value, in one dimension."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, canonical, check_kind, compute_dtype, index_dtype, kind_of
from jaxnative._core.marks import mark_gradient_unless, mark_unless
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.reduction import Axes, reduce
from jaxnative._core.sizes import Padded, capacity, concrete, padded, trim_padding
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.reduce.extremes import is_nonzero
from jaxnative._kernels.reduce.histogram import bin_by_proportion, column_bounds
from jaxnative._kernels.reduce.tallies import tally
from jaxnative._xla.cutting import known_at_least
from jaxnative.ops._reductions.histograms import histogramdd

_MOST_BINS = 2**31 - 2


class Histogram1d(NamedTuple):
    hist: Array
    bin_edges: Array


@op
def count_nonzero(input: Tensor, dim: Dims | None = None) -> Array:
    """How many elements over ``dim`` are not 0. NaN counts.

    >>> ops.count_nonzero(jnp.array([[0.0, 2.0], [jnp.nan, 1.0]]), 1)
    Array([1, 2], dtype=int32)
    """

    def kernel(x: Array, axes: Axes) -> Array:
        return jnp.sum(is_nonzero(x), axes, index_dtype())

    return reduce(kernel, input, dim, False)


@op(jit=False)
def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[Scalar] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram1d:
    """The histogram of all elements, and its bins' edges: ``histogramdd`` for one coordinate.

    Args:
        bins: The number of even bins, or a vector of edges.
        range: The two ends of the even bins. By default they are those of the data.
        weight: What each element counts for, in the shape of ``input``.
        density: Divides by the total that was counted, and by each bin's width.

    >>> print(*ops.histogram(jnp.array([0.0, 1.0, 4.0]), 2))
    [2. 1.] [0. 2. 4.]
    """
    if np.ndim(bins) and range is not None:
        raise TypeError(f"range cannot be given with an array of edges, got {range}")
    points, weights = _as_points(input, weight)
    hist, [edges] = histogramdd(points, [bins], range, weights, density)
    return Histogram1d(hist, edges)


@compiled(name="histogram")
def _as_points(input: Tensor, weight: Tensor | None) -> tuple[Array, Array | None]:
    if weight is not None and weight.size != input.size:
        raise ValueError(f"weight must have input's shape {input.shape}, got {weight.shape}")
    return input.reshape(input.size, 1), None if weight is None else weight.ravel()


@op
def histc(input: Tensor, bins: int = 100, min: Scalar = 0, max: Scalar = 0) -> Array:
    """Counts the elements in even bins from ``min`` to ``max``, in the dtype of ``input``.

    If the two are equal, the ends are those of the data. Elements that are outside or NaN are
    dropped.

    >>> ops.histc(jnp.array([1.0, 2.0, 1.0]), bins=4, min=0, max=3)
    Array([0., 2., 1., 0.], dtype=float32)
    """
    check_kind(Kind.REAL, input=input)
    _check_bins("bins", bins, 1)
    is_float = kind_of(input.dtype) == Kind.FLOAT
    dtype = compute_dtype(input.dtype) if is_float else canonical(np.float64)
    x = lax.stop_gradient(input).ravel().astype(dtype)
    low, high = lax.stop_gradient((scalar_as("min", min, dtype), scalar_as("max", max, dtype)))
    if x.size != 0:
        low, high = lax.cond(
            low == high,
            lambda: tuple(end[0] for end in column_bounds(x[:, None])),
            lambda: tuple(jnp.full_like(x, end, shape=()) for end in (low, high)),
        )
    is_valid = jnp.isfinite(low) & jnp.isfinite(high) & (low <= high)
    message = "the range must be finite and not decrease, got [{low}, {high}]"
    require(is_valid, message, low=low, high=high)
    counts = tally(bin_by_proportion(x, low, high, bins), None, bins)
    return mark_unless(is_valid, counts.astype(input.dtype))


@op(jit=False)
def bincount(
    input: Tensor,
    weights: Tensor | None = None,
    minlength: int = 0,
    *,
    size: int | None = None,
    fill_value: Scalar | None = None,
    with_length: bool = False,
) -> Any:
    """How often each of 0, 1, 2 and so on occurs in a vector of integers, up to the largest.

    Args:
        weights: What each element counts for. The result is float32 if they are, else float64.
        minlength: The fewest bins to return.
        size: A fixed number of bins, which ``jit`` and ``vmap`` need. Further ones are dropped.
        fill_value: What pads the counts up to ``size``, if not 0.
        with_length: Return ``(counts, length)``, where ``length`` is the number of bins without
            a ``size``. It exceeds ``size`` if some were dropped.

    >>> ops.bincount(jnp.array([3, 1, 1]))
    Array([0, 2, 0, 1], dtype=int32)
    >>> jax.jit(lambda x: ops.bincount(x, size=5))(jnp.array([3, 1, 1]))
    Array([0, 2, 0, 1, 0], dtype=int32)
    """
    length, is_valid = _bins_needed(input, minlength)
    size = concrete(length) if size is None else size
    counts = _bincount(input, weights, length, is_valid, size, fill_value)
    return trim_padding(counts, length, size, with_length)


@compiled(name="bincount")
def _bins_needed(input: Tensor, minlength: int) -> tuple[Array, Array]:
    """Their number, and whether every element has one."""
    check_kind(Kind.INTEGER, input=input)
    check_shape(("n",), input=input)
    _check_bins("minlength", minlength, 0)
    x = input.astype(index_dtype())
    lowest, highest = jnp.min(x, initial=0), jnp.max(x, initial=-1)
    is_valid = (lowest == 0) & (highest < _MOST_BINS)
    message = f"input must be in [0, {_MOST_BINS}), got {{value}}"
    require(is_valid, message, value=jnp.where(lowest < 0, lowest, highest))
    return jnp.maximum(highest + 1, minlength), is_valid


@compiled(name="bincount")
def _bincount(
    input: Tensor,
    weights: Tensor | None,
    length: Tensor,
    is_valid: Tensor,
    size: int,
    fill_value: Scalar | None,
) -> Padded:
    _check_bins("size", capacity(size, 0), 0)
    if weights is not None:
        check_kind(Kind.ORDERED, weights=weights)
        check_shape(input.shape, weights=weights)
        weights = weights if weights.dtype == jnp.float32 else weights.astype(canonical(np.float64))
        weights = mark_gradient_unless(is_valid, weights)
    counts = tally(jnp.clip(input.astype(index_dtype()), 0, size), weights, size)
    fill = scalar_as("fill_value", 0 if fill_value is None else fill_value, counts.dtype)
    return Padded(mark_unless(is_valid, padded(counts, length, fill).array), 0)


def _check_bins(name: str, count: int, least: int) -> None:
    if count < least or known_at_least(count, _MOST_BINS + 1):
        raise ValueError(f"{name} must be in [{least}, {_MOST_BINS}], got {count}")
