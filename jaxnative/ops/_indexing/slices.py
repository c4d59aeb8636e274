"""Ops that write a whole slice for each element of an index."""

from __future__ import annotations

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import wrap_dim
from jaxnative._core.dtypes import check_same_dtype, compute_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._kernels.indexing.accumulation import accumulate
from jaxnative._kernels.indexing.places import Places, slices_at
from jaxnative.ops._indexing.bounds import check_index, checked_write
from jaxnative.ops._indexing.masks import masked_fill
from jaxnative.ops._indexing.reading import index_vector
from jaxnative.ops._indexing.scatter import reduction_named


def _slices(input: Array, dim: int, index: Array, source: Array) -> tuple[Places, Array]:
    """Where the slices of ``source`` go, and whether all are in range. 0 dimensions count as 1."""
    axis, index = wrap_dim(dim, input.ndim), index_vector(index)
    check_same_dtype(input=input, source=source)
    shape = input.shape or (1,)
    expected = (*shape[:axis], index.size, *shape[axis + 1 :])
    if (source.shape or (1,)) != expected:
        raise ValueError(f"source must have shape {expected}, got {source.shape}")
    if source.size == 0:
        return slices_at(shape, {axis: index}), jnp.asarray(True)
    positions, valid = check_index("index", index, shape[axis])
    return slices_at(shape, {axis: positions}), valid


@op(aten=["_index_copy"])
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Array:
    """Replaces slice ``index[i]`` of ``input`` along ``dim`` with slice ``i`` of ``source``.

    >>> ops.index_copy(jnp.zeros(3), 0, jnp.array([2, 0]), jnp.array([7.0, 8.0]))
    Array([8., 0., 7.], dtype=float32)
    """
    places, valid = _slices(input, dim, index, source)
    return checked_write(valid, places.write, *jnp.atleast_1d(input, source)).reshape(input.shape)


@op
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Array:
    """Adds ``alpha`` times slice ``i`` of ``source`` to slice ``index[i]`` along ``dim``.

    >>> ops.index_add(jnp.ones(3), 0, jnp.array([2, 2]), jnp.array([10.0, 20.0]), alpha=-1)
    Array([  1.,   1., -29.], dtype=float32)
    """
    places, valid = _slices(input, dim, index, source)
    x, values = jnp.atleast_1d(widen(input), widen(source))
    if isinstance(alpha, Array):  # Only the default is not traced.
        values *= scalar_as("alpha", alpha, compute_dtype(input.dtype))
    return checked_write(valid, places.add, x, values).astype(input.dtype).reshape(input.shape)


@op
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Array:
    """Reduces slice ``i`` of ``source`` into slice ``index[i]`` along ``dim``.

    Args:
        reduce: ``"prod"``, ``"mean"``, ``"amax"`` or ``"amin"``, as in ``scatter_reduce``.
        include_self: Whether the slice of ``input`` takes part. Where nothing goes, it stays.

    >>> ops.index_reduce(jnp.ones(2), 0, jnp.array([1, 1]), jnp.array([2.0, 3.0]), "prod")
    Array([1., 6.], dtype=float32)
    """
    reduce = reduction_named(reduce, ("prod", "mean", "amax", "amin"), input)
    places, valid = _slices(input, dim, index, source)
    combine = functools.partial(accumulate, reduce, places, include_self=include_self)
    return checked_write(valid, combine, *jnp.atleast_1d(input, source)).reshape(input.shape)


@op
def index_fill(input: Tensor, dim: int, index: Tensor, value: Scalar) -> Array:
    """Fills the slices at ``index`` along ``dim`` with ``value``. -1 is the last slice.

    >>> ops.index_fill(jnp.zeros((2, 3)), 1, jnp.array([0, -1]), 7)
    Array([[7., 0., 7.],
           [7., 0., 7.]], dtype=float32)
    """
    axis, x = wrap_dim(dim, input.ndim), jnp.atleast_1d(input)
    positions, valid = check_index("index", index_vector(index), x.shape[axis], wrap=True)
    chosen = jnp.zeros(x.shape[axis], bool).at[positions].set(True, mode="drop")
    mask = lax.broadcast_in_dim(chosen, x.shape, (axis,))
    fill = scalar_as("value", value, x.dtype)
    filled = checked_write(valid, lambda x, fill: masked_fill(x, mask, fill), x, fill)
    return filled.reshape(input.shape)
