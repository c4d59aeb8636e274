"""Ops that take one run of slices along a dimension."""

from __future__ import annotations

import builtins

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_min_ndim, size_list, wrap_dim
from jaxnative._core.dtypes import Kind, check_kind, index_dtype
from jaxnative._core.op import alias, op
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.indexing.places import slices_at
from jaxnative.ops._indexing.bounds import exceeds, read_slices

_ENDLESS = np.iinfo(np.int32).max


def existing_axis(input: Array, dim: int) -> int:
    """``wrap_dim``, for an op that cannot take a 0-dim array."""
    check_min_ndim(1, input)
    return wrap_dim(dim, input.ndim)


def check_position(index: int, length: int) -> None:
    """Refuses an int that is certain to lie outside an axis."""
    if exceeds(index + 1, length) or exceeds(-length, index):
        raise IndexError(f"index must be in [{-length}, {length}), got {index}")


def slice_key(
    input: Array, dim: int, start: int | None, end: int | None, step: int
) -> tuple[builtins.slice, ...]:
    """The arguments of ``slice``, as what goes between brackets."""
    axis = existing_axis(input, dim)
    if step <= 0:
        raise ValueError(f"step must be positive, got {step}")
    if any(map(is_symbolic_dim, (input.shape[axis], start or 0, end or 0, step))):
        # ATen writes an open end as the largest int64, which symbolic arithmetic cannot hold.
        start = None if type(start) is int and start <= -_ENDLESS else start
        end = None if type(end) is int and end >= _ENDLESS else end
    else:
        start, end, _ = builtins.slice(start, end).indices(input.shape[axis])
        end, step = max(start, end), min(step, max(end, 1))
    return (*[builtins.slice(None)] * axis, builtins.slice(start, end, step))


@op
def select(input: Tensor, dim: int, index: int) -> Array:
    """The slice at ``index`` along ``dim``, without that dimension.

    >>> ops.select(jnp.array([[1, 2], [3, 4]]), 1, -1)
    Array([2, 4], dtype=int32)
    """
    axis = existing_axis(input, dim)
    length = input.shape[axis]
    check_position(index, length)
    if is_symbolic_dim(length) or is_symbolic_dim(index):
        return read_slices("index", input, axis, jnp.asarray(index), wrap=True)
    return lax.index_in_dim(input, index % length, axis, keepdims=False)


@op
def slice(
    input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Array:
    """Python's ``start:end:step`` along ``dim``, for a positive ``step``.

    >>> ops.slice(jnp.arange(6), 0, -5, 100, 2)
    Array([1, 3, 5], dtype=int32)
    """
    return input[slice_key(input, dim, start, end, step)]


@op(jit=False)
def narrow(input: Tensor, dim: int, start: int | Scalar, length: int) -> Array:
    """The ``length`` slices along ``dim`` from ``start`` on, all of which must be there.

    ``start`` counts from the end if it is negative, and may be traced.

    >>> ops.narrow(jnp.arange(6), 0, -3, 2)
    Array([3, 4], dtype=int32)
    """
    if isinstance(start, int):
        return _narrow(input, dim, start, length)
    return _narrow_from(input, dim, start, length)


@compiled(name="narrow")
def _narrow(input: Tensor, dim: int, start: int, length: int) -> Array:
    axis = existing_axis(input, dim)
    size = input.shape[axis]
    size_list(length, "length")
    first = start + size if start < 0 else start
    if exceeds(0, first) or exceeds(first + length, size):
        raise IndexError(f"{length} slices from start {start} do not fit a size of {size}")
    if is_symbolic_dim(size) or is_symbolic_dim(length):
        return _narrow_from(input, dim, start, length)
    return lax.slice_in_dim(input, first, first + length, axis=axis)


@compiled(name="narrow")
def _narrow_from(input: Tensor, dim: int, start: Scalar, length: int) -> Array:
    axis = existing_axis(input, dim)
    size = input.shape[axis]
    size_list(length, "length")
    check_kind(Kind.INTEGER, start=start)
    first = start.astype(index_dtype())
    first = jnp.where(start < 0, first + size, first)
    fits = (first >= 0) & (first <= size - length)
    message = f"{length} slices from start {{start}} do not fit a size of {size}"
    require(fits, message, IndexError, start=start)
    positions = jnp.where(fits, first, size) + lax.iota(first.dtype, length)
    return slices_at(input.shape, {axis: positions}, unique=True).read_checked(input, fits)


narrow_copy = alias(narrow, "narrow_copy")
select_copy = alias(select, "select_copy")
slice_copy = alias(slice, "slice_copy")
