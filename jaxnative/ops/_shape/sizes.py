"""Questions about shapes. The answers are Python's numbers, or symbolic sizes."""

from __future__ import annotations

import math
from typing import overload

import jax
import jax.numpy as jnp

from jaxnative._core.arguments import admit_static
from jaxnative._core.dims import size_list, wrap_dim
from jaxnative._core.op import alias, op
from jaxnative._core.options import check_storage, dtype_of
from jaxnative._core.types import Dims, Tensor

Shape = tuple[int, ...]

# The dimensions from the outermost in memory to the innermost.
_CHANNELS_LAST = {"channels_last": (0, 2, 3, 1), "channels_last_3d": (0, 2, 3, 4, 1)}


def _shape_of(input: Tensor) -> Shape:
    dtype_of("input", input)
    return tuple(input.shape)


def _one_or_all(sizes: Shape, dim: int | None) -> int | Shape:
    if dim is None:
        return sizes
    if not sizes:
        raise IndexError(f"a 0-dim input has no dim {dim}")
    return sizes[wrap_dim(admit_static("dim", dim), len(sizes))]


@op(jit=False)
def numel(input: Tensor) -> int:
    """The number of elements.

    >>> ops.numel(jnp.zeros((2, 3)))
    6
    """
    return math.prod(_shape_of(input))


@overload
def sym_size(input: Tensor, dim: int) -> int: ...
@overload
def sym_size(input: Tensor) -> Shape: ...
@op(jit=False)
def sym_size(input: Tensor, dim: int | None = None) -> int | Shape:
    """The size of ``dim``, or without one the shape.

    >>> ops.sym_size(jnp.zeros((2, 3)), -1)
    3
    """
    return _one_or_all(_shape_of(input), dim)


@overload
def sym_stride(input: Tensor, dim: int) -> int: ...
@overload
def sym_stride(input: Tensor) -> Shape: ...
@op(jit=False)
def sym_stride(input: Tensor, dim: int | None = None) -> int | Shape:
    """How many elements apart the neighbours along ``dim`` are, in row-major order.

    >>> ops.sym_stride(jnp.zeros((2, 3, 4)))
    (12, 4, 1)
    """
    sizes = [jax.core.max_dim(size, 1) for size in _shape_of(input)]
    return _one_or_all(tuple(math.prod(sizes[i + 1 :]) for i in range(len(sizes))), dim)


@op(jit=False)
def sym_storage_offset(input: Tensor) -> int:
    """0, since an array's storage is its own elements.

    >>> ops.sym_storage_offset(jnp.zeros(3)[1:])
    0
    """
    _shape_of(input)
    return 0


@op(jit=False)
def sym_is_contiguous(input: Tensor, memory_format: str = "contiguous_format") -> bool:
    """Whether row-major order is also the order of ``memory_format``.

    >>> ops.sym_is_contiguous(jnp.zeros((1, 3, 2, 2)), "channels_last")
    False
    """
    check_storage(memory_format=memory_format)
    shape = _shape_of(input)
    if memory_format not in _CHANNELS_LAST:
        return True
    if len(shape) != len(_CHANNELS_LAST[memory_format]):
        return False
    order = [axis for axis in _CHANNELS_LAST[memory_format] if shape[axis] != 1]
    return order == sorted(order)


@op(jit=False)
def broadcast_shapes(*shapes: Dims) -> Shape:
    """The shape that arrays of the given ``shapes`` broadcast to.

    >>> ops.broadcast_shapes((2, 1), 3)
    (2, 3)
    """
    checked = [size_list(shape, "a shape") for shape in admit_static("shapes", shapes)]
    try:
        return tuple(jnp.broadcast_shapes(*checked))
    except ValueError:
        raise ValueError(f"these shapes do not broadcast: {shapes}") from None


sym_numel = alias(numel, "sym_numel")
