"""Factors Hermitian matrices, of which only the lower triangle is read.

As in PyTorch, the gradient is Hermitian all the same.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.settings import own_settings
from jaxnative._kernels.linalg.matrices import diagonals, identity_like
from jaxnative._kernels.linalg.products import adjoint, chain_product, matrix_product


def hermitian_part(x: Array) -> Array:
    return 0.5 * x + 0.5 * adjoint(x)


def cholesky(a: Array) -> Array:
    """The lower factor, which holds NaN unless ``a`` is positive-definite."""
    a = with_derivatives(lambda a: a, lambda tangent, *_: hermitian_part(tangent))(a)
    return lax.linalg.cholesky(a, symmetrize_input=False)


def was_definite(factor: Array) -> Array:
    """Whether ``cholesky`` succeeded."""
    return jnp.all(jnp.isfinite(diagonals(factor)), -1)


def first_indefinite_minor(a: Array, failed: Array) -> Array:
    """The order of the smallest leading block that has no factor, or 0 unless it ``failed``.

    JAX drops LAPACK's answer, so this bisects. It costs nothing if every matrix has a factor.
    """
    a, size = lax.stop_gradient(a), a.shape[-1]

    def halve(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        good, bad = bounds
        middle = (good + bad) // 2
        inside = jnp.arange(size) < middle[..., None]
        block = jnp.where(inside[..., None] & inside[..., None, :], a, identity_like(a))
        passes = was_definite(cholesky(block))
        return jnp.where(passes, middle, good), jnp.where(passes, bad, middle)

    def search() -> Array:
        return lax.while_loop(lambda x: jnp.any(x[1] - x[0] > 1), halve, (none, most))[1]

    most = jnp.where(failed, size, 0).astype(jnp.int32)
    none = jnp.zeros_like(most)
    # Even a loop that takes no step would first make its identity matrices.
    order: Array = lax.cond(jnp.any(failed), search, lambda: none)
    return order


def inverse_gaps(values: Array) -> Array:
    """``1 / (values[j] - values[i])`` at ``i, j``, and 0 on the diagonal."""
    diagonal = jnp.eye(values.shape[-1], dtype=bool)
    gaps = values[..., None, :] - values[..., None]
    return jnp.where(diagonal, 0, 1 / jnp.where(diagonal, 1, gaps))


@jax.custom_jvp
def eigh(a: Array) -> tuple[Array, Array]:
    """The ascending eigenvalues, and their vectors. JAX's derivative reads both triangles."""
    vectors, values = lax.linalg.eigh(a, symmetrize_input=False)
    return values, vectors


@eigh.defjvp
@own_settings()
def _eigh_jvp(
    primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    values, vectors = eigh(*primals)
    rotated = chain_product(adjoint(vectors), hermitian_part(*tangents), vectors)
    turn = matrix_product(vectors, inverse_gaps(values) * rotated)
    return (values, vectors), (diagonals(rotated).real, turn)
