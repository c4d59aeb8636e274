"""Works with the Householder reflections that LAPACK's QR gives."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.linalg.matrices import identity_like
from jaxnative._kernels.linalg.products import adjoint, matrix_product
from jaxnative._kernels.linalg.systems import solve_triangle
from jaxnative._xla.cutting import can_slice, known_at_least

_BLOCKS, _LEAST_TO_CUT = 4, 192


def packed_qr(a: Array) -> tuple[Array, Array]:
    """``R`` with the Householder vectors of ``Q`` below it, and their scales."""
    transposed, tau = jnp.linalg.qr(a, mode="raw")
    return transposed.mT, tau


def _reflect_block(packed: Array, tau: Array, x: Array, inverted: bool) -> Array:
    """``Q`` is ``I - V @ T @ V.mH``, with a small triangular ``T`` (Schreiber and Van Loan)."""
    rows, count = packed.shape[-2], tau.shape[-1]
    v = jnp.tril(packed[..., :count], -1) + jnp.eye(rows, count, dtype=packed.dtype)
    scales = (tau.conj() if inverted else tau)[..., None]
    overlaps, shares = (scales * matrix_product(adjoint(v), other) for other in (v, x))
    return x - matrix_product(v, solve_triangle(overlaps, shares, lower=inverted, unit=True))


def reflect(packed: Array, tau: Array, x: Array, inverted: bool) -> Array:
    """``Q @ x`` or ``Q.mH @ x``, without forming the product ``Q`` of the reflections.

    JAX's ``ormqr`` cannot be exported. A block costs the square of its width, so many are cut up.
    """
    count = tau.shape[-1]
    if not (known_at_least(count, _LEAST_TO_CUT) and can_slice(x, x.ndim - 2)):
        return _reflect_block(packed, tau, x, inverted)
    batch = jnp.broadcast_shapes(packed.shape[:-2], x.shape[:-2])
    x = jnp.broadcast_to(x, (*batch, *x.shape[-2:]))
    width = -(-count // _BLOCKS)
    for start in range(0, count, width)[:: 1 if inverted else -1]:
        block = packed[..., start:, start:], tau[..., start : start + width]
        x = x.at[..., start:, :].set(_reflect_block(*block, x[..., start:, :], inverted))
    return x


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
