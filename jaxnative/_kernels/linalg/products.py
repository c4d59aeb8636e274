"""Matrix products and convolutions that accumulate half precision in float32."""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dtypes import compute_dtype, matmul_precision, widen
from jaxnative._xla.cutting import known_at_least
from jaxnative._xla.dispatch import Kernel, Variant

# On CPU, XLA makes a library call for each matrix of these sides, which dwarfs the product.
_SIDES_CALLED_SINGLY = range(4, 8)
_SMALLEST_BATCH = 32


def accumulating(product: Callable[..., Array], a: Array, b: Array) -> Array:
    """``product(a, b)`` in the dtype that they compute in, for the caller to round once.

    ``product`` is bilinear, and takes JAX's keywords ``precision`` and ``preferred_element_type``.
    On GPU and TPU, half-precision operands stay as they are, which is what their matrix units are
    fast at.
    """
    if compute_dtype(a.dtype) == a.dtype:
        return _widened(a, b, product)
    return _half_product(a, b, product=product)


def _widened(a: Array, b: Array, product: Callable[..., Array]) -> Array:
    wide = compute_dtype(a.dtype)
    return product(widen(a), widen(b), precision=matmul_precision(), preferred_element_type=wide)


def _in_half_precision(a: Array, b: Array, product: Callable[..., Array]) -> Array:
    wide = compute_dtype(a.dtype)

    def narrow(a: Array, b: Array) -> Array:
        return product(a, b, precision=None, preferred_element_type=a.dtype).astype(wide)

    # JAX's own gradient would multiply a float32 cotangent, and widen the other operand to match.
    return with_derivatives(
        lambda a, b: product(a, b, precision=None, preferred_element_type=wide),
        lambda t, y, a, b: narrow(t, b),
        lambda t, y, a, b: narrow(a, t),
    )(a, b)


_half_product = Kernel("half_product", _widened, accelerator=Variant(_in_half_precision))


def matrix_product(a: Array, b: Array) -> Array:
    """``a @ b`` for operands of one dtype, in the dtype that they compute in."""
    return _matmul(a, b)


def _are_many_and_tiny(a: Array, b: Array) -> bool:
    is_batch = all(known_at_least(math.prod(x.shape[:-2]), _SMALLEST_BATCH) for x in (a, b))
    return is_batch and all(side in _SIDES_CALLED_SINGLY for side in (*a.shape[-2:], b.shape[-1]))


def _by_elements(a: Array, b: Array) -> Array:
    terms = widen(a)[..., None] * widen(b)[..., None, :, :]
    return jnp.sum(terms, -2, terms.dtype)


_matmul = Kernel(
    "matmul",
    functools.partial(accumulating, jnp.matmul),
    cpu=Variant(
        _by_elements, {"a large batch of matrices with sides of 4 to 7": _are_many_and_tiny}
    ),
)


def adjoint(x: Array) -> Array:
    """The conjugate transpose of each matrix."""
    return x.conj().mT


def chain_product(*matrices: Array) -> Array:
    """``matrix_product`` from left to right."""
    return functools.reduce(matrix_product, matrices)
