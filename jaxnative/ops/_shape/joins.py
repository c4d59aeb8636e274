"""Ops that join arrays, in their common dtype."""

from __future__ import annotations

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_shape, wrap_dim
from jaxnative._core.dtypes import DEFAULT_FLOAT, check_same_dtype
from jaxnative._core.op import alias, op
from jaxnative._core.promotion import result_type
from jaxnative._core.types import Tensor
from jaxnative.ops._shape.arguments import arrays_from_varargs, by_position, check_arrays


@op(aten=["_cat"])
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Array:
    """Joins arrays along ``dim``, in their common dtype. One of shape ``(0,)`` joins any others.

    >>> ops.cat([jnp.array([1, 2]), jnp.array([0.5])])
    Array([1. , 2. , 0.5], dtype=float32)
    """
    check_arrays(tensors, 1)
    dtype = result_type(*tensors)
    parts = {i: tensor.astype(dtype) for i, tensor in enumerate(tensors) if tensor.shape != (0,)}
    if not parts:
        return jnp.zeros(0, dtype)
    first = next(iter(parts.values()))
    axis = wrap_dim(dim, first.ndim)
    for position, part in parts.items():
        if part.ndim != first.ndim or _other_sizes(part, axis) != _other_sizes(first, axis):
            raise ValueError(
                f"tensors[{position}] must match shape {first.shape} in all but dimension {axis}, "
                f"got {part.shape}"
            )
    return jnp.concatenate(list(parts.values()), axis)


def _other_sizes(x: Array, axis: int) -> tuple[int, ...]:
    return x.shape[:axis] + x.shape[axis + 1 :]


@op(aten=["_stack"])
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Array:
    """Joins arrays of one shape along a new dimension, which is the result's ``dim``.

    >>> ops.stack([jnp.array([1, 2]), jnp.array([3, 4])], 1)
    Array([[1, 3],
           [2, 4]], dtype=int32)
    """
    check_arrays(tensors)
    check_shape(tensors[0].shape, **by_position(tensors))
    axis, dtype = wrap_dim(dim, tensors[0].ndim + 1), result_type(*tensors)
    return jnp.stack([tensor.astype(dtype) for tensor in tensors], axis)


@op
def hstack(tensors: Sequence[Tensor]) -> Array:
    """Joins vectors end to end, and other arrays along dimension 1.

    >>> ops.hstack([jnp.array([1, 2]), jnp.array(3)])
    Array([1, 2, 3], dtype=int32)
    """
    check_arrays(tensors)
    return cat(list(map(jnp.atleast_1d, tensors)), int(tensors[0].ndim > 1))


@op
def vstack(tensors: Sequence[Tensor]) -> Array:
    """Joins arrays along dimension 0. A vector is a row.

    >>> ops.vstack([jnp.zeros(3), jnp.zeros((2, 3))]).shape
    (3, 3)
    """
    check_arrays(tensors)
    return cat(list(map(jnp.atleast_2d, tensors)))


@op
def dstack(tensors: Sequence[Tensor]) -> Array:
    """Joins arrays along dimension 2, after ``atleast_3d``.

    >>> ops.dstack([jnp.zeros(3), jnp.zeros(3)]).shape
    (1, 3, 2)
    """
    check_arrays(tensors)
    return cat(list(map(jnp.atleast_3d, tensors)), 2)


@op
def column_stack(tensors: Sequence[Tensor]) -> Array:
    """Joins arrays along dimension 1. A vector is a column.

    >>> ops.column_stack([jnp.zeros(3), jnp.zeros((3, 4))]).shape
    (3, 5)
    """
    check_arrays(tensors)
    return cat([x if x.ndim > 1 else x.reshape(x.size, 1) for x in tensors], 1)


@op(jit=False)
def block_diag(*tensors: Tensor) -> Array:
    """A matrix with the given ones along its diagonal, and zeros elsewhere. A vector is a row.

    >>> ops.block_diag(jnp.array([1, 2]), jnp.array(3))
    Array([[1, 2, 0],
           [0, 0, 3]], dtype=int32)
    """
    return _block_diag(arrays_from_varargs(tensors))


@compiled(name="block_diag")
def _block_diag(tensors: Sequence[Tensor]) -> Array:
    if not tensors:
        return jnp.zeros((1, 0), DEFAULT_FLOAT)
    check_arrays(tensors)
    blocks = list(map(jnp.atleast_2d, tensors))
    check_shape(("rows", "columns"), **by_position(blocks))
    before, after, bands = 0, sum(block.shape[1] for block in blocks), []
    for block in blocks:
        after -= block.shape[1]
        bands.append(jnp.pad(block, ((0, 0), (before, after))))
        before += block.shape[1]
    return cat(bands)


@op
def chunk_cat(tensors: Sequence[Tensor], dim: int, num_chunks: int) -> Array:
    """Cuts each array into equal chunks, and joins the flattened chunks that have one number.

    Each array is first padded with zeros along ``dim``, to a multiple of ``num_chunks``. The
    result has the dimensions before ``dim``, one that counts the chunks, and one for the rest.

    >>> ops.chunk_cat([jnp.array([1, 2, 3]), jnp.array([4, 5])], 0, 2)
    Array([[1, 2, 4],
           [3, 0, 5]], dtype=int32)
    """
    check_arrays(tensors, 1)
    check_same_dtype(**by_position(tensors))
    if num_chunks <= 0:
        raise ValueError(f"num_chunks must be positive, got {num_chunks}")
    if dim < 0 and len({tensor.ndim for tensor in tensors}) > 1:
        raise ValueError(f"dim must not be negative if the arrays differ in rank, got {dim}")
    axis = wrap_dim(dim, min(tensor.ndim for tensor in tensors))
    parts = []
    for name, x in by_position(tensors).items():
        if x.size == 0:
            raise ValueError(f"{name} must not be empty, got shape {x.shape}")
        length = x.shape[axis]
        spare = (length + num_chunks - 1) // num_chunks * num_chunks - length
        padding = [(0, spare if i == axis else 0, 0) for i in range(x.ndim)]
        whole = lax.pad(x, jnp.zeros((), x.dtype), padding)
        parts.append(whole.reshape(*x.shape[:axis], num_chunks, -1))
    return cat(parts, -1)


concat = alias(cat, "concat")
concatenate = alias(cat, "concatenate")
row_stack = alias(vstack, "row_stack")
