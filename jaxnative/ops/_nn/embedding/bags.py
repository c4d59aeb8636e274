"""Sums, means and maxima over bags of a table's rows."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, index_dtype, widen
from jaxnative._core.op import alias, op
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import require_or_mark
from jaxnative._kernels.indexing.places import elements_at, slices_at
from jaxnative._kernels.reduce.segments import buckets_of
from jaxnative.ops._nn.embedding.lookup import look_up, padding_row

MODES = ("sum", "mean", "max")
"""In the order of ATen's numbers for them."""


def _rows(
    weight: Array,
    indices: Array,
    scale_grad_by_freq: bool,
    mode: int,
    per_sample_weights: Array | None,
    padding_idx: int,
) -> tuple[Array, Array]:
    """The weighted rows in the compute dtype, and with a last size of 1 whether each counts."""
    check_kind(Kind.FLOAT, weight=weight)
    if mode not in range(len(MODES)):
        raise ValueError(f"mode must be 0 for the sum, 1 for the mean or 2 for the max, got {mode}")
    rows = widen(look_up(weight, indices, -1, scale_grad_by_freq))
    if per_sample_weights is not None:
        if MODES[mode] != "sum":
            raise ValueError(f"per_sample_weights needs the mode 'sum', got {MODES[mode]!r}")
        check_same_dtype(weight=weight, per_sample_weights=per_sample_weights)
        check_shape(indices.shape, per_sample_weights=per_sample_weights)
        rows = rows * widen(per_sample_weights)[..., None]
    counted = (indices.astype(index_dtype()) != padding_idx) | (padding_idx < 0)
    return rows, counted[..., None]


@compiled
def equal_bags(
    weight: Tensor,
    indices: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    per_sample_weights: Tensor | None,
    padding_idx: int,
) -> Array:
    """Reduces a bag for each row of ``indices``, which needs no scatter."""
    check_shape(("bags", "size"), indices=indices)
    if indices.shape[1] == 0:
        raise ValueError(f"the bags of a matrix must not be empty, got shape {indices.shape}")
    rows, counted = _rows(
        weight, indices, scale_grad_by_freq, mode, per_sample_weights, padding_idx
    )
    if MODES[mode] == "max":
        rows = jnp.where(counted, rows, -jnp.inf)
        largest = elements_at(rows.shape, 1, jnp.argmax(rows, 1, keepdims=True)).read(rows)[:, 0]
        return jnp.where(jnp.any(counted, 1), largest, 0).astype(weight.dtype)
    total = jnp.sum(jnp.where(counted, rows, 0), 1)
    if MODES[mode] == "mean":
        total = total / jnp.maximum(jnp.sum(counted, 1), 1).astype(total.dtype)
    return total.astype(weight.dtype)


def _bounds(offsets: Array, length: int, include_last_offset: bool) -> Array:
    """Where each bag starts and the last one ends."""
    check_kind(Kind.INTEGER, offsets=offsets)
    check_shape(("bags",), offsets=offsets)
    if include_last_offset and offsets.shape[0] == 0:
        raise ValueError("offsets must not be empty if include_last_offset is True")
    ends = jnp.append(offsets.astype(index_dtype()), jnp.asarray(length, index_dtype()))
    rising = (ends[:-1] <= ends[1:]) & ((ends[:-1] == 0) | (jnp.arange(offsets.shape[0]) > 0))
    message = f"offsets must rise from 0 to at most {length}, got {{offset}} before {{next}}"
    require_or_mark(rising, message, offset=ends[:-1], next=ends[1:])
    return ends[:-1] if include_last_offset else ends


def _first_largest(rows: Array, bag: Array, bags: int) -> Array:
    """For each bag and column, the first row with the maximum or a NaN. Past the end if none."""
    length, width = rows.shape
    places = slices_at((bags, width), {0: bag})
    peaks = places.update(lax.scatter_max, jnp.full((bags, width), -jnp.inf, rows.dtype), rows)
    is_peak = (rows == places.read(peaks)) | jnp.isnan(rows)
    position = jnp.where(is_peak, jnp.arange(length, dtype=bag.dtype)[:, None], length)
    return places.update(lax.scatter_min, jnp.full((bags, width), length, bag.dtype), position)


@op
def _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> tuple[Array, Array, Array, Array]:
    """``embedding_bag``, for which a negative ``padding_idx`` means none.

    >>> ops._embedding_bag(jnp.eye(2), jnp.array([0, 1, 1]), jnp.array([0, 1]))[1:3]
    (Array([0, 1, 1], dtype=int32), Array([1, 2], dtype=int32))
    """
    check_shape(("length",), indices=indices)
    rows, counted = _rows(
        weight, indices, scale_grad_by_freq, mode, per_sample_weights, padding_idx
    )
    bounds = _bounds(offsets, indices.shape[0], include_last_offset)
    bags = bounds.shape[0] - 1
    owner = buckets_of(bounds, indices.shape[0]) - 1
    bag = jnp.where(counted[:, 0], owner, bags)
    sizes = jnp.zeros(bags, bag.dtype)
    max_indices = sizes = slices_at(sizes.shape, {0: bag}).counts(sizes)
    if MODES[mode] == "max":
        first = _first_largest(lax.stop_gradient(rows), bag, bags)
        result = elements_at(rows.shape, 0, first).read(rows, 0)
        max_indices = slices_at(indices.shape, {0: first}).read(indices, 0)
    else:
        result = jnp.zeros((bags, rows.shape[1]), rows.dtype)
        result = slices_at(result.shape, {0: bag}).add(result, rows)
    if MODES[mode] == "mean":
        result = result / jnp.maximum(sizes, 1)[:, None].astype(result.dtype)
    dtype = jnp.promote_types(indices.dtype, offsets.dtype)
    output = result.astype(weight.dtype)
    return output, owner.astype(dtype), sizes.astype(dtype), max_indices.astype(dtype)


embedding_bag_forward_only = alias(_embedding_bag, "embedding_bag_forward_only")


@op
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Array, Array, Array, Array]:
    """``nn.functional.embedding_bag`` with the table first, and three more results.

    They are the bag of each index, the size of each bag, and the row that gave each maximum, which
    in the other modes is the sizes again.

    Args:
        mode: 0 for the sum, 1 for the mean, 2 for the maximum.

    >>> ops.embedding_bag(jnp.eye(2), jnp.array([0, 1, 1]), jnp.array([0, 1]))[0]
    Array([[1., 0.],
           [0., 2.]], dtype=float32)
    """
    options = (scale_grad_by_freq, mode, sparse, per_sample_weights, include_last_offset)
    return _embedding_bag(weight, indices, offsets, *options, padding_row(weight, padding_idx))
