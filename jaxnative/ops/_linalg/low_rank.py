"""Randomised low-rank factorisations (Halko, Martinsson and Tropp, 2009)."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array

from jaxnative._core.dims import check_broadcasts_to, size_list
from jaxnative._core.dtypes import check_same_dtype
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._kernels.linalg.products import adjoint, matrix_product
from jaxnative._kernels.linalg.qr import qr_factors
from jaxnative._kernels.linalg.singular import svd
from jaxnative._xla.cutting import known_at_least
from jaxnative.ops._linalg.checks import check_matrices, require_finite


def _basis(a: Array, b: Array) -> Array:
    """Orthonormal columns that span those of ``a @ b``."""
    return qr_factors(matrix_product(a, b))[0]


@op
def svd_lowrank(
    key: Tensor, A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Array, Array, Array]:
    """``(U, S, V)`` for about the ``q`` largest singular values: ``A ~ U @ diag(S) @ V.mH``.

    Args:
        q: A little more than the rank that is wanted.
        niter: How many times the random subspace is refined.
        M: Is subtracted from ``A`` first.

    >>> [x.shape for x in ops.svd_lowrank(jax.random.key(0), jnp.ones((9, 4)), q=2)]
    [(9, 2), (2,), (4, 2)]
    """
    check_matrices("A", A)
    [q] = size_list(6 if q is None else q, "q")
    [niter] = size_list(2 if niter is None else niter, "niter")
    if M is not None:
        check_same_dtype(A=A, M=M)
        check_broadcasts_to(A.shape, M=M)
        A -= M
    require_finite("A", A)
    width = jax.core.min_dim(q, jax.core.min_dim(*A.shape[-2:]))
    basis = _basis(A, jax.random.normal(key, (A.shape[-1], width), A.dtype))
    for _ in range(niter):
        basis = _basis(A, _basis(adjoint(A), basis))
    u, s, vh = svd(matrix_product(adjoint(basis), A), False)
    return matrix_product(basis, u), s, adjoint(vh)


@op
def pca_lowrank(
    key: Tensor, A: Tensor, q: int | None = None, center: bool = True, niter: int = 2
) -> tuple[Array, Array, Array]:
    """``svd_lowrank`` of the samples in the rows of ``A``, by default less their mean.

    The columns of ``V`` are the principal directions. ``q`` is at most 6 by default.

    >>> [x.shape for x in ops.pca_lowrank(jax.random.key(0), jnp.eye(9, 4))]
    [(9, 4), (4,), (4, 4)]
    """
    check_matrices("A", A)
    if q is not None and any(known_at_least(q - size, 1) for size in A.shape[-2:]):
        raise ValueError(f"q must be at most the rows and the columns of {A.shape}, got {q}")
    return svd_lowrank(key, A, q, niter, jnp.mean(A, -2, keepdims=True) if center else None)
