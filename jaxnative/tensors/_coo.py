"""Sparse tensors that list the coordinates of each entry."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import index_dtype
from jaxnative._core.errors import entry_point, named_errors
from jaxnative._core.pytrees import register
from jaxnative._core.sizes import capacity
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._kernels.order.grouping import compact
from jaxnative._kernels.reduce.extremes import is_nonzero
from jaxnative._kernels.sparse.coordinates import (
    pick,
    put,
    ranks_of,
    stack,
    total,
    unravel,
)
from jaxnative.tensors._arrays import as_array, marked_if_invalid
from jaxnative.tensors._sparse import SparseTensor, fit_capacity, real_entries, zero_padded
from jaxnative.tensors._sparse_checks import as_indices, as_shape, check_coo

if TYPE_CHECKING:
    from jax.experimental.sparse import BCOO


@register
class SparseCOO(SparseTensor):
    """A sparse tensor in which ``values[i]`` lies at ``indices[:, i]``.

    Entries may come in any order, and those at one index add up. ``indices`` has a row for each
    leading dimension of ``shape``; the others are dense, and follow in the shape of ``values``.
    ``is_coalesced`` states that the entries are distinct and in row-major order.

    >>> jaxnative.SparseCOO([[1, 0, 1], [2, 0, 2]], [1.0, 2.0, 3.0], (2, 3)).coalesce()
    SparseCOO(
        indices=[[0 1]
                 [0 2]],
        values=[2. 4.],
        nnz=2,
        shape=(2, 3),
        is_coalesced=True,
        dtype=float32,
    )
    """

    layout = "sparse_coo"
    _arrays = ("indices", "values", "_nnz")
    _static = ("shape", "is_coalesced")
    _entry_indices = "indices"
    _entry_counts = "_nnz"

    indices: Array
    is_coalesced: bool
    _nnz: Array

    def __init__(
        self, indices: Tensor, values: Tensor, shape: Dims, *, is_coalesced: bool = False
    ) -> None:
        with named_errors("SparseCOO"):
            indices, values = as_indices("indices", indices), as_array("values", values)
            shape = as_shape("shape", shape)
            valid = check_coo(indices, values, shape, is_coalesced)
        nnz = jnp.asarray(np.array(len(values), index_dtype()))
        tensor = assemble(indices, values, nnz, shape, is_coalesced)
        vars(self).update(vars(marked_if_invalid(tensor, valid)))

    @property
    def nnz(self) -> Array:
        return self._nnz

    @property
    def sparse_dim(self) -> int:
        return self.indices.shape[-2]

    @classmethod
    @entry_point
    def from_dense(
        cls, array: Tensor, *, dense_dim: int = 0, size: int | None = None, fill_value: Scalar = 0
    ) -> SparseCOO:
        """Stores each slice over the last ``dense_dim`` dimensions that is not all zeros."""
        return fit_capacity(from_dense(array, dense_dim, size), size, fill_value)

    @entry_point
    def coalesce(self, *, size: int | None = None, fill_value: Scalar = 0) -> SparseCOO:
        """Sorts the entries, and adds up those at one index."""
        return fit_capacity(coalesced(self), size, fill_value, same_entries=self.is_coalesced)

    @classmethod
    @entry_point
    def from_bcoo(cls, matrix: BCOO) -> SparseCOO:
        """The entries of a ``BCOO``, for which an index out of range marks padding."""
        from jax.experimental.sparse import BCOO

        if not isinstance(matrix, BCOO):
            raise TypeError(f"matrix must be a BCOO, got {type(matrix).__name__}")
        flat: Any = matrix.update_layout(n_batch=0) if matrix.n_batch else matrix
        is_coalesced = bool(flat.indices_sorted and flat.unique_indices and not matrix.n_batch)
        result = _in_range(flat.indices, flat.data, as_shape("shape", flat.shape), is_coalesced)
        return fit_capacity(result, None, same_entries=True)

    @entry_point
    def to_bcoo(self) -> BCOO:
        """The same entries as a ``jax.experimental.sparse.BCOO``."""
        from jax.experimental.sparse import BCOO

        x = self.to_coo()
        flags = dict.fromkeys(("indices_sorted", "unique_indices"), x.is_coalesced)
        return BCOO((x.values, _padded_out_of_range(x)), shape=x.shape, **flags)

    @property
    def _is_distinct(self) -> bool:
        return self.is_coalesced

    @classmethod
    def _convert(cls, tensor: SparseTensor) -> SparseCOO:
        return _to_coo(tensor)

    def _as_coo(self) -> SparseCOO:
        return self


def assemble(
    indices: Array, values: Array, nnz: Array, shape: Sequence[int], is_coalesced: bool
) -> SparseCOO:
    """A ``SparseCOO`` of arrays that are known to be well formed."""
    return SparseCOO._build(
        indices=indices.astype(index_dtype()),
        values=values,
        _nnz=nnz.astype(index_dtype()),
        shape=tuple(shape),
        is_coalesced=is_coalesced or len(values) < 2,
    )


def coo_entries(tensor: SparseTensor) -> SparseCOO:
    """The entries of a tensor of any layout, with zeros for padding."""
    entries: SparseCOO = zero_padded(tensor)._as_coo()
    return entries


_to_coo = compiled(name="to_coo")(coo_entries)


def coordinates(x: SparseCOO, dims: Sequence[int]) -> tuple[Array, list[int], Array, bool]:
    """The indices of ``x`` along ``dims`` alone, as the arguments of ``ranks_of``."""
    is_sorted = not dims or (x.is_coalesced and list(dims) == list(range(len(dims))))
    indices = stack([x.indices[dim] for dim in dims], x.indices)
    return indices, [x.shape[dim] for dim in dims], real_entries(x), is_sorted


def merge_entries(
    x: SparseCOO, dims: Sequence[int], combine: Callable[[Array, Array, int], Array] = total
) -> SparseCOO:
    """Keeps the sparse ``dims``, in that order, and combines the entries that then coincide."""
    if x.is_coalesced and list(dims) == list(range(x.sparse_dim)):
        return x
    indices, sizes, real, is_sorted = coordinates(x, dims)
    ranks, nnz = ranks_of(indices, sizes, real, is_sorted)
    indices = stack([put(row, ranks, x.capacity) for row in indices], indices)
    values = combine(x.values, ranks, x.capacity)
    return assemble(indices, values, nnz, (*sizes, *x.values.shape[1:]), True)


@compiled
def coalesced(tensor: SparseTensor) -> SparseCOO:
    """Coalesces at the same capacity, with zeros for padding."""
    return merge_entries(coo_entries(tensor), range(tensor.sparse_dim))


@compiled
def from_dense(array: Tensor, dense_dim: int, size: int | None) -> SparseCOO:
    if not 0 <= dense_dim <= array.ndim:
        raise ValueError(f"dense_dim must be in [0, {array.ndim}], got {dense_dim}")
    sizes = array.shape[: array.ndim - dense_dim]
    slices = array.reshape(math.prod(sizes), *array.shape[len(sizes) :])
    wanted = jnp.any(is_nonzero(slices), tuple(range(1, slices.ndim)))
    cells, nnz = first_true_positions(wanted, capacity(size, len(slices)))
    return assemble(unravel(cells, sizes), pick(slices, cells), nnz, array.shape, True)


def first_true_positions(mask: Array, room: int) -> tuple[Array, Array]:
    """Lists up to ``room`` true positions of a 1-D mask, and counts them all."""
    positions, seen = compact(mask, room)
    return positions, seen[-1] if len(mask) else jnp.zeros((), seen.dtype)


@compiled
def _in_range(indices: Tensor, values: Tensor, shape: Dims, is_coalesced: bool) -> SparseCOO:
    shape = as_shape("shape", shape)
    sizes = np.array(shape[: indices.shape[1]], index_dtype())[None]
    indices = indices.astype(sizes.dtype)
    indices = jnp.where(indices < 0, indices + sizes, indices)
    kept, nnz = first_true_positions(jnp.all((indices >= 0) & (indices < sizes), 1), len(values))
    return assemble(pick(indices, kept).T, pick(values, kept), nnz, shape, is_coalesced)


@compiled
def _padded_out_of_range(tensor: SparseTensor) -> Array:
    x = coo_entries(tensor)
    sizes = np.array(x.shape[: x.sparse_dim], x.indices.dtype)[None]
    return jnp.where(real_entries(x)[:, None], x.indices.T, sizes)
