"""Ops that read at given indices."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dims import wrap_dim
from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.marks import missing
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._kernels.indexing.places import Places, checked_gather, elements_at
from jaxnative.ops._indexing.bounds import check_index, exceeds, read_slices


def index_vector(index: Array) -> Array:
    """The ``index`` of an op on whole slices, with one dimension."""
    check_kind(Kind.INTEGER, index=index)
    if index.ndim > 1:
        raise IndexError(f"index must have at most 1 dimension, got shape {index.shape}")
    return jnp.atleast_1d(index)


def check_covers(name: str, array: Array, index: Array, free_axis: int | None = None) -> None:
    """Refuses an array that has no element for some of ``index``. 0 dimensions count as 1."""
    sizes, wanted = array.shape or (1,), index.shape or (1,)
    if len(sizes) != len(wanted):
        raise ValueError(
            f"index must have as many dimensions as {name} {array.shape}, got shape {index.shape}"
        )
    for axis, size in enumerate(sizes):
        if axis != free_axis and exceeds(wanted[axis], size):
            raise ValueError(
                f"index must be no longer than {name} {array.shape} in dimension {axis}, "
                f"got shape {index.shape}"
            )


def elements_along(input: Array, axis: int, index: Array) -> tuple[Places, Array]:
    """The places of ``gather`` and ``scatter``, and whether all are in range."""
    check_covers("input", input, index, axis)
    shape = input.shape or (1,)
    positions, valid = check_index("index", jnp.atleast_1d(index), shape[axis])
    return elements_at(shape, axis, positions), valid


@op
def index_select(input: Tensor, dim: int, index: Tensor) -> Array:
    """The slices of ``input`` along ``dim`` at the vector ``index``, which is not negative.

    >>> ops.index_select(jnp.array([[1, 2, 3], [4, 5, 6]]), 1, jnp.array([2, 0]))
    Array([[3, 1],
           [6, 4]], dtype=int32)
    """
    axis, index = wrap_dim(dim, input.ndim), index_vector(index)
    if input.ndim:
        return read_slices("index", input, axis, index)
    if index.size != 1:
        raise ValueError(f"index must have one element for a 0-dim input, got {index.size}")
    return read_slices("index", input[None], 0, index[0])


@op
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Array:
    """An element of ``input`` for each of ``index``, which gives its position along ``dim``.

    For ``dim=1``, ``result[i, j]`` is ``input[i, index[i, j]]``. ``index`` is not negative and
    does not broadcast, but may be shorter than ``input``. ``sparse_grad`` has no effect.

    >>> ops.gather(jnp.array([[1, 2], [3, 4]]), 1, jnp.array([[1], [0]]))
    Array([[2],
           [3]], dtype=int32)
    """
    axis = wrap_dim(dim, input.ndim)
    if index.size == 0:
        return jnp.zeros(index.shape, input.dtype)
    places, valid = elements_along(input, axis, index)
    return places.read_checked(jnp.atleast_1d(input), valid).reshape(index.shape)


@op
def take(input: Tensor, index: Tensor) -> Array:
    """The elements of the flattened ``input`` at ``index``, in which -1 is the last.

    >>> ops.take(jnp.array([[1, 2], [3, 4]]), jnp.array([2, -1]))
    Array([3, 4], dtype=int32)
    """
    return read_slices("index", input.ravel(), 0, index, wrap=True)


@op
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Array:
    """Like ``gather``, where the other dimensions broadcast and -1 is the last position.

    Without ``dim``, both arrays are flattened.

    >>> ops.take_along_dim(jnp.array([[1, 2], [3, 4]]), jnp.array([[-1]]), 1)
    Array([[2],
           [4]], dtype=int32)
    """
    if dim is None:
        return read_slices("indices", input.ravel(), 0, indices.ravel(), wrap=True)
    axis = wrap_dim(dim, input.ndim)
    pairs = enumerate(zip(input.shape, indices.shape, strict=False))
    clash = any(i != axis and n != m and 1 not in (n, m) for i, (n, m) in pairs)
    if clash or input.ndim != indices.ndim or not input.ndim:
        raise ValueError(
            f"indices must have the dimensions of input {input.shape}, and broadcast with it in "
            f"all but dimension {axis}, got shape {indices.shape}"
        )
    positions, valid = check_index("indices", indices, input.shape[axis], wrap=True)

    def take(x: Array, positions: Array) -> Array:
        return jnp.take_along_axis(x, positions, axis, "fill", wrap_negative_indices=False)

    taken = checked_gather(take, input, positions, valid)
    return taken if input.size else jnp.full_like(taken, missing(input.dtype))
