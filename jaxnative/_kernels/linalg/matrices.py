"""Small things that the factorisations share."""

import jax.numpy as jnp
from jax import Array


def diagonals(x: Array) -> Array:
    """The main diagonal of each matrix."""
    return jnp.linalg.diagonal(x)


def identity_like(x: Array) -> Array:
    """An identity matrix for each matrix in ``x``."""
    return jnp.zeros_like(x) + jnp.eye(x.shape[-2], x.shape[-1], dtype=x.dtype)


def nan_unless(valid: Array) -> Array:
    """A factor of 1 or NaN for each matrix. Unlike ``where``, it makes the gradient NaN too."""
    return jnp.where(valid, 1.0, jnp.nan)[..., None, None]


def finite_part(x: Array) -> tuple[Array, Array]:
    """``x`` with its non-finite elements zeroed, since LAPACK may never halt on them.

    Also returns a factor for each matrix: NaN if it had such an element, and else 1.
    """
    finite = jnp.isfinite(x)
    return jnp.where(finite, x, 0), nan_unless(jnp.all(finite, (-2, -1)))


def first_zero(triangle: Array) -> Array:
    """The place of the first zero on each diagonal, from 1, or 0 if it has none."""
    diagonal, none = diagonals(triangle), jnp.iinfo(jnp.int32).max
    places = jnp.arange(diagonal.shape[-1], dtype=jnp.int32) + 1
    first = jnp.min(jnp.where(diagonal == 0, places, none), -1, initial=none)
    return jnp.where(first == none, 0, first)
