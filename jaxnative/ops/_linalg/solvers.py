"""Solvers of linear systems, and inverses."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import check_square
from jaxnative._core.dtypes import check_not_half, check_same_dtype, real_dtype
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.linalg.factored import solve_lu
from jaxnative._kernels.linalg.pseudo_inverse import pseudo_inverse
from jaxnative.ops._linalg.factors import check_matrices, read_pivots
from jaxnative.ops._linalg.products import batch_shape


def _check_system(right: Array, name: str, factor: Array) -> None:
    check_square(name, factor)
    check_same_dtype(input=right, **{name: factor})
    check_not_half(input=right)
    if right.ndim < 2 or right.shape[-2] != factor.shape[-1]:
        raise ValueError(f"input must have shape (..., {factor.shape[-1]}, k), got {right.shape}")


@op
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Array:
    """Solves ``A @ x = input``, given the Cholesky factor ``input2`` of ``A``. Batches broadcast.

    Only the factor's lower triangle is read, or its ``upper`` one.

    >>> ops.cholesky_solve(jnp.array([[8.0]]), jnp.array([[2.0]]))
    Array([[2.]], dtype=float32)
    """
    _check_system(input, "input2", input2)
    batch = batch_shape(input=input, input2=input2)
    right, factor = (jnp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (input, input2))
    return cholesky_solve_helper(right, factor, upper)


@op
def cholesky_solve_helper(input: Tensor, A: Tensor, upper: bool) -> Array:
    """``cholesky_solve`` with the factor ``A``, for batches of the same shape.

    >>> ops.cholesky_solve_helper(jnp.array([[8.0]]), jnp.array([[2.0]]), False)
    Array([[2.]], dtype=float32)
    """
    _check_system(input, "A", A)
    if input.shape[:-2] != A.shape[:-2]:
        raise ValueError(f"input {input.shape} and A {A.shape} must have the same batch shape")
    for adjoint in (upper, not upper):
        input = lax.linalg.triangular_solve(
            A, input, left_side=True, lower=not upper, transpose_a=adjoint, conjugate_a=adjoint
        )
    return input


def identity_like(x: Array) -> Array:
    """An identity matrix for each square matrix in ``x``."""
    return jnp.broadcast_to(jnp.eye(x.shape[-1], dtype=x.dtype), x.shape)


def require_regular(triangle: Array) -> None:
    """Requires that a triangular factor of ``input`` can be inverted."""
    require(jnp.diagonal(triangle, 0, -2, -1) != 0, "input must not be singular")


@op
def cholesky_inverse(input: Tensor, upper: bool = False) -> Array:
    """The inverse of a matrix, given its Cholesky factor: the lower one, or the ``upper``.

    >>> ops.cholesky_inverse(jnp.array([[2.0]]))
    Array([[0.25]], dtype=float32)
    """
    check_square("input", input)
    require_regular(input)
    inverse = cholesky_solve_helper(identity_like(input), input, upper)
    return 0.5 * inverse + 0.5 * inverse.conj().mT


@op
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Array:
    """Solves ``A @ x = input``, given LAPACK's LU factors of ``A``. Batches broadcast.

    ``LU_pivots`` count from 1, so add 1 to those of ``jax.scipy.linalg.lu_factor``.

    >>> ops.lu_solve(jnp.array([[8.0]]), jnp.array([[2.0]]), jnp.array([1]))
    Array([[4.]], dtype=float32)
    """
    _check_system(input, "LU_data", LU_data)
    permutation, valid = read_pivots(LU_data, LU_pivots)
    batch = batch_shape(input=input, LU_data=LU_data)
    right, lu = (jnp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (input, LU_data))
    return solve_lu(lu, jnp.broadcast_to(permutation, lu.shape[:-1]), right) * valid


@op
def pinverse(input: Tensor, rcond: Scalar = 1e-15) -> Array:
    """The pseudo-inverse. A singular value up to ``rcond`` times the largest counts as 0.

    >>> ops.pinverse(jnp.array([[0.0, 4.0]])).ravel() + 0
    Array([0.  , 0.25], dtype=float32)
    """
    check_matrices("input", input)
    require(~jnp.isnan(input), "input must not hold NaN")
    finite = jnp.all(jnp.isfinite(input), (-2, -1), keepdims=True)
    rcond = scalar_as("rcond", rcond, real_dtype(input.dtype))
    return jnp.where(finite, pseudo_inverse(jnp.where(finite, input, 0), rcond), jnp.nan)
