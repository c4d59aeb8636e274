"""Ops that build or resize the structure of sparse tensors."""

from __future__ import annotations

import math
from typing import Any, cast

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.derivatives import replicating
from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import DType, Kind, check_kind, index_dtype
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._core.value_checks import is_traced, require_or_mark
from jaxnative._kernels.reduce.segments import buckets_of
from jaxnative._kernels.sparse.coordinates import stack, unravel
from jaxnative._xla.host import to_host
from jaxnative.ops._shape.rearranging import resize_as
from jaxnative.tensors import SparseCOO
from jaxnative.tensors._coo import assemble, coo_entries
from jaxnative.tensors._sparse import (
    LAYOUTS,
    S,
    SparseTensor,
    check_layout,
    clear_padding,
    fit_capacity,
)
from jaxnative.tensors._sparse_checks import as_shape


def is_full(input: SparseTensor) -> bool:
    """Whether ``input`` is known to have no padding, which saves a pass to clear it."""
    nnz = input.nnz
    return not is_traced(nnz) and nnz.ndim == 0 and int(to_host(nnz)) == input.capacity


def _trimmed(input: S) -> S:
    """``input`` without its padding, which under a transform stays and is 0."""
    return fit_capacity(clear_padding(input), None, same_entries=True)


@op(jit=False)
def sparse_broadcast_to_copy(input: SparseCOO, size: Dims) -> SparseCOO:
    """Broadcasts to the shape ``size`` by repeating entries. New dimensions are sparse.

    >>> ops.sparse_broadcast_to_copy(jaxnative.SparseCOO([[1]], [7], (3,)), (2, 3)).to_dense()
    Array([[0, 7, 0],
           [0, 7, 0]], dtype=int32)
    """
    check_layout(SparseCOO, input=input)
    return fit_capacity(_broadcast(input, as_shape("size", size)), None, same_entries=True)


@compiled
def _broadcast(input: SparseTensor, shape: tuple[int, ...]) -> SparseCOO:
    x = coo_entries(input)
    added = len(shape) - x.ndim
    if added < 0 or any(n not in (1, m) for n, m in zip(x.shape, shape[added:], strict=True)):
        raise ValueError(f"input has shape {x.shape}, which does not broadcast to {shape}")
    sparse_dim = added + x.sparse_dim
    kept = [d for d in range(added, sparse_dim) if x.shape[d - added] == shape[d]]
    spread = [d for d in range(sparse_dim) if d not in kept]
    copies = math.prod(shape[d] for d in spread)
    if x.capacity * copies > jnp.iinfo(index_dtype()).max:
        raise ValueError(f"size {shape} needs {x.capacity * copies} entries, too many to index")

    def repeated(array: Array, trailing: tuple[int, ...] = ()) -> Array:
        grid = jnp.broadcast_to(array[:, None], (x.capacity, copies, *trailing))
        return grid.reshape(x.capacity * copies, *trailing)

    places = jnp.arange(x.capacity * copies, dtype=x.indices.dtype)
    rows = dict(zip(spread, unravel(places, [shape[d] for d in spread]), strict=True))
    rows |= {d: repeated(x.indices[d - added]) for d in kept}
    indices = stack([rows[d] for d in range(sparse_dim)], places)
    values = replicating(lambda values: repeated(values, shape[sparse_dim:]), x.values)
    in_order = x.is_coalesced and kept == list(range(len(kept)))
    return assemble(indices, values, x.nnz * min(copies, len(places)), shape, in_order)


@op(jit=False)
def spdiags(
    diagonals: Tensor,
    offsets: Tensor,
    shape: Dims,
    layout: str | None = None,
    *,
    size: int | None = None,
    fill_value: Scalar = 0,
) -> Any:
    """A matrix with ``diagonals[i, j]`` in column ``j`` of the diagonal ``offsets[i]``.

    Zeros are stored too.

    Args:
        layout: ``"sparse_coo"``, the default, ``"sparse_csr"`` or ``"sparse_csc"``.
        size: The capacity of the result, which a transform needs. ``fill_value`` pads its values.

    >>> ops.spdiags(jnp.array([[1, 2, 3], [4, 5, 6]]), jnp.array([0, 1]), (3, 3)).to_dense()
    Array([[1, 5, 0],
           [0, 2, 6],
           [0, 0, 3]], dtype=int32)
    """
    if layout not in (None, *LAYOUTS):
        raise ValueError(f"layout must be one of {tuple(LAYOUTS)}, got {layout!r}")
    x = _diagonal_entries(diagonals, offsets, as_shape("shape", shape))
    return fit_capacity(_in_layout(x, layout), size, fill_value)


