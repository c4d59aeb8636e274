"""The singular value decomposition. A matrix that is not finite gives NaN."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.settings import own_settings
from jaxnative._kernels.linalg.hermitian import hermitian_part, inverse_gaps
from jaxnative._kernels.linalg.matrices import diagonals, finite_part
from jaxnative._kernels.linalg.products import adjoint, chain_product, matrix_product


def singular_values(a: Array) -> Array:
    """In descending order."""
    a, valid = finite_part(a)
    return lax.linalg.svd(a, full_matrices=False, compute_uv=False) * valid[..., 0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def svd(a: Array, full: bool) -> tuple[Array, Array, Array]:
    """``U``, ``S`` and ``Vh``. The vectors that only ``full`` adds count as constants."""
    a, valid = finite_part(a)
    u, s, vh = lax.linalg.svd(a, full_matrices=full, compute_uv=True)
    return u * valid, s * valid[..., 0], vh * valid


@svd.defjvp
@own_settings()
def _svd_jvp(
    full: bool, primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[tuple[Array, Array, Array], tuple[Array, Array, Array]]:
    [a], [tangent] = primals, tangents
    all_u, s, all_vh = svd(a, full)
    count = s.shape[-1]
    u, v = all_u[..., :count], adjoint(all_vh)[..., :count]
    rotated = chain_product(adjoint(u), tangent, v)
    # Divides by s_i + s_j and by s_i - s_j separately, since the usual s_i**2 - s_j**2 could
    # overflow.
    sums = s[..., None] + s[..., None, :]
    sums = jnp.where((sums == 0) & jnp.eye(count, dtype=bool), 1, sums)
    together = hermitian_part(rotated) * inverse_gaps(s)
    apart = (rotated - adjoint(rotated)) * (0.5 / sums)

    def change(own: Array, turn: Array, pushed: Array, inside: Array, width: int) -> Array:
        result = matrix_product(own, turn)
        if own.shape[-2] != count:
            result += (pushed - matrix_product(own, inside)) / s[..., None, :]
        return jnp.pad(result, [(0, 0)] * (own.ndim - 1) + [(0, width - count)])

    du = change(u, together + apart, matrix_product(tangent, v), rotated, all_u.shape[-1])
    pulled = matrix_product(adjoint(tangent), u)
    dv = change(v, together - apart, pulled, adjoint(rotated), all_vh.shape[-2])
    return (all_u, s, all_vh), (du, diagonals(rotated).real, adjoint(dv))
