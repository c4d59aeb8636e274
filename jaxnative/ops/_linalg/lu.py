"""LU factors, whose pivots count from 1 as LAPACK's do."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import check_min_ndim, check_shape
from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.linalg.matrices import first_zero, nan_unless
from jaxnative._kernels.linalg.systems import solve_lu
from jaxnative.ops._linalg.checks import check_matrices, check_system, require_regular
from jaxnative.ops._linalg.products import batch_shape


class LUUnpack(NamedTuple):
    P: Array
    L: Array
    U: Array


class LUFactor(NamedTuple):
    LU: Array
    pivots: Array


class LUFactorEx(NamedTuple):
    LU: Array
    pivots: Array
    info: Array


@op
def linalg_lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> LUFactorEx:
    """Like ``lu_factor``, and factors a singular matrix too, unless told to ``check_errors``.

    ``info`` is the place of the first zero on the diagonal of ``U``, from 1, or else 0.

    >>> linalg.lu_factor_ex(jnp.ones((2, 2))).info
    Array(2, dtype=int32)
    """
    check_matrices("A", A)
    if not pivot:
        raise ValueError("pivot must be True, since JAX has no LU without pivoting, got False")
    lu, swaps, _ = lax.linalg.lu(A)
    info = first_zero(lu)
    if check_errors:
        require_regular("A", info)
        lu *= nan_unless(info == 0)
    return LUFactorEx(lu, swaps + 1, info)


@op
def linalg_lu_factor(A: Tensor, *, pivot: bool = True) -> LUFactor:
    """``L`` and ``U`` packed in one matrix, and the row that each step swapped in, from 1.

    ``A`` must have full rank. ``pivot`` must be True, as on PyTorch's CPU.

    >>> linalg.lu_factor(jnp.array([[1.0, 2.0], [2.0, 2.0]]))
    LUFactor(LU=Array([[2. , 2. ],
           [0.5, 1. ]], dtype=float32), pivots=Array([2, 2], dtype=int32))
    """
    return LUFactor(*linalg_lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


@op
def linalg_lu(A: Tensor, *, pivot: bool = True) -> LUUnpack:
    """``A = P @ L @ U``: a permutation, a lower triangle with a unit diagonal, and an upper one.

    >>> linalg.lu(jnp.array([[1.0, 2.0], [2.0, 2.0]])).U
    Array([[2., 2.],
           [0., 1.]], dtype=float32)
    """
    lu, pivots, _ = linalg_lu_factor_ex(A, pivot=pivot)
    return lu_unpack(lu, pivots)


def _read_pivots(lu: Array, pivots: Array, name: str = "LU_pivots") -> tuple[Array, Array]:
    """The permutation of the rows, and ``nan_unless`` the pivots are in range."""
    *batch, rows, columns = lu.shape
    check_kind(Kind.INTEGER, **{name: pivots})
    check_shape((*batch, jax.core.min_dim(rows, columns)), **{name: pivots})
    valid = (pivots >= 1) & (pivots.astype(int) <= rows)
    require(valid, f"{name} must be in [1, {rows}], got {{pivot}}", pivot=pivots)
    swaps = jnp.where(valid, pivots - 1, 0).astype(jnp.int32)
    return lax.linalg.lu_pivots_to_permutation(swaps, rows), nan_unless(jnp.all(valid, -1))


@op
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> LUUnpack:
    """The matrices of ``A = P @ L @ U``, from packed factors and pivots that count from 1.

    Without ``unpack_data``, ``L`` and ``U`` are empty, and without ``unpack_pivots`` so is ``P``.

    >>> ops.lu_unpack(jnp.array([[4.0, 2.0], [0.5, 3.0]]), jnp.array([2, 2])).P
    Array([[0., 1.],
           [1., 0.]], dtype=float32)
    """
    check_kind(Kind.INEXACT, LU_data=LU_data)
    check_min_ndim(2, LU_data, "LU_data")
    rows, rank = LU_data.shape[-2], jax.core.min_dim(*LU_data.shape[-2:])
    order = lower = upper = jnp.zeros(0, LU_data.dtype)
    if unpack_pivots:
        permutation, valid = _read_pivots(LU_data, LU_pivots)
        order = jnp.where(jnp.arange(rows)[:, None] == permutation[..., None, :], valid, valid - 1)
    if unpack_data:
        lower = jnp.tril(LU_data[..., :rank], -1) + jnp.eye(rows, rank, dtype=LU_data.dtype)
        upper = jnp.triu(LU_data[..., :rank, :])
    return LUUnpack(order.astype(LU_data.dtype), lower, upper)


@op
def linalg_lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Array:
    """Solves ``A @ X = B``, or unless ``left`` ``X @ A = B``, given ``lu_factor(A)``.

    With ``adjoint``, ``A.mH`` takes the place of ``A``. Batches broadcast.

    >>> linalg.lu_solve(*linalg.lu_factor(jnp.array([[2.0]])), jnp.array([[8.0]]))
    Array([[4.]], dtype=float32)
    """
    check_system(left, LU=LU, B=B)
    batch_shape(LU=LU, B=B)
    permutation, valid = _read_pivots(LU, pivots, "pivots")
    right = (B if left else B.mT) * valid
    x = solve_lu(LU.conj() if adjoint else LU, permutation, right, transposed=adjoint == left)
    return x if left else x.mT


@op
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Array:
    """Solves ``A @ x = input``, given LAPACK's LU factors of ``A``. Batches broadcast.

    ``LU_pivots`` count from 1, so add 1 to those of ``jax.scipy.linalg.lu_factor``.

    >>> ops.lu_solve(jnp.array([[8.0]]), jnp.array([[2.0]]), jnp.array([1]))
    Array([[4.]], dtype=float32)
    """
    check_system(LU_data=LU_data, input=input)
    batch_shape(input=input, LU_data=LU_data)
    permutation, valid = _read_pivots(LU_data, LU_pivots)
    return solve_lu(LU_data, permutation, input * valid)
