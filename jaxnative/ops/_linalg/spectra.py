"""Eigenvalues and singular values, and their vectors.

A vector is free in its sign or phase, which need not be PyTorch's.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._kernels.linalg.eigenvectors import eig, eigenvalues
from jaxnative._kernels.linalg.hermitian import eigh
from jaxnative._kernels.linalg.singular import singular_values, svd
from jaxnative.ops._linalg.checks import (
    check_matrices,
    check_square_matrices,
    require_finite,
    require_no_nan,
)

_SVD_DRIVERS = (None, "gesvd", "gesvdj", "gesvda")


class Eigen(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVD(NamedTuple):
    U: Array
    S: Array
    Vh: Array


@op(aliases={"A": "input"})
def linalg_eig(input: Tensor) -> Eigen:
    """The complex eigenvalues, in no set order, and a column of length 1 for each. Not on TPU.

    >>> linalg.eig(jnp.array([[0.0, -1.0], [1.0, 0.0]])).eigenvalues.imag
    Array([ 1., -1.], dtype=float32)
    """
    check_square_matrices("input", input)
    require_finite("input", input)
    return Eigen(*eig(input))


@op(aliases={"A": "input"}, aten=["_linalg_eigvals"])
def linalg_eigvals(input: Tensor) -> Array:
    """The eigenvalues of ``eig`` alone. Not on TPU.

    >>> linalg.eigvals(jnp.array([[2.0, 1.0], [0.0, 3.0]]))
    Array([2.+0.j, 3.+0.j], dtype=complex64)
    """
    check_square_matrices("input", input)
    require_finite("input", input)
    return eigenvalues(input)


@op(aliases={"A": "input"})
def linalg_eigh(input: Tensor, UPLO: str = "L") -> Eigen:
    """The ascending eigenvalues of a Hermitian matrix, and an orthonormal column for each.

    Only the lower triangle is read, or the upper if ``UPLO`` is ``"U"``. The vectors of equal
    eigenvalues have no gradient.

    >>> linalg.eigh(jnp.array([[2.0, 1.0], [1.0, 2.0]])).eigenvalues
    Array([1., 3.], dtype=float32)
    """
    check_square_matrices("input", input)
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', got {UPLO!r}")
    return Eigen(*eigh(input if UPLO.upper() == "L" else input.conj().mT))


@op(aliases={"A": "input"})
def linalg_eigvalsh(input: Tensor, UPLO: str = "L") -> Array:
    """The eigenvalues of ``eigh`` alone.

    >>> linalg.eigvalsh(jnp.array([[2.0, 1.0], [1.0, 2.0]]))
    Array([1., 3.], dtype=float32)
    """
    return linalg_eigh(input, UPLO).eigenvalues


@op
def _linalg_eigh(A: Tensor, UPLO: str = "L", compute_v: bool = True) -> Eigen:
    """Like ``linalg_eigh``. Without ``compute_v`` the vectors are empty.

    >>> ops._linalg_eigh(jnp.eye(2), compute_v=False).eigenvectors.shape
    (0,)
    """
    values, vectors = linalg_eigh(A, UPLO)
    return Eigen(values, vectors if compute_v else jnp.zeros(0, A.dtype))


@op
def _linalg_svd(
    A: Tensor, full_matrices: bool = False, compute_uv: bool = True, *, driver: str | None = None
) -> SVD:
    """Like ``linalg_svd``. Without ``compute_uv``, ``U`` and ``Vh`` are empty.

    >>> ops._linalg_svd(jnp.eye(3, 2)).U.shape
    (3, 2)
    """
    check_matrices("A", A)
    if driver not in _SVD_DRIVERS:
        raise ValueError(f"driver must be one of {_SVD_DRIVERS}, got {driver!r}")
    require_no_nan("A", A)
    if compute_uv:
        return SVD(*svd(A, full_matrices))
    return SVD(jnp.zeros(0, A.dtype), singular_values(A), jnp.zeros(0, A.dtype))


@op
def linalg_svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SVD:
    """``A = U @ diag(S) @ Vh``, with descending ``S`` and orthonormal vectors.

    Args:
        full_matrices: Whether ``U`` and ``Vh`` are square. No gradient passes through the
            vectors that this adds.
        driver: One of PyTorch's names for CUDA. It has no effect, since JAX chooses.

    >>> [x.shape for x in linalg.svd(jnp.eye(3, 2))]
    [(3, 3), (2,), (2, 2)]
    """
    return _linalg_svd(A, full_matrices, driver=driver)


@op
def linalg_svdvals(A: Tensor, *, driver: str | None = None) -> Array:
    """The singular values of ``svd`` alone.

    >>> linalg.svdvals(jnp.diag(jnp.array([3.0, -4.0])))
    Array([4., 3.], dtype=float32)
    """
    return _linalg_svd(A, compute_uv=False, driver=driver).S
