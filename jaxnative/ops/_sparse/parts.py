"""Copies of the arrays that a sparse tensor is made of."""

from __future__ import annotations

from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.op import op
from jaxnative._core.value_checks import is_traced
from jaxnative._xla.host import to_host
from jaxnative.ops._shape.copies import clone
from jaxnative.ops._sparse.structure import is_full
from jaxnative.tensors import SparseCOO, SparseCSC, SparseCSR
from jaxnative.tensors._sparse import (
    LAYOUTS,
    SparseTensor,
    check_layout,
    zero_padded,
)


def _copy_of(input: SparseTensor, name: str, *accepted: type[SparseTensor]) -> Array:
    """One array of the trimmed ``input``, without the work of copying the others."""
    check_layout(*accepted, input=input)
    if is_full(input):
        return clone(getattr(input, name))
    array, nnz = _cleared_array(input, name)
    if name not in ("values", input._entry_indices) or is_traced(nnz):
        return array
    return lax.slice_in_dim(array, 0, int(to_host(nnz)), axis=0 if name == "values" else -1)


@compiled
def _cleared_array(input: SparseTensor, name: str) -> tuple[Array, Array]:
    return getattr(zero_padded(input), name), input.nnz


def _check_coalesced(input: SparseTensor) -> None:
    if isinstance(input, SparseCOO) and not input.is_coalesced:
        raise ValueError("input must be coalesced; call its coalesce() first")


@op(jit=False)
def _indices_copy(input: SparseCOO) -> Array:
    """The indices as they are stored, with a row for each sparse dimension.

    >>> x = jaxnative.SparseCOO([[2, 0, 2]], [1, 2, 3], (4,))
    >>> ops._indices_copy(x)
    Array([[2, 0, 2]], dtype=int32)
    """
    return _copy_of(input, "indices", SparseCOO)


@op(jit=False)
def _values_copy(input: SparseCOO) -> Array:
    """The values as they are stored, repeated indices included.

    >>> x = jaxnative.SparseCOO([[2, 0, 2]], [1, 2, 3], (4,))
    >>> ops._values_copy(x)
    Array([1, 2, 3], dtype=int32)
    """
    return _copy_of(input, "values", SparseCOO)


@op(jit=False)
def indices_copy(input: SparseCOO) -> Array:
    """The indices of a coalesced tensor. Under a transform, any padding follows as zeros.

    >>> x = jaxnative.SparseCOO([[2, 0, 2]], [1, 2, 3], (4,))
    >>> ops.indices_copy(x.coalesce())
    Array([[0, 2]], dtype=int32)
    """
    _check_coalesced(input)
    return _indices_copy(input)


@op(jit=False)
def values_copy(input: SparseCOO | SparseCSR | SparseCSC) -> Array:
    """The values of a coalesced tensor. Under a transform, any padding follows as zeros.

    >>> ops.values_copy(jaxnative.SparseCSC.from_dense(jnp.array([[0, 1], [2, 3]])))
    Array([2, 1, 3], dtype=int32)
    """
    _check_coalesced(input)
    return _copy_of(input, "values", *LAYOUTS.values())


@op(jit=False)
def crow_indices_copy(input: SparseCSR) -> Array:
    """Where each row's entries start, and where those of the last one end.

    >>> x = jaxnative.SparseCSR.from_dense(jnp.array([[0, 1], [2, 3]]))
    >>> ops.crow_indices_copy(x)
    Array([0, 1, 3], dtype=int32)
    """
    return _copy_of(input, "crow_indices", SparseCSR)


@op(jit=False)
def col_indices_copy(input: SparseCSR) -> Array:
    """The column of each entry.

    >>> x = jaxnative.SparseCSR.from_dense(jnp.array([[0, 1], [2, 3]]))
    >>> ops.col_indices_copy(x)
    Array([1, 0, 1], dtype=int32)
    """
    return _copy_of(input, "col_indices", SparseCSR)


@op(jit=False)
def ccol_indices_copy(input: SparseCSC) -> Array:
    """Where each column's entries start, and where those of the last one end.

    >>> x = jaxnative.SparseCSC.from_dense(jnp.array([[0, 1], [2, 3]]))
    >>> ops.ccol_indices_copy(x)
    Array([0, 1, 3], dtype=int32)
    """
    return _copy_of(input, "ccol_indices", SparseCSC)


@op(jit=False)
def row_indices_copy(input: SparseCSC) -> Array:
    """The row of each entry.

    >>> x = jaxnative.SparseCSC.from_dense(jnp.array([[0, 1], [2, 3]]))
    >>> ops.row_indices_copy(x)
    Array([1, 0, 1], dtype=int32)
    """
    return _copy_of(input, "row_indices", SparseCSC)
