"""PyTorch's views that pick or regroup elements. Arrays are immutable, so each is a copy."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import replicating
from jaxnative._core.dims import check_min_ndim, int_list, wrap_dim, wrap_dims
from jaxnative._core.op import alias, op
from jaxnative._core.types import Dims, Tensor
from jaxnative.ops._shape.rearranging import t, transpose, unsqueeze


@op
def unsafe_view(input: Tensor, size: Dims) -> Array:
    """The same elements in shape ``size``, one item of which may be -1 for "the rest"."""
    shape = int_list(size, "size")
    if shape.count(-1) > 1 or any(length < -1 for length in shape):
        raise ValueError(f"size may have one -1 and no other negative item, got {size}")
    known = math.prod(length for length in shape if length != -1)
    if known:
        shape = tuple(input.size // known if length == -1 else length for length in shape)
    if math.prod(shape) != input.size:
        raise ValueError(f"size {size} does not fit the {input.size} elements of input")
    if -1 in shape:
        raise ValueError(f"size {size} has a 0, so its -1 could stand for any length")
    return jnp.reshape(input, shape)


@op
def expand_copy(input: Tensor, size: Dims, *, implicit: bool = False) -> Array:
    """Broadcasts to ``size``, in which -1 keeps a dimension as it is. ``implicit`` has no effect.

    >>> ops.expand_copy(jnp.array([1, 2]), (2, -1))
    Array([[1, 2],
           [1, 2]], dtype=int32)
    """
    shape = list(int_list(size, "size"))
    if len(shape) < input.ndim:
        raise ValueError(f"size must have at least {input.ndim} items, got {size}")
    for axis, length in enumerate(input.shape, start=len(shape) - input.ndim):
        if shape[axis] == -1:
            shape[axis] = length
        if length not in (1, shape[axis]):
            raise ValueError(f"input of shape {input.shape} does not broadcast to size {size}")
    if any(length < 0 for length in shape):
        raise ValueError(f"size may be negative only as -1 for a dimension of input, got {size}")
    return replicating(lambda x: jnp.broadcast_to(x, shape), input)


@op
def permute_copy(input: Tensor, dims: Dims) -> Array:
    """Reorders the dimensions: the result's dimension ``i`` is ``dims[i]`` of ``input``."""
    axes = wrap_dims(dims, input.ndim, "dims")
    if len(axes) != input.ndim:
        raise ValueError(f"dims must have {input.ndim} items, got {dims}")
    return jnp.transpose(input, axes)


@op
def select_copy(input: Tensor, dim: int, index: int) -> Array:
    """The slice at ``index`` along ``dim``, without that dimension."""
    check_min_ndim(1, input)
    axis = wrap_dim(dim, input.ndim)
    length = input.shape[axis]
    if not -length <= index < length:
        raise IndexError(f"index must be in [{-length}, {length}), got {index}")
    return lax.index_in_dim(input, index % length, axis, keepdims=False)


@op
def slice_copy(
    input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Array:
    """Python's ``start:end:step`` along ``dim``, for a positive ``step``.

    >>> ops.slice_copy(jnp.arange(6), 0, -5, 100, 2)
    Array([1, 3, 5], dtype=int32)
    """
    check_min_ndim(1, input)
    axis = wrap_dim(dim, input.ndim)
    if step <= 0:
        raise ValueError(f"step must be positive, got {step}")
    start, end, _ = slice(start, end).indices(input.shape[axis])
    return lax.slice_in_dim(input, start, max(start, end), min(step, max(end, 1)), axis)


@op
def squeeze_copy(input: Tensor, dim: Dims | None = None) -> Array:
    """Drops the dimensions of size 1, or those of them that are in ``dim``."""
    named = range(input.ndim) if dim is None else wrap_dims(dim, input.ndim)
    return lax.squeeze(input, [i for i, size in enumerate(input.shape) if size == 1 and i in named])


t_copy = alias(t, "t_copy")
transpose_copy = alias(transpose, "transpose_copy")
unsqueeze_copy = alias(unsqueeze, "unsqueeze_copy")
