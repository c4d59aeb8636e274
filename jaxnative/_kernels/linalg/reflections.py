"""Works with the Householder reflections that LAPACK's QR gives."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.linalg.matrices import identity_like
from jaxnative._kernels.linalg.products import adjoint, matrix_product
from jaxnative._kernels.linalg.systems import solve_triangle


def packed_qr(a: Array) -> tuple[Array, Array]:
    """``R`` with the Householder vectors of ``Q`` below it, and their scales."""
    transposed, tau = jnp.linalg.qr(a, mode="raw")
    return transposed.mT, tau


def reflect(packed: Array, tau: Array, x: Array, inverted: bool) -> Array:
    """``Q @ x`` or ``Q.mH @ x``, for the ``Q`` that is a product of Householder reflections.

    ``Q`` is ``I - V @ T @ V.mH`` with a small triangular ``T`` (Schreiber and Van Loan), and is
    never formed.
    """
    rows, count = packed.shape[-2], tau.shape[-1]
    v = jnp.tril(packed[..., :count], -1) + jnp.eye(rows, count, dtype=packed.dtype)
    scales = (tau.conj() if inverted else tau)[..., None]
    overlaps, shares = (scales * matrix_product(adjoint(v), other) for other in (v, x))
    return x - matrix_product(v, solve_triangle(overlaps, shares, lower=inverted, unit=True))


def _reflected_identity(packed: Array, tau: Array) -> Array:
    return reflect(packed, tau, identity_like(packed), False)


def _by_vectors(tangent: Array, _: Array, packed: Array, tau: Array) -> Array:
    change: Array = jax.jvp(lambda x: _reflected_identity(x, tau), [packed], [tangent])[1]
    return change


def _by_scales(tangent: Array, _: Array, packed: Array, tau: Array) -> Array:
    change: Array = jax.jvp(lambda x: _reflected_identity(packed, x), [tau], [tangent])[1]
    return change


def leading_columns(packed: Array, tau: Array) -> Array:
    """As many columns of ``Q`` as ``packed`` has. JAX's primitive has no derivative."""
    return with_derivatives(lax.linalg.householder_product, _by_vectors, _by_scales)(packed, tau)
