"""The pseudo-inverse, and least squares. Their derivatives hold where the rank stays the same."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.linalg.hermitian import eigh
from jaxnative._kernels.linalg.matrices import first_zero, nan_unless
from jaxnative._kernels.linalg.products import adjoint, chain_product, matrix_product
from jaxnative._kernels.linalg.reflections import packed_qr, reflect
from jaxnative._kernels.linalg.singular import singular_values, svd
from jaxnative._kernels.linalg.systems import solve_triangle
from jaxnative._xla.batching import largest_in_batch
from jaxnative._xla.cutting import known_at_least


def is_negligible(values: Array, atol: Array, rtol: Array) -> Array:
    """Which singular values or eigenvalues count as 0. NaN does not."""
    sizes = jnp.abs(values)
    largest = jnp.max(sizes, -1, initial=0)
    return sizes <= jnp.maximum(atol, rtol * largest)[..., None]


def _is_wide(a: Array) -> bool:
    return known_at_least(a.shape[-1] - a.shape[-2], 1)


def _value(a: Array, atol: Array, rtol: Array, hermitian: bool) -> Array:
    if hermitian:
        s, u = eigh(a)
        v = u
    else:
        u, s, vh = svd(a, False)
        v = adjoint(vh)
    inverted = jnp.where(is_negligible(s, atol, rtol), 0, 1 / s)
    return matrix_product(v * inverted[..., None, :], adjoint(u))


def _pinv_tangent(tangent: Array, inverse: Array, a: Array, *_: Array) -> Array:
    """Golub and Pereyra's derivative, without forming a square matrix of the longer side."""
    if _is_wide(a):
        return _pinv_tangent(tangent.mT, inverse.mT, a.mT).mT
    before = chain_product(inverse, adjoint(inverse), adjoint(tangent))
    after = chain_product(adjoint(tangent), adjoint(inverse), inverse)
    projected = chain_product(before, a, inverse) + chain_product(inverse, a, after)
    return before + after - projected - chain_product(inverse, tangent, inverse)


def pseudo_inverse(a: Array, atol: Array, rtol: Array, hermitian: bool = False) -> Array:
    """``jnp.linalg.pinv`` cannot be differentiated if its cut-off is traced."""
    value = functools.partial(_value, hermitian=hermitian)
    return with_derivatives(value, _pinv_tangent, None, None)(a, atol, rtol)


def fit_by_qr(a: Array, b: Array) -> tuple[Array, Array]:
    """The solution if ``a`` has full rank and else NaN, and the triangular factor."""
    packed, tau = packed_qr(adjoint(a) if _is_wide(a) else a)
    count = tau.shape[-1]
    r = jnp.triu(packed[..., :count, :])
    if _is_wide(a):
        x = solve_triangle(adjoint(r), b, lower=True)
        below = [(0, 0)] * (x.ndim - 2) + [(0, a.shape[-1] - count), (0, 0)]
        x = reflect(packed, tau, jnp.pad(x, below), False)
    else:
        x = solve_triangle(r, reflect(packed, tau, b, True)[..., :count, :], lower=False)
    return x * nan_unless(first_zero(r) == 0), r


def minimum_norm_fit(a: Array, b: Array, rtol: Array) -> tuple[Array, Array, Array]:
    """The shortest solution, the rank and the singular values.

    Only a deficient rank needs the singular vectors, which cost more than all the rest.
    """
    x, r = fit_by_qr(a, b)
    values = singular_values(r)
    dropped = is_negligible(values, jnp.zeros_like(rtol), rtol)

    def by_vectors() -> Array:
        u, s, vh = svd(a, False)
        shares = jnp.where(dropped | (s == 0), 0, 1 / s)[..., None] * matrix_product(adjoint(u), b)
        return matrix_product(adjoint(vh), shares)

    is_deficient = largest_in_batch(jnp.any(dropped, -1) | (first_zero(r) != 0))
    x = lax.cond(is_deficient, by_vectors, lambda: x)
    return x * nan_unless(~jnp.any(jnp.isnan(values), -1)), jnp.sum(~dropped, -1), values


def with_pinv_derivative(solution: Array, a: Array, b: Array, rtol: Array) -> Array:
    """Gives a least-squares solution, however it was found, the derivative of ``pinv(a) @ b``."""

    def inverse(a: Array, rtol: Array) -> Array:
        return pseudo_inverse(a, jnp.zeros_like(rtol), rtol)

    return with_derivatives(
        lambda solution, *_: solution,
        None,
        lambda t, _, x, a, b, rtol: matrix_product(_pinv_tangent(t, inverse(a, rtol), a), b),
        lambda t, _, x, a, b, rtol: matrix_product(inverse(a, rtol), t),
        None,
    )(solution, a, b, rtol)
