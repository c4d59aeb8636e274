"""Sparse matrices that point to where each row, or each column, starts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.errors import entry_point, named_errors
from jaxnative._core.pytrees import register
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._kernels.reduce.extremes import is_nonzero
from jaxnative._kernels.reduce.running import running_count
from jaxnative._kernels.reduce.segments import buckets_of
from jaxnative._kernels.sparse.coordinates import fill_padding, total
from jaxnative.tensors._arrays import as_array, marked_if_invalid
from jaxnative.tensors._coo import SparseCOO, assemble, coo_entries, from_dense, merge_entries
from jaxnative.tensors._sparse import SparseTensor, fit_capacity, real_entries, zero_padded
from jaxnative.tensors._sparse_checks import as_indices, as_shape, check_compressed

if TYPE_CHECKING:
    from jax.experimental.sparse import BCSR


class Compressed(SparseTensor):
    """A matrix whose arrays are its pointers, its other indices and its values, in that order."""

    _dim: ClassVar[int]
    """The dimension that the pointers stand for."""

    def _initialise(self, pointers: Tensor, indices: Tensor, values: Tensor, shape: Dims) -> None:
        with named_errors(type(self).__name__):
            pointers, indices = map(as_indices, self._arrays, (pointers, indices))
            values, shape = as_array("values", values), as_shape("shape", shape)
            valid = check_compressed(pointers, indices, values, shape, self._dim, self._arrays)
        vars(self).update(
            vars(marked_if_invalid(self._assemble(pointers, indices, values, shape), valid))
        )

    @classmethod
    def _assemble(
        cls, pointers: Array, indices: Array, values: Array, shape: tuple[int, ...]
    ) -> Self:
        dtype = max(pointers.dtype, indices.dtype)
        arrays = (pointers.astype(dtype), indices.astype(dtype), values)
        return cls._build(**dict(zip(cls._arrays, arrays, strict=True)), shape=shape)

    @property
    def _pointers(self) -> Array:
        pointers: Array = vars(self)[self._entry_counts]
        return pointers

    @property
    def nnz(self) -> Array:
        return lax.index_in_dim(self._pointers, -1, self._pointers.ndim - 1, keepdims=False)

    @property
    def sparse_dim(self) -> int:
        return 2

    @classmethod
    def from_dense(
        cls, array: Tensor, *, dense_dim: int = 0, size: int | None = None, fill_value: Scalar = 0
    ) -> Self:
        """Stores each slice over the last ``dense_dim`` dimensions that is not all zeros."""
        with named_errors(f"{cls.__name__}.from_dense"):
            result: Self = _from_dense(array, dense_dim, size, cls)
            return fit_capacity(result, size, fill_value)

    @classmethod
    def _convert(cls, tensor: SparseTensor) -> Self:
        result: Self = _compress(tensor, cls)
        return result

    def _as_coo(self) -> SparseCOO:
        lines = fill_padding(real_entries(self), buckets_of(self._pointers, self.capacity) - 1)
        rows = [lines, vars(self)[self._entry_indices]]
        indices = jnp.stack(rows[::-1] if self._dim else rows)
        return assemble(indices, self.values, self.nnz, self.shape, self._dim == 0)


@register
class SparseCSR(Compressed):
    """A sparse matrix in which row ``i`` has the entries from ``crow_indices[i]`` up to the next.

    ``col_indices`` must increase within a row. Dimensions of ``shape`` after the first two are
    dense, and follow in the shape of ``values``.

    >>> jaxnative.SparseCSR([0, 2, 3], [0, 2, 1], [1, 2, 3], (2, 3)).to_dense()
    Array([[1, 0, 2],
           [0, 3, 0]], dtype=int32)
    """

    layout = "sparse_csr"
    _arrays = ("crow_indices", "col_indices", "values")
    _entry_indices = "col_indices"
    _entry_counts = "crow_indices"
    _dim = 0

    crow_indices: Array
    col_indices: Array

    def __init__(
        self, crow_indices: Tensor, col_indices: Tensor, values: Tensor, shape: Dims
    ) -> None:
        self._initialise(crow_indices, col_indices, values, shape)

    @classmethod
    @entry_point
    def from_bcsr(cls, matrix: BCSR) -> SparseCSR:
        """Coalesces the entries of a ``BCSR``."""
        from jax.experimental.sparse import BCSR

        if not isinstance(matrix, BCSR):
            raise TypeError(f"matrix must be a BCSR, got {type(matrix).__name__}")
        result = cls._convert(SparseCOO.from_bcoo(matrix.to_bcoo()))
        return fit_capacity(result, None, same_entries=True)

    @entry_point
    def to_bcsr(self) -> BCSR:
        """The same entries as a ``jax.experimental.sparse.BCSR``."""
        from jax.experimental.sparse import BCSR

        x = self.to_csr()
        columns = fill_padding(real_entries(x), x.col_indices, x.shape[1])
        arrays = (x.values, columns, x.crow_indices)
        return BCSR(arrays, shape=x.shape, indices_sorted=True, unique_indices=True)


@register
class SparseCSC(Compressed):
    """Like ``SparseCSR``, with the parts of rows and columns exchanged.

    >>> jaxnative.SparseCSC([0, 1, 2, 3], [0, 1, 0], [1, 3, 2], (2, 3)).to_dense()
    Array([[1, 0, 2],
           [0, 3, 0]], dtype=int32)
    """

    layout = "sparse_csc"
    _arrays = ("ccol_indices", "row_indices", "values")
    _entry_indices = "row_indices"
    _entry_counts = "ccol_indices"
    _dim = 1

    ccol_indices: Array
    row_indices: Array

    def __init__(
        self, ccol_indices: Tensor, row_indices: Tensor, values: Tensor, shape: Dims
    ) -> None:
        self._initialise(ccol_indices, row_indices, values, shape)


def pointers_of(lengths: Array, most: int) -> Array:
    """The start of each line of these ``lengths``, and their total, which is at most ``most``."""
    return jnp.pad(running_count(lengths, most, lengths.dtype), (1, 0))


def _check_matrix(cls: type[Compressed], shape: tuple[int, ...], sparse_dim: int) -> None:
    if sparse_dim != 2:
        raise ValueError(
            f"a {cls.__name__} has 2 sparse dimensions, got {sparse_dim} in the shape {shape}"
        )


@compiled
def _compress(tensor: SparseTensor, cls: type[Compressed]) -> Any:
    _check_matrix(cls, tensor.shape, tensor.sparse_dim)
    if isinstance(tensor, cls):
        return zero_padded(tensor)
    x = merge_entries(coo_entries(tensor), (cls._dim, 1 - cls._dim))
    lines, indices = x.indices
    pointers = pointers_of(
        total(real_entries(x).astype(lines.dtype), lines, x.shape[0]), x.capacity
    )
    return cls._assemble(pointers, indices, x.values, tensor.shape)


@compiled
def _from_dense(array: Tensor, dense_dim: int, size: int | None, cls: type[Compressed]) -> Any:
    _check_matrix(cls, array.shape, array.ndim - dense_dim)
    by_line = jnp.swapaxes(array, 0, cls._dim)
    x = from_dense(by_line, dense_dim, size)
    # Counted from the dense array, so that the pointers include entries that did not fit the
    # capacity.
    wanted = jnp.any(is_nonzero(by_line), tuple(range(2, array.ndim)))
    pointers = pointers_of(jnp.sum(wanted, 1, x.indices.dtype), wanted.size)
    return cls._assemble(pointers, x.indices[1], x.values, array.shape)
