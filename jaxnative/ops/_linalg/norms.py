"""Norms of vectors and matrices, and condition numbers."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.arguments import admit_static
from jaxnative._core.dims import check_min_ndim, int_list, wrap_dims
from jaxnative._core.dtypes import real_dtype
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Scalar, Static, Tensor
from jaxnative._kernels.linalg.singular import singular_values
from jaxnative.ops._linalg.checks import check_matrices, check_square_matrices, require_no_nan
from jaxnative.ops._linalg.solvers import linalg_inv_ex
from jaxnative.ops._reductions.extrema import amax, amin
from jaxnative.ops._reductions.norms import (
    as_norm_dtype,
    frobenius_norm,
    norm_of,
    nuclear_norm,
    split_order,
    vector_norm,
)

_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


@op(jit=False, aliases={"x": "input"})
def linalg_vector_norm(
    input: Tensor,
    ord: Scalar = 2,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """The norm of order ``ord`` over ``dim``, or over everything. The gradient at 0 is 0.

    >>> linalg.vector_norm(jnp.array([[3.0], [-4.0]]))
    Array(5., dtype=float32)
    """
    return vector_norm(input, *split_order("ord", ord), dim, keepdim, dtype)


def _check_order(name: str, order: float | str) -> None:
    if order not in _MATRIX_ORDERS:
        raise ValueError(f"{name} must be one of {_MATRIX_ORDERS} for a matrix, got {order!r}")


def _checked_singular_values(input: Array) -> Array:
    check_matrices("input", input)
    require_no_nan("input", input)
    return singular_values(input)


@op(aliases={"A": "input"})
def linalg_matrix_norm(
    input: Tensor,
    ord: Static[float | str] = "fro",
    dim: Dims = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """The norm of the matrices in ``dim``.

    Args:
        ord: ``"fro"``; ``"nuc"``, the sum of the singular values; 2, the largest of them; or 1 and
            ``inf``, the largest sum of magnitudes in a column and in a row. Negated, the smallest.

    >>> linalg.matrix_norm(jnp.array([[1.0, -2.0], [3.0, 4.0]]), 1)
    Array(6., dtype=float32)
    """
    x = as_norm_dtype(input, dtype)
    check_min_ndim(2, x)
    _check_order("ord", ord)
    if len(axes := wrap_dims(dim, x.ndim)) != 2:
        raise ValueError(f"dim must name 2 dimensions, got {dim}")
    if isinstance(ord, str):
        return (frobenius_norm if ord == "fro" else nuclear_norm)(x, axes, keepdim)
    matrices = jnp.moveaxis(x, axes, (-2, -1))
    if abs(ord) == 2:
        sizes = _checked_singular_values(matrices)
    else:
        sizes = norm_of(lambda: matrices, 1.0, None, -2 if abs(ord) == 1 else -1, False)
    if sizes.shape[-1] != 0:
        result = (amax if ord > 0 else amin)(sizes, -1)
    elif ord > 0:
        result = jnp.sum(sizes, -1)
    else:
        raise ValueError(f"order {ord} is undefined over no elements, got shape {x.shape}")
    return (jnp.expand_dims(result, axes) if keepdim else result).astype(real_dtype(x.dtype))


@op(jit=False, aliases={"A": "input"})
def linalg_norm(
    input: Tensor,
    ord: Scalar | str | None = None,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """``vector_norm`` over one dimension, or ``matrix_norm`` over two.

    Without ``ord`` and ``dim`` it is the 2-norm of all the elements.

    >>> linalg.norm(jnp.array([[3.0, 4.0], [0.0, 2.0]]), dim=1)
    Array([5., 2.], dtype=float32)
    """
    if ord is None and dim is None:
        return linalg_vector_norm(input, 2, None, keepdim, dtype=dtype)
    every = tuple(range(getattr(input, "ndim", 0)))
    dims = every if dim is None else int_list(admit_static("dim", dim), "dim")
    if len(dims) not in (1, 2):
        raise ValueError(f"dim must name 1 or 2 dimensions, got {dims}")
    if ord is not None and (len(dims) == 2 or isinstance(ord, str)):
        order = admit_static("ord", ord)
        return linalg_matrix_norm(input, order, dims, keepdim, dtype=dtype)
    return linalg_vector_norm(input, 2 if ord is None else ord, dims, keepdim, dtype=dtype)


@op(aliases={"A": "input"})
def linalg_cond(input: Tensor, p: Static[float | str | None] = None) -> Array:
    """The ``matrix_norm`` of order ``p`` of each matrix times that of its inverse.

    For None, 2 and -2 it is a ratio of singular values, and the matrices need not be square.

    >>> linalg.cond(jnp.diag(jnp.array([8.0, 2.0])))
    Array(4., dtype=float32)
    """
    p = 2 if p is None else p
    check_matrices("input", input)
    _check_order("p", p)
    if 0 in input.shape[-2:]:
        return jnp.zeros(input.shape[:-2], real_dtype(input.dtype))
    if p in (2, -2):
        values = _checked_singular_values(input)
        return values[..., 0] / values[..., -1] if p == 2 else values[..., -1] / values[..., 0]
    check_square_matrices("input", input)
    if p == "nuc":
        values = _checked_singular_values(input)
        return jnp.sum(values, -1) * jnp.sum(1 / values, -1)
    product = linalg_matrix_norm(input, p) * linalg_matrix_norm(linalg_inv_ex(input).inverse, p)
    return jnp.where(jnp.isnan(product), jnp.inf, product)
