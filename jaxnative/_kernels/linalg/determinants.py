"""Determinants, and their derivatives."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.settings import own_settings
from jaxnative._kernels.linalg.matrices import diagonals
from jaxnative._kernels.linalg.systems import Factors, factor, inverse
from jaxnative._xla.dispatch import Kernel, Variant


def oriented_for_lu(a: Array) -> Array:
    """The matrix to factor for a determinant: as in PyTorch, the transpose if it is real.

    LAPACK is column-major, so it reads a transpose without a copy.
    """
    return a if jnp.iscomplexobj(a) else a.mT


def _signed_product(terms: Array, swaps: Array) -> Array:
    return jnp.prod(jnp.where(swaps == jnp.arange(swaps.shape[-1]), terms, -terms), -1)


def _relative_change(tangent: Array, a: Array, factors: Factors) -> Array:
    return jnp.sum(inverse(a, factors).mT * tangent, (-2, -1))


def _product_of_pivots(_: Array, factors: Factors) -> Array:
    return _signed_product(diagonals(factors.lu), factors.swaps)


def _without_zero_pivots(factors: Factors) -> Factors:
    """Replaces each zero pivot with a value the size of a rounding error.

    The determinant times the inverse is then still the adjugate, which a singular matrix has too.
    """
    lu, eps = factors.lu, jnp.finfo(factors.lu.dtype).eps
    size = jnp.max(jnp.abs(jnp.triu(lu)), (-2, -1), keepdims=True, initial=0)
    is_zero_pivot = (lu == 0) & jnp.eye(lu.shape[-1], dtype=bool)
    return factors._replace(lu=jnp.where(is_zero_pivot, eps * jnp.where(size > 0, size, eps), lu))


_from_factors = jax.custom_jvp(_product_of_pivots)


@_from_factors.defjvp
@own_settings()
def _from_factors_jvp(
    primals: tuple[Array, Factors], tangents: tuple[Array, Factors]
) -> tuple[Array, Array]:
    a, factors = primals
    regular = _without_zero_pivots(factors)
    change = _from_factors(a, regular) * _relative_change(tangents[0], a, regular)
    return _from_factors(a, factors), change


def _by_factors(a: Array) -> Array:
    a = oriented_for_lu(a)
    return _from_factors(a, factor(a))


def _expansion(a: Array) -> Array:
    """The formula for 2 or 3 rows."""

    def minor(i: int, j: int) -> Array:
        return a[..., -2, i] * a[..., -1, j] - a[..., -2, j] * a[..., -1, i]

    if a.shape[-1] == 2:
        return minor(0, 1)
    return a[..., 0, 0] * minor(1, 2) + a[..., 0, 1] * minor(2, 0) + a[..., 0, 2] * minor(0, 1)


def _wide_expansion(a: Array) -> Array:
    """In float32 the terms would overflow or cancel where LU's do not."""
    with jax.enable_x64(True):
        return _expansion(a.astype(jnp.float64)).astype(a.dtype)


_small_determinant = Kernel("small_determinant", _by_factors, cpu=Variant(_wide_expansion))


def determinant(a: Array) -> Array:
    """Its first derivative is right at a singular matrix too."""
    if a.dtype != jnp.float32 or a.shape[-1] not in (2, 3):
        return _by_factors(a)
    return with_derivatives(
        _small_determinant,
        lambda tangent, _, a: jax.jvp(_expansion, [a], [tangent])[1],
    )(a)


@jax.custom_jvp
def _sign_and_log(a: Array, factors: Factors) -> tuple[Array, Array]:
    pivots = diagonals(factors.lu)
    signs = jnp.sign(pivots if jnp.iscomplexobj(a) else jnp.where(jnp.isnan(pivots), 0, pivots))
    return _signed_product(signs, factors.swaps), jnp.sum(jnp.log(jnp.abs(pivots)), -1)


@_sign_and_log.defjvp
@own_settings()
def _sign_and_log_jvp(
    primals: tuple[Array, Factors], tangents: tuple[Array, Factors]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    sign, log = _sign_and_log(*primals)
    change = _relative_change(tangents[0], *primals)
    turn = 1j * change.imag * sign if jnp.iscomplexobj(sign) else jnp.zeros_like(sign)
    return (sign, log), (turn, change.real)


def sign_and_log(a: Array) -> tuple[Array, Array]:
    """The determinant's sign, and the logarithm of its magnitude."""
    a = oriented_for_lu(a)
    return _sign_and_log(a, factor(a))
