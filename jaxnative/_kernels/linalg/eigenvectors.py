"""The eigenvalues and vectors of a general matrix. One that is not finite gives NaN."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.settings import own_settings
from jaxnative._kernels.linalg.hermitian import inverse_gaps
from jaxnative._kernels.linalg.matrices import diagonals, finite_part
from jaxnative._kernels.linalg.products import matrix_product


def _decompose(a: Array, with_vectors: bool) -> list[Array]:
    """The eigenvalues, and with ``with_vectors`` the right eigenvectors.

    LAPACK rescales a huge or tiny matrix, and the build in SciPy 1.17 never scales back. So the
    matrix is scaled here first: in float32, until its largest element is in [2^-38, 2^38].
    """
    a, valid = finite_part(a)
    info = jnp.finfo(a.dtype)
    bound = 2.0 ** (info.maxexp // 2 - info.nmant - 3)
    parts = lax.stop_gradient(jnp.maximum(jnp.abs(a.real), jnp.abs(a.imag)))
    largest = jnp.max(parts, (-2, -1), keepdims=True, initial=0)
    wanted = jnp.clip(largest, 1 / bound, bound)
    excess = jnp.where((largest == wanted) | (largest == 0), 1, largest / wanted)
    values, *vectors = lax.linalg.eig(
        a * (1 / excess), compute_left_eigenvectors=False, compute_right_eigenvectors=with_vectors
    )
    return [values * (excess * valid)[..., 0], *(x * valid for x in vectors)]


def eigenvalues(a: Array) -> Array:
    return _decompose(a, False)[0]


@jax.custom_jvp
def eig(a: Array) -> tuple[Array, Array]:
    """Eigenvalues and eigenvectors, with a custom derivative.

    JAX's own fails on an empty matrix, and is NaN for an eigenvalue so large that adding 1 does not
    change it.
    """
    values, vectors = _decompose(a, True)
    return values, vectors


@eig.defjvp
@own_settings()
def _eig_jvp(
    primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    values, vectors = eig(*primals)
    pushed = matrix_product(tangents[0].astype(vectors.dtype), vectors)
    rotated = jnp.linalg.solve(vectors, pushed)
    turn = matrix_product(vectors, inverse_gaps(values) * rotated)
    stretch = jnp.sum(vectors.conj() * turn, -2, keepdims=True).real
    return (values, vectors), (diagonals(rotated), turn - stretch * vectors)
