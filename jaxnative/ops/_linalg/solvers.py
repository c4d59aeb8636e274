"""Solvers of linear systems."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import check_square
from jaxnative._core.dtypes import (
    check_not_half,
    check_same_dtype,
)
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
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
