"""Matrix products and convolutions that accumulate half precision in float32."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dtypes import compute_dtype, matmul_precision, widen
from jaxnative._xla.platforms import on_cpu


def accumulating(product: Callable[..., Array], a: Array, b: Array) -> Array:
    """``product(a, b)`` in the dtype that they compute in, for the caller to round once.

    ``product`` is bilinear, and takes JAX's keywords ``precision`` and ``preferred_element_type``.
    On GPU and TPU, half-precision operands stay as they are, which is what their matrix units are
    fast at.
    """
    wide = compute_dtype(a.dtype)

    def widened(a: Array, b: Array) -> Array:
        return product(
            widen(a), widen(b), precision=matmul_precision(), preferred_element_type=wide
        )

    def narrow(a: Array, b: Array) -> Array:
        return product(a, b, precision=None, preferred_element_type=a.dtype).astype(wide)

    # JAX's own gradient would multiply a float32 cotangent, and widen the other operand to match.
    native = with_derivatives(
        lambda a, b: product(a, b, precision=None, preferred_element_type=wide),
        lambda t, y, a, b: narrow(t, b),
        lambda t, y, a, b: narrow(a, t),
    )
    return widened(a, b) if a.dtype == wide else on_cpu(widened, native, a, b)


def matrix_product(a: Array, b: Array) -> Array:
    """``a @ b`` for operands of one dtype, in the dtype that they compute in."""
    return accumulating(jnp.matmul, a, b)


def adjoint(x: Array) -> Array:
    """The conjugate transpose of each matrix."""
    return x.conj().mT


def chain_product(*matrices: Array) -> Array:
    """``matrix_product`` from left to right."""
    return functools.reduce(matrix_product, matrices)
