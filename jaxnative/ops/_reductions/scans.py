"""Cumulative sums, products and extremes."""

from __future__ import annotations

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.derivatives import replicating
from jaxnative._core.dims import wrap_dim
from jaxnative._core.dtypes import DType, Kind, check_kind, index_dtype, kind_of, widen
from jaxnative._core.op import op
from jaxnative._core.reduction import total_dtype
from jaxnative._core.types import Tensor
from jaxnative._kernels.order.sorting import take
from jaxnative._kernels.reduce import products, scans
from jaxnative.ops._ordering.sorting import Ordered
from jaxnative.ops._reductions import overflow


def _accumulate(
    kernel: Callable[[Array, int], Array], input: Array, dim: int, dtype: DType
) -> Array:
    check_kind(Kind.NUMERIC, dtype=dtype)
    axis = wrap_dim(dim, input.ndim)
    x = (input if kind_of(dtype) == Kind.COMPLEX else input.real).astype(dtype)
    return kernel(widen(x), axis).astype(dtype) if x.ndim else x


@op(dtype_from_out=True)
def cumsum(input: Tensor, dim: int, *, dtype: DTypeLike | None = None) -> Array:
    """The running sum along ``dim``, after a cast to ``dtype``. Integers widen as in ``sum``.

    >>> ops.cumsum(jnp.array([True, False, True]), 0)
    Array([1, 1, 2], dtype=int32)
    """
    result = _accumulate(scans.running_sum, input, dim, total_dtype(input, dtype))
    axis, (x, lines) = wrap_dim(dim, input.ndim), jnp.atleast_1d(input.real, result)
    if not overflow.sum_may_overflow(input.dtype, dtype, x.shape[axis]):
        return result
    return overflow.check_running_sum(x, lines, axis).reshape(input.shape)


@op(dtype_from_out=True)
def cumprod(input: Tensor, dim: int, *, dtype: DTypeLike | None = None) -> Array:
    """The running product along ``dim``, after a cast to ``dtype``. Integers widen as in ``sum``.

    >>> ops.cumprod(jnp.array([2.0, 3.0, 0.5]), 0)
    Array([2., 6., 3.], dtype=float32)
    """
    result = _accumulate(products.running_product, input, dim, total_dtype(input, dtype))
    if not overflow.product_may_overflow(input.dtype, dtype):
        return result
    estimates = cumprod(overflow.as_estimates(input.real, result.dtype), dim)
    return overflow.require_near(estimates, result)


@op
def logcumsumexp(input: Tensor, dim: int) -> Array:
    """``log(cumsum(exp(input)))`` along ``dim``, without overflow.

    >>> ops.logcumsumexp(jnp.array([-jnp.inf, 1000.0, 0.0]), 0).tolist()
    [-inf, 1000.0, 1000.0]
    """
    check_kind(Kind.INEXACT, input=input)
    return _accumulate(scans.running_logsumexp, input, dim, input.dtype)


def _running_extreme(input: Array, dim: int, largest: bool) -> Ordered:
    check_kind(Kind.ORDERED, input=input)
    axis = wrap_dim(dim, input.ndim)
    if input.ndim == 0:
        return Ordered(input, jnp.zeros((), index_dtype()))
    positions = scans.last_extreme_so_far(input, axis, largest)
    values = replicating(functools.partial(take, axis=axis), input, positions)
    return Ordered(values, positions.astype(index_dtype()))


@op
def cummax(input: Tensor, dim: int) -> Ordered:
    """The running maximum along ``dim``, and where it last occurred. A NaN stays from then on.

    >>> print(*ops.cummax(jnp.array([1, 3, 2, 3]), 0))
    [1 3 3 3] [0 1 1 3]
    """
    return _running_extreme(input, dim, largest=True)


@op
def cummin(input: Tensor, dim: int) -> Ordered:
    """The running minimum along ``dim``, and where it last occurred. A NaN stays from then on.

    >>> print(*ops.cummin(jnp.array([3, 1, 2, 1]), 0))
    [3 1 1 1] [0 1 1 3]
    """
    return _running_extreme(input, dim, largest=False)
