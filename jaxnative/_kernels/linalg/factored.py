"""Works with the packed factors that LAPACK's LU and QR give."""

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._kernels.linalg.products import matrix_product


def solve_lu(lu: Array, permutation: Array, right: Array) -> Array:
    """Solves ``A @ x = right`` where ``A[permutation] = L @ U``. The batches must be the same."""
    x = jnp.take_along_axis(right, permutation[..., None], -2, "clip")
    x = lax.linalg.triangular_solve(lu, x, left_side=True, lower=True, unit_diagonal=True)
    return lax.linalg.triangular_solve(lu, x, left_side=True, lower=False)


def reflect(packed: Array, tau: Array, x: Array, adjoint: bool) -> Array:
    """``Q @ x`` or ``Q.mH @ x``, for the ``Q`` that is a product of Householder reflections.

    ``Q`` is ``I - V @ T @ V.mH`` with a small triangular ``T`` (Schreiber and Van Loan), and is
    never formed.
    """
    rows, count = packed.shape[-2], tau.shape[-1]
    v = jnp.tril(packed[..., :count], -1) + jnp.eye(rows, count, dtype=packed.dtype)
    scales = (tau.conj() if adjoint else tau)[..., None]
    overlaps, shares = (scales * matrix_product(v.conj().mT, other) for other in (v, x))
    shares = lax.linalg.triangular_solve(
        overlaps, shares, left_side=True, lower=adjoint, unit_diagonal=True
    )
    return x - matrix_product(v, shares)
