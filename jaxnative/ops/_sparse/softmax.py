"""Softmax over the stored entries of a sparse tensor. The others count as minus infinity."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import wrap_dim
from jaxnative._core.dtypes import DEFAULT_FLOAT, Kind, check_kind, check_same_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.types import Scalar
from jaxnative._kernels.sparse.coordinates import pools_of, values_at
from jaxnative._kernels.sparse.grouped_reductions import pool_softmax, pool_totals
from jaxnative.ops._dimension_names import takes_names
from jaxnative.tensors import SparseCOO
from jaxnative.tensors._coo import coalesced, coo_entries, coordinates
from jaxnative.tensors._sparse import (
    LAYOUTS,
    S,
    SparseTensor,
    check_layout,
    check_structure,
    fit_capacity,
    real_entries,
)


@takes_names
@op(jit=False)
def sparse_softmax(
    input: S,
    dim: int,
    dtype: DTypeLike | bool | None = None,
    *,
    half_to_float: bool = False,
    size: int | None = None,
    fill_value: Scalar = 0,
) -> S:
    """Coalesces, and normalises the exponentials of the stored values along ``dim``.

    The result has the layout of ``input``.

    Args:
        dtype: What to cast to first. As in PyTorch, a bool in its place is ``half_to_float``.
        half_to_float: Gives float32 for a half-precision input.
        size: The result's capacity, which a transform needs if ``input`` is not coalesced.

    >>> x = jaxnative.SparseCOO([[0, 0, 1], [0, 2, 1]], [3.0, 3.0, -1.0], (2, 3))
    >>> ops.sparse_softmax(x, 1).to_dense()
    Array([[0.5, 0. , 0.5],
           [0. , 1. , 0. ]], dtype=float32)
    """
    check_layout(*LAYOUTS.values(), input=input)
    result = _softmax(input, dim, *_options(dtype, half_to_float), log=False)
    return _in_layout_of(input, result, size, fill_value)


@takes_names
@op(jit=False)
def sparse_log_softmax(
    input: S,
    dim: int,
    dtype: DTypeLike | bool | None = None,
    *,
    half_to_float: bool = False,
    size: int | None = None,
    fill_value: Scalar = 0,
) -> S:
    """The logarithms of the values of ``sparse_softmax``. What is not stored stays so.

    >>> x = jaxnative.SparseCOO([[0, 2]], [3.0, 3.0], (3,))
    >>> jnp.exp(ops.sparse_log_softmax(x, 0).values)
    Array([0.5, 0.5], dtype=float32)
    """
    check_layout(*LAYOUTS.values(), input=input)
    result = _softmax(input, dim, *_options(dtype, half_to_float), log=True)
    return _in_layout_of(input, result, size, fill_value)


def _in_layout_of(source: S, result: SparseCOO, size: int | None, fill_value: Scalar) -> S:
    """Converts ``result``, which has the coalesced indices of ``source``, to its layout."""
    converted: S = type(source)._convert(result)
    return fit_capacity(converted, size, fill_value, same_entries=source._is_distinct)


def _options(dtype: DTypeLike | bool | None, half_to_float: bool) -> tuple[DTypeLike | None, bool]:
    return (None, dtype) if isinstance(dtype, bool) else (dtype, half_to_float)


def _axis(x: SparseCOO, dim: int) -> int:
    if x.ndim == 0:
        raise IndexError(f"dim must name a dimension, got {dim} for a 0-dim tensor")
    return wrap_dim(dim, x.ndim)


def _pools(x: SparseCOO, dim: int) -> tuple[Array, int]:
    """Groups the entries that differ only along the sparse dimension ``dim``."""
    return pools_of(*coordinates(x, [other for other in range(x.sparse_dim) if other != dim]))


@compiled
def _softmax(
    input: SparseTensor, dim: int, dtype: DTypeLike | None, half_to_float: bool, log: bool
) -> SparseCOO:
    if half_to_float:
        if dtype is not None or widen(input.values).dtype == input.dtype:
            raise TypeError(f"half_to_float needs half precision and no dtype, got {input.dtype}")
        dtype = DEFAULT_FLOAT
    x = coo_entries(input if dtype is None else input.astype(dtype))
    check_kind(Kind.FLOAT, input=x.values)
    dim, dtype = _axis(x, dim), x.dtype
    x = coalesced(x.with_values(widen(x.values)))
    if dim < x.sparse_dim:
        values = pool_softmax(x.values, *_pools(x, dim), log)
    else:
        dense: Callable[[Array, int], Array] = jax.nn.log_softmax if log else jax.nn.softmax
        values = dense(x.values, dim - x.sparse_dim + 1)
    return x.with_values(values.astype(dtype))


@op(jit=False)
def sparse_softmax_backward_data(
    grad_output: SparseTensor,
    output: S,
    dim: int,
    input: SparseTensor,
    *,
    size: int | None = None,
    fill_value: Scalar = 0,
) -> S:
    """The gradient of ``sparse_softmax``, at the entries of ``output``. ``input`` is not read.

    Under a transform, an ``output`` that is not coalesced needs ``size``.

    >>> x = jaxnative.SparseCOO([[0, 2]], [3.0, 3.0], (3,))
    >>> grad = x.with_values(jnp.array([4.0, 0.0]))
    >>> ops.sparse_softmax_backward_data(grad, ops.sparse_softmax(x, 0), 0, x).values
    Array([ 1., -1.], dtype=float32)
    """
    check_layout(*LAYOUTS.values(), grad_output=grad_output, output=output)
    result = _softmax_backward(grad_output, output, dim, log=False)
    return _in_layout_of(output, result, size, fill_value)


@op(jit=False)
def sparse_log_softmax_backward_data(
    grad_output: SparseTensor,
    output: S,
    dim: int,
    input: SparseTensor,
    *,
    size: int | None = None,
    fill_value: Scalar = 0,
) -> S:
    """Like ``sparse_softmax_backward_data``, for ``sparse_log_softmax``.

    >>> x = jaxnative.SparseCOO([[0, 2]], [3.0, 3.0], (3,))
    >>> grad = x.with_values(jnp.array([4.0, 0.0]))
    >>> ops.sparse_log_softmax_backward_data(grad, ops.sparse_log_softmax(x, 0), 0, x).values
    Array([ 2., -2.], dtype=float32)
    """
    check_layout(*LAYOUTS.values(), grad_output=grad_output, output=output)
    result = _softmax_backward(grad_output, output, dim, log=True)
    return _in_layout_of(output, result, size, fill_value)


@compiled
def _softmax_backward(
    grad_output: SparseTensor, output: SparseTensor, dim: int, log: bool
) -> SparseCOO:
    check_structure(output.shape, output.sparse_dim, grad_output=grad_output)
    check_kind(Kind.FLOAT, output=output.values)
    check_same_dtype(output=output.values, grad_output=grad_output.values)
    x = coalesced(output)
    dim = _axis(x, dim)
    y, g = widen(x.values), _aligned(coo_entries(grad_output), x)
    terms = g if log else g * y
    if dim < x.sparse_dim:
        sums = pool_totals(terms, *_pools(x, dim))
    else:
        sums = jnp.sum(terms, dim - x.sparse_dim + 1, keepdims=True)
    return x.with_values((g - jnp.exp(y) * sums if log else y * (g - sums)).astype(x.dtype))


def _aligned(source: SparseCOO, x: SparseCOO) -> Array:
    """The values of ``source`` at the entries of the coalesced ``x``."""

    def search(values: Array) -> Array:
        indices, sizes, real, _ = coordinates(x, range(x.sparse_dim))
        return values_at(indices, sizes, real, source.indices, values, real_entries(source))

    if source.capacity != x.capacity:
        return search(widen(source.values))
    same = (source.nnz == x.nnz) & jnp.all(source.indices == x.indices)
    result: Array = lax.cond(same, lambda values: values, search, widen(source.values))
    return result
