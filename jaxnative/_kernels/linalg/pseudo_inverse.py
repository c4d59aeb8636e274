"""The pseudo-inverse. ``jnp.linalg.pinv`` cannot be differentiated if its cut-off is traced."""

import functools

import jax.numpy as jnp
from jax import Array

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.linalg.products import matrix_product
from jaxnative._xla.cutting import reaches


def _adjoint(x: Array) -> Array:
    return x.conj().mT


def _product(*matrices: Array) -> Array:
    return functools.reduce(matrix_product, matrices)


def _value(a: Array, rcond: Array) -> Array:
    u, s, vh = jnp.linalg.svd(a, full_matrices=False)
    inverted = jnp.where(s > rcond * s[..., :1], 1 / s, 0)
    return _adjoint(_product(u * inverted[..., None, :], vh))


def _change(tangent: Array, inverse: Array, a: Array, _: Array) -> Array:
    """Golub and Pereyra's formula, with no square matrix of the longer side of a tall ``a``."""
    before = _product(inverse, _adjoint(inverse), _adjoint(tangent))
    after = _product(_adjoint(tangent), _adjoint(inverse), inverse)
    projected = _product(before, a, inverse) + _product(inverse, a, after)
    return before + after - projected - _product(inverse, tangent, inverse)


def pseudo_inverse(a: Array, rcond: Array) -> Array:
    """Singular values up to ``rcond`` times the largest count as 0."""
    if reaches(a.shape[-1] - a.shape[-2], 1):
        return pseudo_inverse(a.mT, rcond).mT
    return with_derivatives(_value, _change, None)(a, rcond)
