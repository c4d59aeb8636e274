"""Cholesky factors, and what they solve."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from numpy.linalg import LinAlgError

from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.linalg import hermitian
from jaxnative._kernels.linalg.matrices import first_zero, identity_like, nan_unless
from jaxnative.ops._linalg.checks import check_square_matrices, check_system, require_regular
from jaxnative.ops._linalg.products import batch_shape

_INDEFINITE = "input must be positive-definite"


class CholeskyEx(NamedTuple):
    L: Array
    info: Array


def _factor(input: Array, upper: bool) -> Array:
    check_square_matrices("input", input)
    return hermitian.cholesky(input.mT).mT if upper else hermitian.cholesky(input)


@op(aliases={"A": "input"})
def linalg_cholesky(input: Tensor, *, upper: bool = False) -> Array:
    """The lower triangle ``L`` with ``input = L @ L.mH``, or with ``upper`` its adjoint.

    Only that triangle of ``input`` is read. It must be positive-definite.

    >>> linalg.cholesky(jnp.array([[4.0, 2.0], [2.0, 10.0]]))
    Array([[2., 0.],
           [1., 3.]], dtype=float32)
    """
    factor = _factor(input, upper)
    require(hermitian.was_definite(factor), _INDEFINITE, LinAlgError)
    return factor


@op(aliases={"A": "input"})
def linalg_cholesky_ex(
    input: Tensor, *, upper: bool = False, check_errors: bool = False
) -> CholeskyEx:
    """Like ``cholesky``, and gives NaN in place of an error, unless told to ``check_errors``.

    ``info`` is the order of the first leading block that is not positive-definite, or else 0.

    >>> linalg.cholesky_ex(jnp.diag(jnp.array([1.0, -1.0, 1.0]))).info
    Array(2, dtype=int32)
    """
    factor = _factor(input, upper)
    failed = ~hermitian.was_definite(factor)
    info = hermitian.first_indefinite_minor(input.mT if upper else input, failed)
    if check_errors:
        message = _INDEFINITE + ", but its leading block of order {order} is not"
        require(~failed, message, LinAlgError, order=info)
    return CholeskyEx(factor, info)


@op
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Array:
    """Solves ``A @ x = input``, given the Cholesky factor ``input2`` of ``A``. Batches broadcast.

    Only the factor's lower triangle is read, or its ``upper`` one.

    >>> ops.cholesky_solve(jnp.array([[8.0]]), jnp.array([[2.0]]))
    Array([[2.]], dtype=float32)
    """
    check_system(input2=input2, input=input)
    batch = batch_shape(input=input, input2=input2)
    right, factor = (jnp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (input, input2))
    return cholesky_solve_helper(right, factor, upper)


@op
def cholesky_solve_helper(input: Tensor, A: Tensor, upper: bool) -> Array:
    """``cholesky_solve`` with the factor ``A``, for batches of the same shape.

    >>> ops.cholesky_solve_helper(jnp.array([[8.0]]), jnp.array([[2.0]]), False)
    Array([[2.]], dtype=float32)
    """
    check_system(A=A, input=input)
    if input.shape[:-2] != A.shape[:-2]:
        raise ValueError(f"input {input.shape} and A {A.shape} must have the same batch shape")
    for adjoint in (upper, not upper):
        input = lax.linalg.triangular_solve(
            A, input, left_side=True, lower=not upper, transpose_a=adjoint, conjugate_a=adjoint
        )
    return input


@op
def cholesky_inverse(input: Tensor, upper: bool = False) -> Array:
    """The inverse of a matrix, given its Cholesky factor: the lower one, or the ``upper``.

    >>> ops.cholesky_inverse(jnp.array([[2.0]]))
    Array([[0.25]], dtype=float32)
    """
    check_square_matrices("input", input)
    info = first_zero(input)
    require_regular("input", info)
    identity = identity_like(input) * nan_unless(info == 0)
    return hermitian.hermitian_part(cholesky_solve_helper(identity, input, upper))
