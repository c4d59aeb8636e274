"""Sums, means and products."""

from __future__ import annotations

import functools

import jax.numpy as jnp
from jax import Array
from jax.core import min_dim
from jax.typing import DTypeLike

from jaxnative._core.arguments import admit_static
from jaxnative._core.compilation import compiled
from jaxnative._core.dims import reduction_axes, size_list
from jaxnative._core.dtypes import Kind, check_kind, kind_of
from jaxnative._core.op import op
from jaxnative._core.options import dtype_or
from jaxnative._core.reduction import Axes, count, reduce, total_dtype
from jaxnative._core.types import Dims, Tensor
from jaxnative._kernels.math.division import divide
from jaxnative._kernels.reduce.extremes import is_nonzero
from jaxnative._kernels.reduce.moments import average
from jaxnative._kernels.reduce.products import product
from jaxnative.ops._dimension_names import takes_names
from jaxnative.ops._reductions import overflow


@op(dtype_from_out=True)
def sum(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Array:
    """The sum over ``dim``, after a cast to ``dtype``. None or an empty ``dim`` means all.

    Bools and integers add up as int64. With x64 off the result is int32, and must fit.

    >>> ops.sum(jnp.array([[200, 100], [1, 2]], jnp.uint8), 1)
    Array([300,   3], dtype=int32)
    """
    target = total_dtype(input, dtype)
    if kind_of(target) == Kind.BOOL:
        return reduce(jnp.any, is_nonzero(input), dim, keepdim)
    if overflow.sum_may_overflow(input.dtype, dtype, count(input, reduction_axes(dim, input.ndim))):
        return reduce(
            functools.partial(overflow.checked_sum, dtype=target), input.real, dim, keepdim
        )
    return reduce(lambda x, axes: jnp.sum(x, axes, x.dtype), input, dim, keepdim, dtype=target)


@op(dtype_from_out=True)
def nansum(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Array:
    """Like ``sum``, with NaN counted as 0.

    >>> ops.nansum(jnp.array([1.0, jnp.nan, 2.0]))
    Array(3., dtype=float32)
    """
    return sum(_without_nan(input), dim, keepdim, dtype=dtype)


def _without_nan(x: Array) -> Array:
    return jnp.where(jnp.isnan(x), jnp.zeros((), x.dtype), x)


@op(dtype_from_out=True)
def mean(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Array:
    """The mean over ``dim``, after a cast to ``dtype``, which integers need. Of nothing it is NaN.

    >>> ops.mean(jnp.array([[1, 2], [3, 6]]), 1, dtype=jnp.float32)
    Array([1.5, 4.5], dtype=float32)
    """
    target = dtype_or(input.dtype, dtype)
    check_kind(Kind.INEXACT, **{"input" if dtype is None else "dtype": target})
    return reduce(average, input, dim, keepdim, dtype=target)


@op(dtype_from_out=True)
def nanmean(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Array:
    """Like ``mean``, of the elements that are not NaN.

    >>> ops.nanmean(jnp.array([1.0, jnp.nan, 2.0]))
    Array(1.5, dtype=float32)
    """
    target = dtype_or(input.dtype, dtype)
    check_kind(Kind.INEXACT, input=input, dtype=target)

    def kernel(x: Array, axes: Axes) -> Array:
        return divide(jnp.sum(_without_nan(x), axes), jnp.sum(~jnp.isnan(x), axes).astype(x.dtype))

    return reduce(kernel, input, dim, keepdim, dtype=target)


@op(jit=False)
def sum_to_size(input: Tensor, *sizes: Dims, size: Dims | None = None) -> Array:
    """Undoes broadcasting: sums ``input`` down to a shape, given as several ints or as a sequence.

    >>> ops.sum_to_size(jnp.ones((4, 2, 3)), 2, 1).tolist()
    [[12.0], [12.0]]
    """
    if bool(sizes) == (size is not None):
        raise TypeError(f"takes size once, by position or by name, got {sizes} and size={size}")
    return _sum_to_size(input, admit_static("size", sizes[0] if len(sizes) == 1 else sizes or size))


@compiled(name="sum_to_size")
def _sum_to_size(input: Tensor, size: Dims) -> Array:
    shape = size_list(size, "size")
    extra = input.ndim - len(shape)
    if extra < 0 or any(n not in (1, m) for n, m in zip(shape, input.shape[extra:], strict=True)):
        raise ValueError(f"size {shape} does not broadcast to input's shape {input.shape}")
    axes = [i for i, n in enumerate(input.shape) if i < extra or n != shape[i - extra]]
    return sum(input, axes, True).squeeze(range(extra)) if axes or not shape else input


@takes_names
@op(dtype_from_out=True)
def prod(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Array:
    """The product over ``dim``, or over everything, after a cast to ``dtype``.

    >>> ops.prod(jnp.array([200, 2], jnp.uint8))
    Array(400, dtype=int32)
    """
    target = total_dtype(input, dtype)
    if kind_of(target) == Kind.BOOL:
        return reduce(jnp.all, is_nonzero(input), dim, keepdim)
    result = reduce(product, input, dim, keepdim, dtype=target)
    if not overflow.product_may_overflow(input.dtype, dtype):
        return result
    estimates = reduce(product, overflow.as_estimates(input.real, target), dim, keepdim)
    return overflow.require_near(estimates, result)


@op
def trace(input: Tensor) -> Array:
    """The sum of a matrix's diagonal.

    >>> ops.trace(jnp.array([[1, 2], [3, 4]]))
    Array(5, dtype=int32)
    """
    check_kind(Kind.NUMERIC, input=input)
    if input.ndim != 2:
        raise ValueError(f"input must be a matrix, got shape {input.shape}")
    # jnp.trace would read the whole matrix.
    steps = jnp.arange(min_dim(*input.shape))
    return sum(input[steps, steps])
