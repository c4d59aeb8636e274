"""Solves square systems by triangular and LU factors."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.linalg.matrices import first_zero, nan_unless
from jaxnative._kernels.linalg.products import chain_product, matrix_product


class Factors(NamedTuple):
    """``A[permutation] = L @ U``, with both in ``lu``. ``swaps`` are pivots that count from 0."""

    lu: Array
    swaps: Array
    permutation: Array

    @property
    def info(self) -> Array:
        return first_zero(self.lu)


def factor(a: Array) -> Factors:
    """Has no derivative: what uses the factors has a cheaper one in terms of ``a``."""
    return Factors(*lax.linalg.lu(lax.stop_gradient(a)))


def solve_triangle(
    triangle: Array, right: Array, *, lower: bool, left: bool = True, unit: bool = False
) -> Array:
    """Batches broadcast. Right sides that share a triangle are solved as one."""
    one = functools.partial(
        lax.linalg.triangular_solve, left_side=left, lower=lower, unit_diagonal=unit
    )
    solution: Array = jnp.vectorize(one, signature="(k,k),(m,n)->(m,n)")(triangle, right)
    return solution


def _substitute(lu: Array, x: Array, transposed: bool = False) -> Array:
    for lower in (not transposed, transposed):
        x = lax.linalg.triangular_solve(
            lu, x, left_side=True, lower=lower, unit_diagonal=lower, transpose_a=transposed
        )
    return x


def solve_lu(lu: Array, permutation: Array, right: Array, transposed: bool = False) -> Array:
    """Solves ``A @ x = right``, or the same with ``A.mT``. Batches broadcast."""

    def rows(x: Array, order: Array) -> Array:
        return x.at[order].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def one(lu: Array, permutation: Array, right: Array) -> Array:
        if transposed:
            return rows(_substitute(lu, right, True), jnp.argsort(permutation))
        return _substitute(lu, rows(right, permutation))

    solution: Array = jnp.vectorize(one, signature="(n,n),(n),(n,k)->(n,k)")(lu, permutation, right)
    return solution


def solve(a: Array, factors: Factors, right: Array, transposed: bool) -> Array:
    """Like ``solve_lu``, and NaN if ``a`` is singular. ``right`` must have the whole batch."""
    lu, _, permutation = factors
    solution: Array = lax.custom_linear_solve(
        lambda x: matrix_product(a.mT if transposed else a, x),
        right * nan_unless(factors.info == 0),
        lambda _, b: solve_lu(lu, permutation, b, transposed),
        lambda _, b: solve_lu(lu, permutation, b, not transposed),
    )
    return solution


def inverse(a: Array, factors: Factors) -> Array:
    """NaN if ``a`` is singular."""

    def value(_: Array, lu: Array, permutation: Array) -> Array:
        identity = (permutation[..., None] == jnp.arange(lu.shape[-1])).astype(lu.dtype)
        return _substitute(lu, identity * nan_unless(first_zero(lu) == 0))

    def change(tangent: Array, result: Array, *_: Array) -> Array:
        return -chain_product(result, tangent, result)

    return with_derivatives(value, change, None, None)(a, factors.lu, factors.permutation)
