"""The element of a given rank, the median, and the most frequent element."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, overload

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dtypes import Kind, check_kind, index_dtype, kind_of
from jaxnative._core.op import op
from jaxnative._core.reduction import Axes, reduce
from jaxnative._core.types import Tensor
from jaxnative._kernels.order.selection import ranked_positions
from jaxnative._kernels.order.sorting import (
    position_dtype,
    positions_like,
    sort_keys,
    sort_order,
    take,
)
from jaxnative._kernels.reduce.extremes import first_extreme, shared_by_ties
from jaxnative._kernels.reduce.scans import running_max
from jaxnative.ops._ordering.sorting import Ordered


def _select(locate: Callable[[Array], Array], input: Array, dim: int, keepdim: bool) -> Ordered:
    """``locate`` finds one position in each row, and keeps the last axis."""

    def kernel(x: Array, axes: Axes) -> Ordered:
        rows = jnp.moveaxis(x, axes[0], -1) if axes else x[None]
        positions = locate(lax.stop_gradient(rows))
        return Ordered(take(rows, positions)[..., 0], positions[..., 0].astype(index_dtype()))

    return reduce(kernel, input, dim, keepdim, needs_elements=True)


@op
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Ordered:
    """The ``k``-th smallest element along ``dim``, counted from 1 as in a stable ``sort``.

    >>> print(*ops.kthvalue(jnp.array([5, 1, 3]), 2))
    3 2
    """
    check_kind(Kind.REAL, input=input)

    def locate(rows: Array) -> Array:
        length = rows.shape[-1]
        if not 1 <= k <= length:
            raise ValueError(f"k must be in [1, {length}], the length of dim {dim}, got {k}")
        return ranked_positions(rows, jnp.full_like(rows[..., :1], k - 1, position_dtype(length)))[
            0
        ]

    return _select(locate, input, dim, keepdim)


def _middle(rows: Array, skip_nan: bool) -> Array:
    length = rows.shape[-1]
    nans = jnp.sum(jnp.isnan(rows), -1, position_dtype(length), keepdims=True)
    numbers = length - nans  # Also the rank of the first NaN, since NaN sorts last.
    is_nan = numbers == 0 if skip_nan else nans > 0
    return ranked_positions(rows, jnp.where(is_nan, numbers, (numbers - 1) >> 1))[0]


def _median(input: Array, dim: int | None, keepdim: bool, skip_nan: bool) -> Ordered | Array:
    check_kind(Kind.REAL, input=input)
    locate = functools.partial(_middle, skip_nan=skip_nan)
    if dim is not None:
        return _select(locate, input, dim, keepdim)
    if keepdim:
        raise TypeError(f"keepdim={keepdim} needs a dim")
    if input.size == 0:
        if kind_of(input.dtype) != Kind.FLOAT:
            raise ValueError(f"an integer input must not be empty, got shape {input.shape}")
        return jnp.full((), jnp.nan, input.dtype)
    rule = functools.partial(shared_by_ties, axes=(0,))
    return with_derivatives(lambda x: take(x, locate(x))[0], rule)(input.ravel())


@overload
def median(input: Tensor) -> Array: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> Ordered: ...
@op
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of the middle two. It is NaN if any element is.

    - ``median(input)`` takes all elements, and ties share the gradient.
    - ``median(input, dim)`` gives values and indices. Ties go as in a stable ``sort``.

    >>> ops.median(jnp.array([4.0, 1.0, 3.0, 2.0]))
    Array(2., dtype=float32)
    """
    return _median(input, dim, keepdim, skip_nan=False)


@overload
def nanmedian(input: Tensor) -> Array: ...
@overload
def nanmedian(input: Tensor, dim: int, keepdim: bool = False) -> Ordered: ...
@op
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Like ``median``, of the elements that are not NaN. It is NaN if there are none.

    >>> print(*ops.nanmedian(jnp.array([jnp.nan, 3.0, 1.0]), 0))
    1.0 2
    """
    return _median(input, dim, keepdim, skip_nan=True)


@op
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Ordered:
    """The smallest of the most frequent elements along ``dim``, and where it last occurs.

    Every NaN is distinct, and counts as greatest.

    >>> print(*ops.mode(jnp.array([7, 2, 7, 2, 1])))
    2 3
    """
    check_kind(Kind.ORDERED, input=input)

    def locate(rows: Array) -> Array:
        order, last = sort_order(sort_keys(rows)), rows.ndim - 1
        ordered, positions = take(rows, order), positions_like(rows)
        keys = sort_keys(ordered)
        starts = (keys != jnp.concatenate([keys[..., :1], keys[..., :-1]], -1)) | jnp.isnan(ordered)
        repeats = positions - running_max(jnp.where(starts, positions, 0), last)
        return take(order, first_extreme(repeats, last, True, order.dtype))

    return _select(locate, input, dim, keepdim)
