"""Looking rows up in a table."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dims import check_shape, size_list
from jaxnative._core.dtypes import DType, Kind, check_kind, compute_dtype, widen
from jaxnative._core.marks import mark_gradient_unless
from jaxnative._core.op import op
from jaxnative._core.types import Scalar, Tensor
from jaxnative._kernels.indexing.places import Places, slices_at
from jaxnative.ops._indexing.bounds import check_index, checked_write, exceeds, flag_unless
from jaxnative.ops._reductions.norms import renorm

_in_place_of = with_derivatives(lambda new, old: new, None, lambda tangent, *_: tangent)


def rows_at(weight: Array, indices: Array) -> tuple[Places, Array]:
    """The rows of a table that ``indices`` pick, and whether all are in range."""
    check_shape(("num_embeddings", "embedding_dim"), weight=weight)
    positions, valid = check_index("indices", indices, weight.shape[0])
    return slices_at(weight.shape, {0: positions}), valid


def padding_row(weight: Array, padding_idx: int | None) -> int:
    """``padding_idx`` from 0, or -1 for None."""
    check_shape(("num_embeddings", "embedding_dim"), weight=weight)
    if padding_idx is None:
        return -1
    rows = weight.shape[0]
    if exceeds(padding_idx + 1, rows) or exceeds(-padding_idx, rows):
        raise IndexError(f"padding_idx must be in [{-rows}, {rows}), got {padding_idx}")
    return padding_idx + rows if padding_idx < 0 else padding_idx


def _frequencies(places: Places, weight: Array, dtype: DType) -> Array:
    """How often each pick's row is picked, in a shape that broadcasts against the picks."""
    counts = places.counts(weight)
    return slices_at(counts.shape, {0: places.coordinates[..., 0]}).read(counts, 1).astype(dtype)


def look_up(weight: Array, indices: Array, padding_idx: int, scale_grad_by_freq: bool) -> Array:
    """``embedding``, without a padding row if ``padding_idx`` is negative."""
    places, valid = rows_at(weight, indices)
    rows = places.read_checked(weight, valid)
    if scale_grad_by_freq:
        counts = _frequencies(places, weight, compute_dtype(weight.dtype))
        rows = _in_place_of(rows, (widen(rows) / counts).astype(rows.dtype))
    if padding_idx >= 0:
        rows = jnp.where(places.coordinates == padding_idx, lax.stop_gradient(rows), rows)
    return rows


@op
def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Array:
    """``nn.functional.embedding`` with the table first. A negative ``padding_idx`` is none.

    >>> ops.embedding(jnp.array([[0.0, 1.0], [2.0, 3.0]]), jnp.array([1]))
    Array([[2., 3.]], dtype=float32)
    """
    return look_up(weight, indices, padding_idx, scale_grad_by_freq)


@op
def embedding_dense_backward(
    grad_output: Tensor,
    indices: Tensor,
    num_weights: int,
    padding_idx: int,
    scale_grad_by_freq: bool,
) -> Array:
    """The gradient of ``embedding``'s table, which has ``num_weights`` rows.

    >>> ops.embedding_dense_backward(jnp.ones((3, 1)), jnp.array([1, 0, 1]), 3, 0, False).ravel()
    Array([0., 2., 0.], dtype=float32)
    """
    check_kind(Kind.FLOAT, grad_output=grad_output)
    check_shape((*indices.shape, "embedding_dim"), grad_output=grad_output)
    grad = widen(grad_output)
    table = jnp.zeros((*size_list(num_weights, "num_weights"), grad.shape[-1]), grad.dtype)
    places, valid = rows_at(table, indices)
    if scale_grad_by_freq:
        grad = grad / _frequencies(places, table, grad.dtype)
    if padding_idx >= 0:
        grad = jnp.where(places.coordinates == padding_idx, 0, grad)
    return checked_write(valid, places.add, table, grad).astype(grad_output.dtype)


def limit_norms(rows: Array, max_norm: Scalar, norm_type: Scalar) -> Array:
    """Shrinks the last axis to ``max_norm``. The gradient passes as if it had not."""
    if rows.size == 0:
        return rows
    limited = renorm(lax.stop_gradient(rows).reshape(-1, rows.shape[-1]), norm_type, 0, max_norm)
    return _in_place_of(limited.reshape(rows.shape), rows)


@op(jit=False)
def embedding_renorm(input: Tensor, indices: Tensor, max_norm: Scalar, norm_type: Scalar) -> Array:
    """The table ``input``, with the rows at ``indices`` scaled down to a norm of ``max_norm``.

    This is what PyTorch's ``embedding`` writes to its table. The gradient is the identity's.

    >>> ops.embedding_renorm(jnp.array([[6.0, 8.0], [6.0, 8.0]]), jnp.array([1]), 5.0, 2)
    Array([[6., 8.],
           [3., 4.]], dtype=float32)
    """
    return _replace_rows(
        input, indices, limit_norms(embedding(input, indices), max_norm, norm_type)
    )


@compiled
def _replace_rows(weight: Tensor, indices: Tensor, rows: Tensor) -> Array:
    places, valid = rows_at(weight, indices)
    written = places.write(lax.stop_gradient(weight), lax.stop_gradient(rows))
    return _in_place_of(flag_unless(valid, written), mark_gradient_unless(valid, weight))
