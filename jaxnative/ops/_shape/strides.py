"""Views that walk an array with strides of their own: windows and ``as_strided``."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.export import is_symbolic_dim

from jaxnative._core.dims import check_shape, size_list, wrap_dim
from jaxnative._core.dtypes import index_dtype
from jaxnative._core.op import alias, op
from jaxnative._core.types import Dims, Tensor
from jaxnative._core.value_checks import require_or_mark
from jaxnative._kernels.indexing.places import Places, Shape, slices_at
from jaxnative.ops._indexing.bounds import exceeds


def _positions(shape: Shape, strides: Shape, offset: int = 0) -> Array:
    """Where each element of a strided view lies. Every position must fit the index dtype."""
    if 0 in shape:
        return jnp.zeros(shape, index_dtype())
    positions = jnp.full(shape, offset, index_dtype())
    for axis, (length, stride) in enumerate(zip(shape, strides, strict=True)):
        if length != 1:  # The stride of a single element is never taken, and may be any size.
            positions += stride * lax.broadcasted_iota(positions.dtype, shape, axis)
    return positions


def strided_places(count: int, size: Dims, stride: Dims, storage_offset: int | None) -> Places:
    """The elements that ``as_strided`` reads, in a vector of ``count``."""
    shape, strides = size_list(size, "size"), size_list(stride, "stride")
    [offset] = size_list(0 if storage_offset is None else storage_offset, "storage_offset")
    if len(shape) != len(strides):
        raise ValueError(f"stride must have an item for each of size {size}, got {stride}")
    last = offset + sum((length - 1) * step for length, step in zip(shape, strides, strict=True))
    if math.prod(shape) != 0 and exceeds(last + 1, count):
        raise ValueError(
            f"size {size} with stride {stride} from offset {offset} needs {last + 1} elements, "
            f"but input has {count}"
        )
    positions = _positions(shape, strides, offset)
    return slices_at((count,), {0: positions}, inside=not is_symbolic_dim(count - last))


@op(changes_shape=True)
def as_strided(input: Tensor, size: Dims, stride: Dims, storage_offset: int | None = None) -> Array:
    """Reads an array of shape ``size`` from the elements of ``input``, taken in row-major order.

    Args:
        stride: For each dimension, how many elements apart its neighbours are.
        storage_offset: The element to start from.

    >>> ops.as_strided(jnp.arange(6), (2, 3), (1, 2))
    Array([[0, 2, 4],
           [1, 3, 5]], dtype=int32)
    """
    places = strided_places(input.size, size, stride, storage_offset)
    if places.inside:
        return places.read(input.ravel())
    return places.read_checked(input.ravel(), jnp.all(places.coordinates < input.size))


@op
def reshape_alias_copy(input: Tensor, size: Dims, stride: Dims) -> Array:
    """``as_strided`` from the first element. Row-major strides make it a reshape.

    >>> ops.reshape_alias_copy(jnp.arange(4), (2, 2), (2, 1))
    Array([[0, 1],
           [2, 3]], dtype=int32)
    """
    return as_strided(input, size, stride)


def _windows(shape: Shape, axis: int, size: int, step: int) -> Places:
    """Along ``axis``, a dimension that counts the windows and one that holds their elements."""
    length = shape[axis]
    if size < 0 or exceeds(size, length):
        raise ValueError(f"size must be in [0, {length}], got {size}")
    if step <= 0:
        raise ValueError(f"step must be positive, got {step}")
    # A symbolic length may turn out to be too short. One window is then there to be marked.
    count, inside = jax.core.max_dim((length - size) // step + 1, 1), exceeds(length + 1, size)
    if not inside:
        message = f"size must be at most the length, {{length}}, got {size}"
        require_or_mark(jnp.asarray(length) >= size, message, length=length)
    return slices_at(shape, {axis: _positions((count, size), (step, 1))}, inside=inside)


@op
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Array:
    """The windows of ``size`` elements that start ``step`` apart along ``dimension``.

    That dimension counts the windows, and a new last one holds their elements. This is the
    Tensor method, and ``nn.functional.unfold`` is another function.

    >>> ops.unfold(jnp.arange(6), 0, 3, 2)
    Array([[0, 1, 2],
           [2, 3, 4]], dtype=int32)
    """
    axis = wrap_dim(dimension, input.ndim, "dimension")
    windows = _windows(input.shape or (1,), axis, size, step)
    if input.ndim == 0:
        return jnp.broadcast_to(input, (size,))
    return jnp.moveaxis(windows.read(input), axis + 1, -1)


@op
def unfold_backward(grad_in: Tensor, input_sizes: Dims, dim: int, size: int, step: int) -> Array:
    """The gradient of ``unfold``: adds each window back into an array of shape ``input_sizes``.

    >>> ops.unfold_backward(jnp.ones((2, 3)), [6], 0, 3, 2)
    Array([1., 1., 2., 1., 1., 0.], dtype=float32)
    """
    shape = size_list(input_sizes, "input_sizes")
    axis = wrap_dim(dim, len(shape))
    windows = _windows(shape or (1,), axis, size, step)
    unfolded = (*windows.shape[: axis + 1], *shape[axis + 1 :], size) if shape else (size,)
    check_shape(unfolded, grad_in=grad_in)
    if not shape:
        return jnp.sum(grad_in).astype(grad_in.dtype)
    return windows.add(jnp.zeros(shape, grad_in.dtype), jnp.moveaxis(grad_in, -1, axis + 1))


as_strided_copy = alias(as_strided, "as_strided_copy")
unfold_copy = alias(unfold, "unfold_copy")
