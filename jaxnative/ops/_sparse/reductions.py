"""Sums, products and norms of the stored entries of sparse tensors."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_shape, reduction_axes, wrap_dims
from jaxnative._core.dtypes import Kind, index_dtype, kind_of, real_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.reduction import total_dtype
from jaxnative._core.types import Dims, Scalar, Static, Tensor, Tree
from jaxnative._core.value_checks import require_or_mark
from jaxnative._kernels.order.grouping import compact
from jaxnative._kernels.reduce.norms import special_norm
from jaxnative._kernels.reduce.running import running_count
from jaxnative._kernels.reduce.segments import SHORT, identity, reduce_segments, suits_one_scatter
from jaxnative._kernels.sparse.coordinates import (
    cells_of,
    fill_padding,
    pick,
    put,
    summable,
    total,
    values_at,
)
from jaxnative._kernels.sparse.grouped_reductions import pool_norms, pool_products
from jaxnative.ops._reductions import overflow, totals
from jaxnative.ops._reductions.norms import as_norm_dtype, split_order, vector_norm
from jaxnative.tensors import SparseCOO, SparseCSR
from jaxnative.tensors._coo import assemble, coalesced, coo_entries, coordinates, merge_entries
from jaxnative.tensors._sparse import (
    SparseTensor,
    check_layout,
    check_structure,
    fit_capacity,
    real_entries,
    zero_padded,
)


def _split(x: SparseTensor, dims: tuple[int, ...]) -> tuple[list[int], tuple[int, ...]]:
    """The sparse dimensions that a reduction keeps, and the axes of the values that it reduces."""
    kept = [dim for dim in range(x.sparse_dim) if dim not in dims]
    return kept, tuple(dim - x.sparse_dim + 1 for dim in sorted(dims) if dim >= x.sparse_dim)


def _summed_dims(dim: Dims, ndim: int) -> tuple[int, ...]:
    return tuple(axis for axis in wrap_dims(dim, ndim) if axis < ndim)


def _is_exact(dtype: DTypeLike) -> bool:
    return kind_of(dtype) not in Kind.INEXACT


@op(jit=False)
def sparse_sum(
    input: SparseCOO,
    dim: Dims | None = None,
    *,
    dtype: DTypeLike | None = None,
    size: int | None = None,
    fill_value: Scalar = 0,
) -> Tensor:
    """Sums over ``dim``, or over everything. An empty ``dim`` only coalesces.

    The result is an array if no sparse dimension is left, and else a coalesced ``SparseCOO``,
    whose capacity under a transform is ``size``.

    >>> x = jaxnative.SparseCOO([[0, 2, 0], [0, 1, 1]], [1.0, 2.0, 4.0], (3, 2))
    >>> ops.sparse_sum(x, 1).to_dense()
    Array([5., 0., 2.], dtype=float32)
    """
    check_layout(SparseCOO, input=input)
    if dim is None:
        return _sum_of_all(input, dtype)
    result = _sum(input, dim, dtype)
    if not isinstance(result, SparseCOO):
        return result
    same_entries = input.is_coalesced and result.sparse_dim == input.sparse_dim
    return fit_capacity(result, size, fill_value, same_entries=same_entries)


@compiled
def _sum_of_all(input: SparseTensor, dtype: DTypeLike | None) -> Array:
    # Entries at one index add up in their own dtype, which matters unless both are inexact.
    is_exact = _is_exact(input.dtype) or _is_exact(total_dtype(input.values, dtype))
    return totals.sum((coalesced(input) if is_exact else coo_entries(input)).values, dtype=dtype)


@compiled
def _sum(input: SparseTensor, dim: Dims, dtype: DTypeLike | None) -> Any:
    x = coo_entries(input if dtype is None else input.astype(dtype))
    dtype = x.dtype
    kept, axes = _split(x, _summed_dims(dim, x.ndim))
    if not kept and _is_exact(dtype):
        return totals.sum(x.values, (0, *axes))
    values = widen(x.values)
    if not kept:
        return jnp.sum(values, (0, *axes)).astype(dtype)
    values = jnp.sum(values, axes, values.dtype)
    shape = (*x.shape[: x.sparse_dim], *values.shape[1:])
    return merge_entries(assemble(x.indices, values, x.nnz, shape, x.is_coalesced), kept).astype(
        dtype
    )


@op(jit=False)
def sparse_sum_backward(
    grad: Tensor, input: SparseCOO, dim: Dims, *, size: int | None = None, fill_value: Scalar = 0
) -> SparseCOO:
    """Gives each entry of the coalesced ``input`` the part of ``grad`` that it was summed into.

    ``grad`` is sparse if the result of ``sparse_sum`` is. Under a transform, an ``input`` that is
    not coalesced needs ``size``.

    >>> x = jaxnative.SparseCOO([[0, 2]], [1.0, 2.0], (3,))
    >>> ops.sparse_sum_backward(jnp.array(5.0), x, 0).to_dense()
    Array([5., 0., 5.], dtype=float32)
    """
    check_layout(SparseCOO, input=input)
    result: SparseCOO = _sum_backward(grad, input, dim)
    return fit_capacity(result, size, fill_value, same_entries=input.is_coalesced)


@compiled
def _sum_backward(grad: Tree, input: SparseTensor, dim: Dims) -> SparseCOO:
    x = coalesced(input)
    dims = _summed_dims(dim, x.ndim)
    kept, axes = _split(x, dims)
    shape = tuple(n for axis, n in enumerate(x.shape) if axis not in dims)
    if kept:
        check_layout(SparseCOO, grad=grad)
        check_structure(shape, len(kept), grad=grad)
        g = coo_entries(grad)
        indices, sizes, real, _ = coordinates(x, kept)
        values = values_at(indices, sizes, real, g.indices, g.values, real_entries(g))
    elif isinstance(grad, Array):
        check_shape(shape, grad=grad)
        values = grad[None]
    else:
        raise TypeError(f"grad must be an array, as the sum is, got a {type(grad).__name__}")
    values = jnp.broadcast_to(jnp.expand_dims(values, axes), x.values.shape)
    return assemble(x.indices, values, x.nnz, x.shape, True)


@op(jit=False)
def sparse_csr_sum(
    input: SparseCSR,
    dim: Dims,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
    size: int | None = None,
    fill_value: Scalar = 0,
) -> Tensor:
    """Sums a matrix over ``dim``, or over both dimensions for an empty one.

    With ``keepdim`` the result is a ``SparseCSR``. Without, it is a ``SparseCOO`` vector or a
    0-dim array. Under a transform, ``size`` is the capacity of a sparse result.

    >>> x = jaxnative.SparseCSR.from_dense(jnp.array([[1, 2], [0, 0], [0, 4]]))
    >>> ops.sparse_csr_sum(x, 1, True).values
    Array([3, 4], dtype=int32)
    """
    check_layout(SparseCSR, input=input)
    result = _reduce_matrix(input, "sum", dim, keepdim, dtype)
    return fit_capacity(result, size, fill_value) if isinstance(result, SparseTensor) else result


@op(jit=False)
def sparse_csr_prod(
    input: SparseCSR,
    dim: Dims,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
    size: int | None = None,
    fill_value: Scalar = 0,
) -> Tensor:
    """Like ``sparse_csr_sum``, for the product of the stored values. Of none it is 0, not 1.

    >>> x = jaxnative.SparseCSR.from_dense(jnp.array([[0, 1], [2, 3]]))
    >>> ops.sparse_csr_prod(x, 1).to_dense()
    Array([1, 6], dtype=int32)
    """
    check_layout(SparseCSR, input=input)
    result = _reduce_matrix(input, "prod", dim, keepdim, dtype)
    return fit_capacity(result, size, fill_value) if isinstance(result, SparseTensor) else result


@compiled
def _reduce_matrix(
    input: SparseTensor, reduce: str, dim: Dims, keepdim: bool, dtype: DTypeLike | None
) -> Any:
    if input.ndim != 2:
        raise ValueError(f"input must have 2 dimensions, got shape {input.shape}")
    matrix: Any = zero_padded(input if dtype is None else input.astype(dtype))
    dtype = index_dtype() if _is_exact(matrix.dtype) else matrix.dtype
    # As in PyTorch, a product of narrow integers wraps before it is widened.
    terms = summable(matrix.values if reduce == "prod" else matrix.values.astype(dtype))
    dims = reduction_axes(dim, 2)
    # The same reduction in floats tells whether 32 bits wrapped where PyTorch's 64 would not.
    may_wrap = overflow.is_narrowed(matrix.dtype) and terms.dtype == dtype
    estimates = overflow.as_estimates(matrix.values, dtype) if may_wrap else None
    if dims == (0,):
        combine = total if reduce == "sum" else pool_products

        def by_column(terms: Array) -> SparseCOO:
            return merge_entries(coo_entries(matrix.with_values(terms)), [1], combine)

        vector = by_column(terms).astype(dtype)
        if estimates is not None:
            values = overflow.require_near(by_column(estimates).values, vector.values)
            vector = vector.with_values(values)
        if not keepdim:
            return vector
        pointers, columns, values = _one_row(vector.nnz), vector.indices[0], vector.values
    else:
        offsets = matrix.crow_indices if dims == (1,) else _one_row(matrix.nnz)
        pointers, values = _reduce_rows(reduce, terms, offsets)
        if estimates is not None:
            values = overflow.require_near(_reduce_rows(reduce, estimates, offsets)[1], values)
        columns, values = jnp.zeros_like(values, offsets.dtype), values.astype(dtype)
    shape = tuple(1 if axis in dims else n for axis, n in enumerate(input.shape))
    pointers, columns = (x.astype(matrix.crow_indices.dtype) for x in (pointers, columns))
    result = SparseCSR._assemble(pointers, columns, values, shape)
    if keepdim:
        return result
    x = coo_entries(result)
    if dims == (1,):
        return assemble(x.indices[:1], x.values, x.nnz, shape[:1], True)
    return jnp.sum(x.values, dtype=dtype)


def _one_row(nnz: Array) -> Array:
    return jnp.pad(nnz[None], (1, 0))


def _reduce_rows(reduce: str, values: Array, offsets: Array) -> tuple[Array, Array]:
    """The pointers and the values of a column that has an entry for each row that has any."""
    room = min(len(values), len(offsets) - 1)

    def by_segments() -> tuple[Array, Array]:
        rows, seen = compact(jnp.diff(offsets) > 0, room)
        initial = jnp.asarray(identity(reduce), values.dtype)
        results = reduce_segments(reduce, values[:, None], offsets, initial)[:, 0]
        return jnp.pad(seen, (1, 0)).astype(offsets.dtype), pick(results, rows)

    def by_ranks() -> tuple[Array, Array]:
        """Numbers the non-empty rows by their distinct offsets. An empty row shares the next's."""
        starts = put(jnp.ones_like(offsets, bool), offsets, len(values) + 1)
        ranks = running_count(starts, len(starts), offsets.dtype) - 1
        return pick(ranks, offsets), total(values, ranks[:-1], room)

    if reduce != "sum" or len(values) >= SHORT * len(offsets):
        return by_segments()
    column: tuple[Array, Array] = lax.cond(suits_one_scatter(offsets), by_ranks, by_segments)
    return column


