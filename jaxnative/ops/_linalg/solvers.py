"""Solvers of square systems, and inverses."""

from __future__ import annotations

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dims import wrap_dims
from jaxnative._core.op import alias, op
from jaxnative._core.types import Dims, Tensor
from jaxnative._kernels.linalg import systems
from jaxnative.ops._linalg.checks import (
    check_square_matrices,
    check_system,
    holds_vectors,
    require_regular,
)
from jaxnative.ops._linalg.products import batch_shape


class InverseEx(NamedTuple):
    inverse: Array
    info: Array


class SolveEx(NamedTuple):
    result: Array
    info: Array


class SolveWithFactors(NamedTuple):
    result: Array
    LU: Array
    pivots: Array
    info: Array


def _invert(name: str, matrices: Array, check_errors: bool) -> InverseEx:
    check_square_matrices(name, matrices)
    factors = systems.factor(matrices)
    if check_errors:
        require_regular(name, factors.info)
    return InverseEx(systems.inverse(matrices, factors), factors.info)


def checked_inverse(name: str, matrices: Array) -> Array:
    return _invert(name, matrices, True).inverse


@op(aliases={"input": "A"})
def linalg_inv(A: Tensor) -> Array:
    """The inverse of each matrix, which must not be singular.

    >>> linalg.inv(jnp.array([[1.0, 1.0], [0.0, 2.0]]))
    Array([[ 1. , -0.5],
           [ 0. ,  0.5]], dtype=float32)
    """
    return checked_inverse("A", A)


inverse = alias(linalg_inv, "inverse")


@op
def linalg_inv_ex(A: Tensor, *, check_errors: bool = False) -> InverseEx:
    """Like ``inv``, and gives NaN in place of an error, unless told to ``check_errors``.

    ``info`` is that of ``lu_factor_ex``.

    >>> linalg.inv_ex(jnp.ones((2, 2))).info
    Array(2, dtype=int32)
    """
    return _invert("A", A, check_errors)


@op
def _linalg_solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False
) -> SolveWithFactors:
    """Like ``linalg_solve_ex``, with the factors of ``A``, which have no gradient.

    >>> ops._linalg_solve_ex(jnp.eye(2), jnp.ones(2)).pivots
    Array([1, 2], dtype=int32)
    """
    check_square_matrices("A", A)
    vectors = holds_vectors(B, A)
    if vectors and not left:
        raise ValueError(f"B must hold matrices unless left is True, got vectors {B.shape}")
    if vectors and B.shape[-1] != A.shape[-1]:
        raise ValueError(f"B must have shape ({A.shape[-1]},), got {B.shape}")
    right = B[..., None] if vectors else B
    check_system(left, A=A, B=right)
    right = jnp.broadcast_to(right, (*batch_shape(A=A, B=right), *right.shape[-2:]))
    factors = systems.factor(A)
    if check_errors:
        require_regular("A", factors.info)
    x = systems.solve(A, factors, right if left else right.mT, transposed=not left)
    x = x[..., 0] if vectors else x if left else x.mT
    return SolveWithFactors(x, factors.lu, factors.swaps + 1, factors.info)


@op
def linalg_solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False
) -> SolveEx:
    """Like ``solve``, and gives NaN in place of an error, unless told to ``check_errors``.

    ``info`` is that of ``lu_factor_ex``.

    >>> linalg.solve_ex(jnp.ones((2, 2)), jnp.ones(2))
    SolveEx(result=Array([nan, nan], dtype=float32), info=Array(2, dtype=int32))
    """
    solved = _linalg_solve_ex(A, B, left=left, check_errors=check_errors)
    return SolveEx(solved.result, solved.info)


@op
def linalg_solve(A: Tensor, B: Tensor, *, left: bool = True) -> Array:
    """Solves ``A @ X = B``, or unless ``left`` ``X @ A = B``. ``A`` must not be singular.

    ``B`` holds vectors if it has one dimension or the shape ``A.shape[:-1]``. Batches broadcast.

    >>> linalg.solve(jnp.array([[1.0, 1.0], [0.0, 2.0]]), jnp.array([5.0, 4.0]))
    Array([3., 2.], dtype=float32)
    """
    return _linalg_solve_ex(A, B, left=left, check_errors=True).result


@op(aliases={"A": "input"})
def linalg_solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Array:
    """Like ``solve``, for matrices ``B`` and the ``upper`` or the lower triangle of ``input``.

    With ``unitriangular`` the diagonal counts as ones. As in PyTorch, a zero on it is no error,
    and gives infinities or NaN.

    >>> linalg.solve_triangular(jnp.array([[2.0]]), jnp.array([[8.0]]), upper=True)
    Array([[4.]], dtype=float32)
    """
    check_system(left, input=input, B=B)
    batch_shape(input=input, B=B)
    return systems.solve_triangle(input, B, lower=not upper, left=left, unit=unitriangular)


def _as_square(input: Array, leading: int) -> Array:
    rows, columns = math.prod(input.shape[:leading]), math.prod(input.shape[leading:])
    if rows != columns:
        raise ValueError(
            f"the first {leading} dimensions of input must have as many elements as the rest, "
            f"got shape {input.shape}"
        )
    return input.reshape(rows, columns)


@op(aliases={"A": "input"})
def linalg_tensorinv(input: Tensor, ind: int = 2) -> Array:
    """The inverse of ``input`` as a matrix whose rows are its first ``ind`` dimensions.

    >>> linalg.tensorinv(jnp.eye(6).reshape(2, 3, 6)).shape
    (6, 2, 3)
    """
    if not 1 <= ind <= input.ndim:
        raise ValueError(f"ind must be in [1, {input.ndim}], got {ind}")
    inverted = checked_inverse("input", _as_square(input, ind))
    return inverted.reshape(input.shape[ind:] + input.shape[:ind])


@op(aliases={"A": "input", "B": "other"})
def linalg_tensorsolve(input: Tensor, other: Tensor, dims: Dims | None = None) -> Array:
    """Solves ``tensordot(input, X, X.ndim) = other``, once ``dims`` of ``input`` are moved last.

    >>> linalg.tensorsolve(jnp.eye(6).reshape(6, 2, 3), jnp.ones(6)).shape
    (2, 3)
    """
    moved = wrap_dims(() if dims is None else dims, input.ndim, "dims")
    input = jnp.moveaxis(input, moved, range(-len(moved), 0))
    matrix = _as_square(input, other.ndim)
    if other.ndim > input.ndim or other.size != matrix.shape[0]:
        raise ValueError(f"other must have shape {input.shape[: other.ndim]}, got {other.shape}")
    return linalg_solve(matrix, other.ravel()).reshape(input.shape[other.ndim :])