@compiled
def _diagonal_entries(diagonals: Tensor, offsets: Tensor, shape: tuple[int, ...]) -> SparseCOO:
    if len(shape) != 2:
        raise ValueError(f"shape must have 2 items, got {shape}")
    diagonals = diagonals[None] if diagonals.ndim == 1 else diagonals
    offsets = jnp.atleast_1d(offsets)
    check_shape(("count", "length"), diagonals=diagonals)
    check_shape((len(diagonals),), offsets=offsets)
    check_kind(Kind.INTEGER, offsets=offsets)
    ordered = jnp.sort(offsets)
    require_or_mark(
        ordered[1:] != ordered[:-1], "offsets must not repeat, got {k} twice", k=ordered[1:]
    )

    diagonals = diagonals[:, : shape[1]]
    height, length = shape[0], diagonals.shape[1]
    if diagonals.size == 0:
        return cast(SparseCOO, empty(SparseCOO.layout, shape, diagonals.dtype, 0))
    # Each diagonal has one run of columns inside the matrix.
    offsets = jnp.clip(offsets.astype(index_dtype()), -height, length)
    first, stop = jnp.maximum(offsets, 0), jnp.minimum(offsets, length - height) + height
    bounds = jnp.pad(jnp.cumsum(jnp.maximum(stop - first, 0)), (1, 0))
    diagonal = buckets_of(bounds, diagonals.size) - 1
    column = lax.iota(offsets.dtype, diagonals.size) + jnp.take(
        first - bounds[:-1], diagonal, mode="clip"
    )
    indices = jnp.stack([column - jnp.take(offsets, diagonal, mode="clip"), column])
    values = jnp.take(diagonals.ravel(), diagonal * length + column, mode="clip")
    return assemble(indices, values, bounds[-1], shape, False)


@op(jit=False, changes_shape=True)
def resize_as_sparse(input: S, the_template: S) -> S:
    """``input`` in the shape of a template of the same layout.

    A ``SparseCOO`` keeps its entries, and so can only grow, unless it has none. A compressed
    matrix that changes shape takes the template's indices too, with its own values cut short or
    followed by zeros.

    >>> x = jaxnative.SparseCOO([[2, 0, 2]], [1, 2, 3], (4,))
    >>> ops.resize_as_sparse(x, ops.zeros(5, layout="sparse_coo")).to_dense()
    Array([2, 0, 4, 0, 0], dtype=int32)
    """
    check_layout(*LAYOUTS.values(), input=input)
    check_layout(type(input), the_template=the_template)
    if isinstance(input, SparseCOO):
        entries = input if is_full(input) else _trimmed(input)
        grown: S = _grown(entries, the_template.shape, the_template.sparse_dim)
        return grown
    if input.shape == the_template.shape:
        return _trimmed(input)
    template = _trimmed(the_template)
    return template.with_values(resize_as(_trimmed(input).values, template.values))


@compiled
def _grown(input: SparseTensor, shape: tuple[int, ...], sparse_dim: int) -> Any:
    x = input._as_coo()
    if x.capacity == 0:
        return empty(SparseCOO.layout, shape, x.dtype, len(shape) - sparse_dim)
    if (x.sparse_dim, x.ndim) != (sparse_dim, len(shape)):
        raise ValueError(
            f"the_template must have {x.sparse_dim} sparse and {x.dense_dim} dense dimensions, as "
            f"input has entries, got {sparse_dim} and {len(shape) - sparse_dim}"
        )
    growth = [new - old for old, new in zip(x.shape, shape, strict=True)]
    if min(growth, default=0) < 0:
        raise ValueError(f"input has entries, and cannot shrink from {x.shape} to {shape}")
    values = jnp.pad(x.values, [(0, n) for n in (0, *growth[sparse_dim:])])
    return assemble(x.indices, values, x.nnz, shape, x.is_coalesced)


@compiled
def empty(layout: str, shape: tuple[int, ...], dtype: DType, dense_dim: int) -> Any:
    """A sparse tensor with no entries."""
    sparse_dim = len(as_shape("size", shape)) - dense_dim
    indices = jnp.zeros((sparse_dim, 0), index_dtype())
    values = jnp.zeros((0, *shape[sparse_dim:]), dtype)
    x = assemble(indices, values, jnp.zeros((), indices.dtype), shape, True)
    return _in_layout(x, layout)


def _in_layout(x: SparseCOO, layout: str | None) -> Any:
    return LAYOUTS[layout or SparseCOO.layout]._convert(x)
