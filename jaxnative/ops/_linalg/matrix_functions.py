"""Functions of square matrices."""

from __future__ import annotations

import functools

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dims import check_min_ndim, check_shape, check_square
from jaxnative._core.dtypes import Kind, check_kind, widen
from jaxnative._core.op import alias, op
from jaxnative._core.types import Tensor
from jaxnative._kernels.linalg.matrices import identity_like
from jaxnative._kernels.linalg.matrix_exponential import matrix_exponential
from jaxnative.ops._linalg.products import matmul
from jaxnative.ops._linalg.solvers import checked_inverse


@op(aliases={"A": "input"})
def linalg_matrix_exp(input: Tensor) -> Array:
    """The exponential of each square matrix.

    >>> ops.linalg_matrix_exp(jnp.array([[0.0, 3.0], [0.0, 0.0]]))
    Array([[1., 3.],
           [0., 1.]], dtype=float32)
    """
    check_square("input", input)
    exponential = jnp.exp if input.shape[-1] in (0, 1) else matrix_exponential
    result: Array = exponential(widen(input))
    return result.astype(input.dtype)


matrix_exp = alias(linalg_matrix_exp, "matrix_exp")


@op(aliases={"A": "input"})
def linalg_matrix_power(input: Tensor, n: int) -> Array:
    """Each square matrix to the power ``n``, by squaring. A negative ``n`` inverts it first.

    >>> ops.linalg_matrix_power(jnp.array([[1, 1], [1, 0]]), 10)
    Array([[89, 55],
           [55, 34]], dtype=int32)
    """
    check_kind(Kind.NUMERIC, input=input)
    check_min_ndim(2, input)
    check_shape((*input.shape[:-1], input.shape[-2]), input=input)
    if n == 0:
        return identity_like(input)
    if n < 0:
        input = checked_inverse("input", input)
    squares = [input]
    while len(squares) < n.bit_length():
        squares.append(matmul(squares[-1], squares[-1]))
    return functools.reduce(matmul, (x for bit, x in enumerate(squares) if abs(n) >> bit & 1))


matrix_power = alias(linalg_matrix_power, "matrix_power")