@op(jit=False)
def native_norm(
    input: SparseCOO,
    p: Scalar | None = 2,
    dim: Dims | None = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
) -> Array:
    """The vector norm of order ``p`` of the stored values, once coalesced, over ``dim``.

    The result is an array. Over some of the dimensions, it is 0 where nothing is stored.

    >>> ops.native_norm(jaxnative.SparseCOO([[0, 5, 0]], [1.0, 4.0, 2.0], (9,)))
    Array(5., dtype=float32)
    """
    check_layout(SparseCOO, input=input)
    return _norm(input, *split_order("p", 2 if p is None else p), dim, keepdim, dtype)


@compiled
def _norm(
    input: SparseTensor,
    special: Static[float | None],
    order: Scalar | None,
    dim: Dims | None,
    keepdim: bool,
    dtype: DTypeLike | None,
) -> Array:
    x = coalesced(input)
    values = as_norm_dtype(x.values, dtype)
    # The norm of one element is its magnitude, with a gradient of 0 at 0.
    sizes = special_norm(widen(values), 1, ())
    p = scalar_as("p", order, sizes.dtype) if special is None else special
    dims = reduction_axes(dim, x.ndim)
    if len(dims) < x.ndim:
        result = _partial_norms(x, sizes, p, dims)
    else:
        message = "order {p} is undefined over no entries"
        require_or_mark((x.nnz > 0) | ((p >= 0) & (p < math.inf)), message, p=p)
        sizes = fill_padding(real_entries(x), sizes, jnp.where(p < 0, math.inf, 0))
        result = vector_norm(sizes, special, order, None, False, None)
    return (jnp.expand_dims(result, dims) if keepdim else result).astype(real_dtype(values.dtype))


def _partial_norms(x: SparseCOO, sizes: Array, p: float | Array, dims: tuple[int, ...]) -> Array:
    kept, axes = _split(x, dims)
    indices, lengths, real, _ = coordinates(x, kept)
    width = math.prod(sizes.shape[axis] for axis in axes)
    sizes = jnp.moveaxis(sizes, axes, range(1, 1 + len(axes)))
    dense = sizes.shape[1 + len(axes) :]
    if math.prod(lengths) > jnp.iinfo(index_dtype()).max:
        raise ValueError(f"dim {dims} leaves a dense result of shape {(*lengths, *dense)}")
    pools = jnp.repeat(cells_of(indices, lengths, real), width)
    norms = pool_norms(sizes.reshape(len(pools), *dense), pools, math.prod(lengths), p)
    return norms.reshape(*lengths, *dense)
