"""Ops that regroup the elements, and keep their row-major order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_min_ndim, int_list, wrap_dim, wrap_dims
from jaxnative._core.dtypes import canonical
from jaxnative._core.op import alias, op
from jaxnative._core.types import Dims, Tensor
from jaxnative.ops._shape.arguments import (
    arrays_from_varargs,
    check_arrays,
    is_size,
    sizes_from_varargs,
)
from jaxnative.ops._shape.reinterpreting import reinterpret


def _inferred(name: str, size: Dims, count: int) -> tuple[int, ...]:
    """``size`` as a shape of ``count`` elements, with its -1 worked out."""
    shape = int_list(size, name)
    if shape.count(-1) > 1 or any(length < -1 for length in shape):
        raise ValueError(f"{name} may have one -1 and no other negative item, got {size}")
    known = math.prod(length for length in shape if length != -1)
    if known != 0:
        shape = tuple(count // known if length == -1 else length for length in shape)
    if math.prod(shape) != count:
        raise ValueError(f"{name} {size} does not fit {count} elements")
    if -1 in shape:
        raise ValueError(f"{name} {size} has a 0, so its -1 could stand for any length")
    return shape


@compiled(name="reshape")
def _reshape(input: Tensor, shape: Dims, name: str) -> Array:
    return jnp.reshape(input, _inferred(name, shape, input.size))


@op(jit=False)
def reshape(input: Tensor, shape: Dims, *more: int) -> Array:
    """The same elements in ``shape``, one item of which may be -1 for "the rest".

    >>> ops.reshape(jnp.arange(6), (2, -1))
    Array([[0, 1, 2],
           [3, 4, 5]], dtype=int32)
    """
    return _reshape(input, sizes_from_varargs(shape, more), "shape")


@op(jit=False)
def view(
    input: Tensor, size: Dims | DTypeLike | None = None, *more: int, dtype: DTypeLike | None = None
) -> Array:
    """The same elements in shape ``size``, as ``reshape`` has them, or the same bytes as ``dtype``.

    A dtype may take the place of ``size``. If its width differs, so does the last dimension.

    >>> ops.view(jnp.arange(6), 2, -1).shape
    (2, 3)
    >>> ops.view(jnp.array([1.0]), jnp.uint8)
    Array([  0,   0, 128,  63], dtype=uint8)
    """
    if (size is None) == (dtype is None):
        raise TypeError(f"takes one of size and dtype, got size={size} and dtype={dtype}")
    if more or is_size(size) or isinstance(size, tuple | list | np.ndarray | Array):
        return _reshape(input, sizes_from_varargs(size, more), "size")
    target = np.dtype(dtype if size is None else size)  # type: ignore[arg-type]
    # Narrowing to 32 bits keeps values, which is of no use to someone who asks for bytes.
    for name, wide in (("input", getattr(input, "dtype", None)), ("dtype", target)):
        if wide is not None and canonical(wide) != wide:
            raise TypeError(f"{name} is {wide}, whose bytes JAX keeps only with jax_enable_x64 on")
    return reinterpret(input, target)


@op
def unsafe_view(input: Tensor, size: Dims) -> Array:
    """``reshape``, under the name that ATen uses internally.

    >>> ops.unsafe_view(jnp.arange(6), (2, -1)).shape
    (2, 3)
    """
    return _reshape(input, size, "size")


@op
def reshape_as(input: Tensor, other: Tensor) -> Array:
    """The same elements in the shape of ``other``.

    >>> ops.reshape_as(jnp.arange(6), jnp.zeros((3, 2))).shape
    (3, 2)
    """
    return _reshape(input, other.shape, "other's shape")


@op
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Array:
    """Merges the dimensions from ``start_dim`` up to and including ``end_dim``.

    >>> ops.flatten(jnp.zeros((2, 3, 4)), 1).shape
    (2, 12)
    """
    first = wrap_dim(start_dim, input.ndim, "start_dim")
    last = wrap_dim(end_dim, input.ndim, "end_dim")
    if first > last:
        raise ValueError(f"start_dim must not come after end_dim, got {start_dim} and {end_dim}")
    return lax.collapse(jnp.atleast_1d(input), first, last + 1)


@op
def unflatten(input: Tensor, dim: int, sizes: Dims) -> Array:
    """Splits ``dim`` into dimensions of ``sizes``, one of which may be -1 for "the rest".

    >>> ops.unflatten(jnp.zeros((2, 12)), 1, (3, -1)).shape
    (2, 3, 4)
    """
    check_min_ndim(1, input)
    axis = wrap_dim(dim, input.ndim)
    if sizes == ():
        raise ValueError("sizes must not be empty")
    parts = _inferred("sizes", sizes, input.shape[axis])
    return jnp.reshape(input, (*input.shape[:axis], *parts, *input.shape[axis + 1 :]))


@op
def ravel(input: Tensor) -> Array:
    """The elements as a vector.

    >>> ops.ravel(jnp.array([[1, 2], [3, 4]]))
    Array([1, 2, 3, 4], dtype=int32)
    """
    return jnp.ravel(input)


@op(changes_shape=True)
def squeeze(input: Tensor, dim: Dims | None = None) -> Array:
    """Drops the dimensions of size 1, or those of them that are in ``dim``.

    >>> ops.squeeze(jnp.zeros((1, 2, 1)), (0, 1)).shape
    (2, 1)
    """
    named = range(input.ndim) if dim is None else wrap_dims(dim, input.ndim)
    return lax.squeeze(input, [i for i, size in enumerate(input.shape) if size == 1 and i in named])


@op(changes_shape=True)
def unsqueeze(input: Tensor, dim: int) -> Array:
    """Inserts a dimension of size 1, which is the result's ``dim``.

    >>> ops.unsqueeze(jnp.zeros((2, 3)), -1).shape
    (2, 3, 1)
    """
    return jnp.expand_dims(input, wrap_dim(dim, input.ndim + 1))


@compiled
def _at_least(tensors: Sequence[Tensor], ndim: int) -> tuple[Array, ...]:
    check_arrays(tensors, may_be_empty=True)
    return tuple(map((jnp.atleast_1d, jnp.atleast_2d, jnp.atleast_3d)[ndim - 1], tensors))


def _each_at_least(tensors: tuple[Any, ...], ndim: int) -> Any:
    arrays = arrays_from_varargs(tensors)
    results = _at_least(arrays, ndim)
    return results[0] if arrays is tensors and len(results) == 1 else results


@op(jit=False)
def atleast_1d(*tensors: Tensor) -> Any:
    """Makes a 0-dim array a vector. Several arrays, or a list, give a tuple.

    >>> ops.atleast_1d(jnp.array(5))
    Array([5], dtype=int32)
    """
    return _each_at_least(tensors, 1)


@op(jit=False)
def atleast_2d(*tensors: Tensor) -> Any:
    """Makes an array of fewer dimensions a row. Several arrays, or a list, give a tuple.

    >>> ops.atleast_2d(jnp.zeros(5)).shape
    (1, 5)
    """
    return _each_at_least(tensors, 2)


@op(jit=False)
def atleast_3d(*tensors: Tensor) -> Any:
    """Like ``atleast_2d``, and then gives a matrix a last dimension of size 1.

    >>> ops.atleast_3d(jnp.zeros(5)).shape
    (1, 5, 1)
    """
    return _each_at_least(tensors, 3)


view_copy = alias(view, "view_copy")
view_as = alias(reshape_as, "view_as")
squeeze_copy = alias(squeeze, "squeeze_copy")
unsqueeze_copy = alias(unsqueeze, "unsqueeze_copy")
