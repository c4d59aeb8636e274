"""Ops that repeat elements. In half precision, the gradients of the repeats add up in float32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.derivatives import replicating
from jaxnative._core.dims import broadcast_shape, int_list, size_list, wrap_dim
from jaxnative._core.dtypes import Kind, canonical, check_kind, index_dtype
from jaxnative._core.op import alias, op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.sizes import Padded, capacity, padded, trim_padding
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._core.value_checks import is_traced, require
from jaxnative._kernels.indexing.places import slices_at
from jaxnative._kernels.reduce.running import running_count
from jaxnative._xla.cutting import known_at_least
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.host import to_host
from jaxnative.ops._shape.arguments import (
    arrays_from_varargs,
    by_position,
    check_arrays,
    is_size,
    sizes_from_varargs,
)

_SHORTEST_JOINED_ROW = 64
_COUNTS_JOINED = range(2, 9)


def _check_broadcasts(name: str, x: Array, shape: tuple[int, ...]) -> None:
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or any(old not in (1, new) for old, new in pairs):
        raise ValueError(f"{name} of shape {x.shape} does not broadcast to {shape}")


def broadcast_argument(name: str, x: Array, shape: tuple[int, ...]) -> Array:
    """Broadcasts the argument ``x`` to ``shape``."""
    _check_broadcasts(name, x, shape)
    return x if x.shape == shape else replicating(lambda x: jnp.broadcast_to(x, shape), x)


def broadcast_argument_like(name: str, x: Array, model: Array) -> Array:
    """Broadcasts the argument ``x`` to the shape of ``model``, and to its sharding."""
    _check_broadcasts(name, x, model.shape)
    if x.shape == model.shape:
        return x
    blank = jnp.zeros_like(model, bool)
    return replicating(lambda x, blank: jnp.broadcast_arrays(x, blank)[0], x, blank)


@op
def broadcast_to(input: Tensor, size: Dims) -> Array:
    """Broadcasts to ``size``, in which -1 keeps a dimension as it is.

    >>> ops.broadcast_to(jnp.zeros((3, 1)), (2, -1, 4)).shape
    (2, 3, 4)
    """
    shape = list(int_list(size, "size"))
    if len(shape) < input.ndim:
        raise ValueError(f"size must have at least {input.ndim} items, got {size}")
    for axis, length in enumerate(input.shape, start=len(shape) - input.ndim):
        if shape[axis] == -1:
            shape[axis] = length
    if any(length < 0 for length in shape):
        raise ValueError(f"size may be negative only as -1 for a dimension of input, got {size}")
    return broadcast_argument("input", input, tuple(shape))


@op(jit=False)
def expand(input: Tensor, size: Dims, *more: int, implicit: bool = False) -> Array:
    """Broadcasts to ``size``, in which -1 keeps a dimension as it is. ``implicit`` has no effect.

    >>> ops.expand(jnp.array([1, 2]), 2, -1)
    Array([[1, 2],
           [1, 2]], dtype=int32)
    """
    return broadcast_to(input, sizes_from_varargs(size, more))


@op
def expand_as(input: Tensor, other: Tensor) -> Array:
    """Broadcasts to the shape of ``other``.

    >>> ops.expand_as(jnp.array([7]), jnp.zeros(3))
    Array([7, 7, 7], dtype=int32)
    """
    return broadcast_argument_like("input", input, other)


@op(jit=False)
def broadcast_tensors(*tensors: Tensor) -> tuple[Array, ...]:
    """Broadcasts each array to their common shape. Each keeps its dtype.

    >>> ops.broadcast_tensors(jnp.array([7]), jnp.zeros(2))
    (Array([7, 7], dtype=int32), Array([0., 0.], dtype=float32))
    """
    return _broadcast_tensors(arrays_from_varargs(tensors))


@compiled(name="broadcast_tensors")
def _broadcast_tensors(tensors: Sequence[Tensor]) -> tuple[Array, ...]:
    check_arrays(tensors, may_be_empty=True)
    named = by_position(tensors)
    shape = broadcast_shape(**named)
    return tuple(broadcast_argument(name, tensor, shape) for name, tensor in named.items())


@op
def tile(input: Tensor, dims: Dims) -> Array:
    """Repeats ``input`` the given number of times along each of the last dimensions.

    >>> ops.tile(jnp.array([1, 2]), (2, 2))
    Array([[1, 2, 1, 2],
           [1, 2, 1, 2]], dtype=int32)
    """
    counts = size_list(dims, "dims")
    return replicating(lambda x: _tile(x, reps=counts), input)


def _by_joining(x: Array, reps: tuple[int, ...]) -> Array:
    """On CPU, XLA finds each element of a tiled row by a division."""
    return jnp.tile(jnp.concatenate([x] * reps[-1], -1), (*reps[:-1], 1))


def _suits_joining(x: Array, reps: tuple[int, ...]) -> bool:
    is_long = x.ndim > 0 and known_at_least(x.shape[-1], _SHORTEST_JOINED_ROW)
    return is_long and len(reps) > 0 and reps[-1] in _COUNTS_JOINED


_tile = Kernel(
    "tile", jnp.tile, cpu=Variant(_by_joining, {"few copies of long rows": _suits_joining})
)


@op(jit=False)
def repeat(input: Tensor, repeats: Dims, *more: int) -> Array:
    """``tile``, with a count for every dimension. NumPy's ``repeat`` is ``repeat_interleave``.

    >>> ops.repeat(jnp.array([1, 2]), 1, 2)
    Array([[1, 2, 1, 2]], dtype=int32)
    """
    return _repeat(input, sizes_from_varargs(repeats, more))


@compiled(name="repeat")
def _repeat(input: Tensor, repeats: Dims) -> Array:
    if len(size_list(repeats, "repeats")) < input.ndim:
        raise ValueError(f"repeats must have at least {input.ndim} items, got {repeats}")
    return tile(input, repeats)


@op(jit=False)
def repeat_interleave(
    input: Tensor | None = None,
    repeats: Tensor | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
    size: int | None = None,
    fill_value: Scalar = 0,
    with_length: bool = False,
) -> Any:
    """Repeats each slice along ``dim`` where it stands. No ``dim`` means flattened.

    Given only a vector of counts, it repeats their positions.

    Args:
        repeats: One count, or a vector with a count for each slice.
        output_size: The sum of the counts. If ``repeats`` is an array, ``jit`` and ``vmap`` need
            this or ``size``.
        size: A fixed length, to which the result is cut, or padded with ``fill_value``.
        with_length: Return ``(result, length)``, where ``length`` is the sum of the counts.

    >>> ops.repeat_interleave(jnp.array([7, 8]), 2)
    Array([7, 7, 8, 8], dtype=int32)
    >>> ops.repeat_interleave(jnp.array([1, 0, 2]), size=4, fill_value=-1)
    Array([ 0,  2,  2, -1], dtype=int32)
    """
    counts: Tensor = input if repeats is None else repeats
    input = None if repeats is None else input
    if size is not None and output_size is not None:
        raise TypeError(f"takes one of size and output_size, got {size} and {output_size}")
    if is_size(counts) and size is None and not with_length:
        return _repeat_each(input, counts, dim, output_size)
    size = room = output_size if size is None else size
    if size is None:
        _, length = _owners(input, counts, dim, 0, False)
        # A power of two, so that a new length seldom compiles this step anew.
        room = 0 if is_traced(length) else 1 << max(int(to_host(length)) - 1, 0).bit_length()
    owners, length = trim_padding(
        *_owners(input, counts, dim, room, output_size is not None), size, True
    )
    source = jnp.arange(counts.size, dtype=canonical(counts.dtype)) if input is None else input
    result = _repeat_at(source, dim, owners, fill_value)
    return (result, length) if with_length else result


def _along(input: Array, dim: int | None) -> tuple[Array, int]:
    if dim is None:
        return input.ravel(), 0
    if input.ndim == 0:
        raise IndexError(f"a 0-dim input has no dim {dim}")
    return input, wrap_dim(dim, input.ndim)


@compiled(name="repeat_interleave")
def _repeat_each(input: Tensor, repeats: int, dim: int | None, output_size: int | None) -> Array:
    x, axis = _along(input, dim)
    length = x.shape[axis] * size_list(repeats, "repeats")[0]
    if output_size not in (None, length):
        raise ValueError(f"output_size must be the sum of repeats, {length}, got {output_size}")
    shape = (*x.shape[: axis + 1], repeats, *x.shape[axis + 1 :])
    return lax.collapse(
        broadcast_argument("input", jnp.expand_dims(x, axis + 1), shape), axis, axis + 2
    )


@compiled(name="repeat_interleave")
def _owners(
    input: Tensor | None, repeats: Tensor, dim: int | None, size: int | None, is_exact: bool
) -> tuple[Padded, Array]:
    """The input slice that each slice of the result copies, padded with -1; and their number."""
    check_kind(Kind.INTEGER, repeats=repeats)
    if input is None and repeats.ndim != 1:
        raise ValueError(f"repeats must be a vector, got shape {repeats.shape}")
    x, axis = _along(repeats if input is None else input, dim)
    slices, room = x.shape[axis], capacity(size, 0)
    counts = broadcast_argument("repeats", repeats.astype(index_dtype()), (slices,))
    ends = jnp.cumsum(counts)
    length = ends[-1:].sum()
    require(counts >= 0, "repeats must not be negative, got {count}", count=counts)
    require(ends >= 0, f"the sum of repeats does not fit {ends.dtype}")
    valid = jnp.all((counts >= 0) & (ends >= 0))
    if is_exact:
        message = f"output_size must be the sum of repeats, {{length}}, got {size}"
        require(length == room, message, length=length)
        valid &= length == room
    # Position i copies the slice whose number is the count of slices that end at or before i.
    ended = jnp.zeros(room, ends.dtype).at[ends].add(1, mode="drop", wrap_negative_indices=False)
    owners = jnp.where(valid, running_count(ended, slices, ends.dtype), slices)
    return padded(owners, jnp.where(valid, length, room), -1), length


@compiled(name="repeat_interleave")
def _repeat_at(input: Tensor, dim: int | None, owners: Tensor, fill_value: Scalar) -> Array:
    x, axis = _along(input, dim)
    is_padding = jnp.expand_dims(owners < 0, range(1, x.ndim - axis))
    fill = scalar_as("fill_value", fill_value, x.dtype)
    valid = jnp.all(owners < x.shape[axis])
    return jnp.where(is_padding, fill, slices_at(x.shape, {axis: owners}).read_checked(x, valid))


expand_copy = alias(expand, "expand_copy")
