"""Determinants."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnative._core.op import alias, op
from jaxnative._core.types import Tensor
from jaxnative._kernels.linalg.determinants import determinant, oriented_for_lu, sign_and_log
from jaxnative._kernels.linalg.systems import factor
from jaxnative.ops._linalg.checks import check_square_matrices


class Slogdet(NamedTuple):
    sign: Array
    logabsdet: Array


class DetWithFactors(NamedTuple):
    result: Array
    LU: Array
    pivots: Array


class SlogdetWithFactors(NamedTuple):
    sign: Array
    logabsdet: Array
    LU: Array
    pivots: Array


@op(aliases={"input": "A"})
def linalg_det(A: Tensor) -> Array:
    """The determinant of each matrix. Its gradient is the matrix of cofactors, singular or not.

    >>> linalg.det(jnp.array([[1.0, 2.0], [3.0, 4.0]]))
    Array(-2., dtype=float32)
    """
    check_square_matrices("A", A)
    return determinant(A)


det = alias(linalg_det, "det")


@op(aliases={"input": "A"})
def linalg_slogdet(A: Tensor) -> Slogdet:
    """The sign of each determinant and the logarithm of its magnitude, which does not overflow.

    >>> linalg.slogdet(jnp.array([[0.0, 1.0], [1.0, 0.0]]))
    Slogdet(sign=Array(-1., dtype=float32), logabsdet=Array(0., dtype=float32))
    """
    check_square_matrices("A", A)
    return Slogdet(*sign_and_log(A))


slogdet = alias(linalg_slogdet, "slogdet")


@op
def logdet(input: Tensor) -> Array:
    """The logarithm of each determinant: -inf if it is 0, and NaN if it is real and negative.

    >>> ops.logdet(jnp.array([[[1.0]], [[0.0]], [[-1.0]]]))
    Array([  0., -inf,  nan], dtype=float32)
    """
    check_square_matrices("input", input)
    sign, log_size = sign_and_log(input)
    if jnp.iscomplexobj(input):
        return jnp.log(sign) + log_size
    return jnp.where(sign < 0, jnp.nan, log_size)


def _factors(A: Array) -> tuple[Array, Array]:
    lu, swaps, _ = factor(oriented_for_lu(A))
    return lu, swaps + 1


@op
def _linalg_det(A: Tensor) -> DetWithFactors:
    """Like ``linalg_det``, with the factors of ``A``, or if it is real of its transpose.

    >>> ops._linalg_det(jnp.eye(2)).result
    Array(1., dtype=float32)
    """
    return DetWithFactors(linalg_det(A), *_factors(A))


@op
def _linalg_slogdet(A: Tensor) -> SlogdetWithFactors:
    """Like ``linalg_slogdet``, with the factors that ``_linalg_det`` gives.

    >>> ops._linalg_slogdet(jnp.eye(2)).sign
    Array(1., dtype=float32)
    """
    return SlogdetWithFactors(*linalg_slogdet(A), *_factors(A))
