"""Sorting, and the top k."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dims import wrap_dim
from jaxnative._core.dtypes import Kind, check_kind, index_dtype
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._kernels.order.selection import top_positions
from jaxnative._kernels.order.sorting import sort_keys, sort_order, take
from jaxnative.ops._dimension_names import takes_names


class Ordered(NamedTuple):
    """Elements in order, and where each came from."""

    values: Array
    indices: Array


def _rows(input: Array, axis: int) -> Array:
    return jnp.moveaxis(jnp.atleast_1d(input), axis, -1)


def _gathered(input: Array, positions: Array, axis: int) -> Ordered:
    if input.ndim == 0:
        return Ordered(input, jnp.zeros((), index_dtype()))
    positions = jnp.moveaxis(positions, -1, axis)
    return Ordered(take(input, positions, axis), positions.astype(index_dtype()))


@takes_names
@op
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> Ordered:
    """Sorts along ``dim``. NaN counts as greatest. Ties keep their order, whatever ``stable`` is.

    >>> values, indices = ops.sort(jnp.array([2.0, jnp.nan, 1.0, 2.0]), descending=True)
    >>> print(values, indices)
    [nan  2.  2.  1.] [1 0 3 2]
    """
    check_kind(Kind.ORDERED, input=input)
    axis = wrap_dim(dim, input.ndim)
    keys = sort_keys(_rows(input, axis))
    return _gathered(input, sort_order(~keys if descending else keys), axis)


@takes_names
@op
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> Array:
    """The indices that ``sort`` returns.

    >>> ops.argsort(jnp.array([3, 1, 2]))
    Array([1, 2, 0], dtype=int32)
    """
    return sort(input, dim, descending, stable=stable).indices


@op
def msort(input: Tensor) -> Array:
    """The values, sorted along the first dimension.

    >>> ops.msort(jnp.array([[3, 0], [1, 2]])).tolist()
    [[1, 0], [3, 2]]
    """
    return sort(input, 0).values


@op
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Ordered:
    """The ``k`` largest or smallest elements along ``dim``: the start of a stable ``sort``.

    NaN counts as greatest. The result is in order, whatever ``sorted`` is.

    >>> values, indices = ops.topk(jnp.array([7, 0, 3], jnp.uint8), 2, largest=False)
    >>> print(values, indices)
    [0 3] [1 2]
    """
    check_kind(Kind.REAL, input=input)
    axis = wrap_dim(dim, input.ndim)
    rows = _rows(input, axis)
    if not 0 <= k <= rows.shape[-1]:
        raise ValueError(f"k must be in [0, {rows.shape[-1]}], the length of dim {dim}, got {k}")
    return _gathered(input, top_positions(rows, k, largest), axis)
