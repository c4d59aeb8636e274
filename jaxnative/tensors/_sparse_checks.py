"""What a well-formed sparse tensor must satisfy."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxnative._core.arguments import admit_static
from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_shape, size_list
from jaxnative._core.dtypes import Kind, check_kind, index_dtype
from jaxnative._core.types import Dims, Tensor
from jaxnative._core.value_checks import all_held, require
from jaxnative._kernels.reduce.segments import buckets_of
from jaxnative.tensors._arrays import as_array


def as_shape(name: str, shape: Dims) -> tuple[int, ...]:
    """``shape`` as a tuple, each of whose sizes an index can reach."""
    sizes = size_list(admit_static(name, tuple(shape) if isinstance(shape, tuple) else shape), name)
    if max(sizes, default=0) > jnp.iinfo(index_dtype()).max:
        raise ValueError(f"each size in {name} must fit {index_dtype()}, got {sizes}")
    return sizes


def as_indices(name: str, indices: Any) -> Array:
    """Like ``as_array``, for integers. They become int64 unless they are int32."""
    array = as_array(name, indices)
    if array.size:
        check_kind(Kind.INTEGER, **{name: array})
    return array if array.dtype == jnp.int32 else array.astype(index_dtype())


def _require_within(name: str, indices: Array, size: int, dim: int) -> None:
    highest = min(size - 1, jnp.iinfo(indices.dtype).max)
    message = f"{name} holds {{index}}, which is out of range for dimension {dim} of size {size}"
    require((indices >= 0) & (indices <= highest), message, IndexError, index=indices)


@compiled
def check_coo(indices: Tensor, values: Tensor, shape: Dims, is_coalesced: bool) -> Array:
    """Checks a list of entries, and returns whether it passed."""
    sizes = size_list(shape, "shape")
    check_shape(("sparse_dim", "nnz"), indices=indices)
    sparse_dim, nnz = indices.shape
    if sparse_dim > len(sizes):
        raise ValueError(f"indices has {sparse_dim} rows, too many for the shape {sizes}")
    check_shape((nnz, *sizes[sparse_dim:]), values=values)
    for dim, row in enumerate(indices):
        _require_within("indices", row, sizes[dim], dim)
    if is_coalesced:
        rises = jnp.zeros(max(nnz - 1, 0), bool)
        for row in indices[::-1]:
            rises = (row[1:] > row[:-1]) | ((row[1:] == row[:-1]) & rises)
        message = "is_coalesced needs sorted and distinct indices, but entry {entry} is not"
        require(rises, message, entry=jnp.arange(1, nnz))
    return all_held()


@compiled
def check_compressed(
    pointers: Tensor, indices: Tensor, values: Tensor, shape: Dims, dim: int, names: tuple[str, ...]
) -> Array:
    """The same for a matrix compressed along ``dim``. ``names`` are of its two index arrays."""
    sizes = size_list(shape, "shape")
    outer, inner = names[:2]
    if len(sizes) < 2:
        raise ValueError(f"shape must have at least 2 dimensions, got {sizes}")
    if pointers.ndim > 1:
        raise ValueError(f"{outer} has shape {pointers.shape}, but batches need SparseCOO or vmap")
    check_shape((sizes[dim] + 1,), **{outer: pointers})
    check_shape(("nnz",), **{inner: indices})
    nnz = len(indices)
    check_shape((nnz, *sizes[2:]), values=values)
    require(pointers[0] == 0, f"{outer} must start at 0, got {{first}}", first=pointers[0])
    earlier, later = pointers[:-1], pointers[1:]
    message = f"{outer} must not decrease, got {{later}} after {{earlier}}"
    require(earlier <= later, message, earlier=earlier, later=later)
    message = f"{outer} must end at {nnz}, the number of values, got {{last}}"
    require(pointers[-1] == nnz, message, last=pointers[-1])
    _require_within(inner, indices, sizes[1 - dim], 1 - dim)
    lines = buckets_of(pointers, nnz)
    earlier, later = indices[:-1], indices[1:]
    line = ("row", "column")[dim]
    message = f"{inner} must increase within a {line}, got {{later}} after {{earlier}}"
    require((earlier < later) | (lines[:-1] != lines[1:]), message, earlier=earlier, later=later)
    return all_held()
