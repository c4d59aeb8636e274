"""Views that walk an array with strides of their own: diagonals, windows and ``as_strided``."""

from __future__ import annotations

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import replicating
from jaxnative._core.dims import check_shape, size_list, wrap_dim
from jaxnative._core.dtypes import index_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Tensor

Shape = tuple[int, ...]


def _positions(shape: Shape, strides: Shape, offset: int = 0) -> Array:
    """Where each element of a strided view lies. Every position must fit the index dtype."""
    positions = jnp.full(shape, offset, index_dtype())
    for axis, (length, stride) in enumerate(zip(shape, strides, strict=True)):
        if length > 1:  # The stride of a single element is never taken, and may be any size.
            positions += stride * lax.broadcasted_iota(positions.dtype, shape, axis)
    return positions


def _take(x: Array, positions: Array, axis: int) -> Array:
    if positions.size == 0:
        return jnp.zeros((*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :]), x.dtype)
    return replicating(functools.partial(jnp.take, axis=axis, mode="clip"), x, positions)


@op
def as_strided_copy(
    input: Tensor, size: Dims, stride: Dims, storage_offset: int | None = None
) -> Array:
    """Reads an array of shape ``size`` from the elements of ``input``, taken in row-major order.

    >>> ops.as_strided_copy(jnp.arange(6), (2, 3), (1, 2))
    Array([[0, 2, 4],
           [1, 3, 5]], dtype=int32)
    """
    shape, strides = size_list(size, "size"), size_list(stride, "stride")
    [offset] = size_list(storage_offset or 0, "storage_offset")
    if len(shape) != len(strides):
        raise ValueError(f"stride must have an item for each of size {size}, got {stride}")
    if 0 in shape:
        return jnp.zeros(shape, input.dtype)
    last = offset + sum((length - 1) * step for length, step in zip(shape, strides, strict=True))
    if last >= input.size:
        raise ValueError(
            f"size {size} with stride {stride} from offset {offset} needs {last + 1} elements, "
            f"but input has {input.size}"
        )
    return _take(input.ravel(), _positions(shape, strides, offset), 0)


@op
def reshape_alias_copy(input: Tensor, size: Dims, stride: Dims) -> Array:
    """``as_strided_copy`` from the first element. Row-major strides make it a reshape."""
    return as_strided_copy(input, size, stride)


@op
def diagonal_copy(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    """The elements at ``i`` in ``dim1`` and ``i + offset`` in ``dim2``, as the last dimension.

    >>> ops.diagonal_copy(jnp.arange(9).reshape(3, 3), 1)
    Array([1, 5], dtype=int32)
    """
    axes = wrap_dim(dim1, input.ndim, "dim1"), wrap_dim(dim2, input.ndim, "dim2")
    if axes[0] == axes[1]:
        raise ValueError(f"dim1 and dim2 must be different dimensions, got {dim1} and {dim2}")
    matrices = jnp.moveaxis(input, axes, (-2, -1))
    *batch, rows, columns = matrices.shape
    row, column = max(-offset, 0), max(offset, 0)
    length = min(rows - row, columns - column)
    if length <= 0:
        return jnp.zeros((*batch, 0), input.dtype)
    # jnp.diagonal masks and sums a whole square matrix off the CPU, which also loses -0.0.
    steps = jnp.arange(length)
    diagonal = matrices.at[..., row + steps, column + steps]
    return diagonal.get(mode="promise_in_bounds", unique_indices=True)


def _windows(shape: Shape, axis: int, size: int, step: int) -> Array:
    """The positions along ``axis``, with a row for each window."""
    length = shape[axis] if shape else 1
    if not 0 <= size <= length:
        raise ValueError(f"size must be in [0, {length}], got {size}")
    if step <= 0:
        raise ValueError(f"step must be positive, got {step}")
    return _positions(((length - size) // step + 1, size), (step, 1))


@op
def unfold_copy(input: Tensor, dimension: int, size: int, step: int) -> Array:
    """The windows of ``size`` elements that start ``step`` apart along ``dimension``.

    That dimension counts the windows, and a new last one holds their elements.

    >>> ops.unfold_copy(jnp.arange(6), 0, 3, 2)
    Array([[0, 1, 2],
           [2, 3, 4]], dtype=int32)
    """
    axis = wrap_dim(dimension, input.ndim, "dimension")
    positions = _windows(input.shape, axis, size, step)
    if input.ndim == 0:
        return jnp.broadcast_to(input, (size,))
    return jnp.moveaxis(_take(input, positions, axis), axis + 1, -1)


@op
def unfold_backward(grad_in: Tensor, input_sizes: Dims, dim: int, size: int, step: int) -> Array:
    """The gradient of ``unfold_copy``: adds each window back where it came from.

    >>> ops.unfold_backward(jnp.ones((2, 3)), [6], 0, 3, 2)
    Array([1., 1., 2., 1., 1., 0.], dtype=float32)
    """
    shape = size_list(input_sizes, "input_sizes")
    axis = wrap_dim(dim, len(shape))
    positions = _windows(shape, axis, size, step)
    unfolded = (*shape[:axis], len(positions), *shape[axis + 1 :], size) if shape else (size,)
    check_shape(unfolded, grad_in=grad_in)
    if not shape:
        return jnp.sum(grad_in).astype(grad_in.dtype)
    windows = jnp.moveaxis(widen(grad_in), -1, axis + 1)
    places = jnp.zeros(shape, windows.dtype).at[(*[slice(None)] * axis, positions)]
    accumulate = places.max if windows.dtype == jnp.bool_ else places.add
    return accumulate(windows, mode="promise_in_bounds").astype(grad_in.dtype)
