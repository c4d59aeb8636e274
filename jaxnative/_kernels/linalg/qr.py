"""The QR factorisation. JAX's own derivative multiplies at the device's default precision."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.settings import own_settings
from jaxnative._kernels.linalg.products import adjoint, matrix_product
from jaxnative._kernels.linalg.systems import solve_triangle


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def qr_factors(a: Array, full: bool = False) -> tuple[Array, Array]:
    """``Q`` is square if ``full``."""
    q, r = lax.linalg.qr(a, full_matrices=full)
    return q, r


@qr_factors.defjvp
@own_settings()
def _qr_jvp(full: bool, primals: Sequence[Array], tangents: Sequence[Array]) -> Any:
    q, r = qr_factors(*primals, full)
    count = jax.core.min_dim(*r.shape[-2:])
    if count != q.shape[-1]:  # How the columns that only ``full`` adds turn is JAX's choice.
        with jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):
            return jax.jvp(functools.partial(lax.linalg.qr, full_matrices=True), primals, tangents)
    [tangent] = tangents
    pushed = solve_triangle(r[..., :count], tangent[..., :count], lower=False, left=False)
    inside = matrix_product(adjoint(q), pushed)
    # This is ``Q.mH @ dQ``. It is skew-Hermitian, and leaves R triangular with a real diagonal.
    below = jnp.where(jnp.eye(count, dtype=bool), inside / 2, jnp.tril(inside))
    turn = below - adjoint(below)
    dq = pushed + matrix_product(q, turn - inside)
    return (q, r), (dq, jnp.triu(matrix_product(adjoint(q), tangent) - matrix_product(turn, r)))
