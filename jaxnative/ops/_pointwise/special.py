"""The special functions that ``torch`` itself has. Bools and integers give float32."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.op import needs_arrays, op
from jaxnative._core.promotion import Promotion, pointwise, promote
from jaxnative._core.types import Tensor
from jaxnative._kernels.math import compound, elementary, incomplete_gamma
from jaxnative._kernels.math import polygamma as gamma_derivatives


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def digamma(input: Tensor) -> Array:
    """The derivative of ``lgamma``. It is -inf at 0, and NaN at a negative integer.

    >>> ops.digamma(jnp.array([1.0]))
    Array([-0.57721...], dtype=float32)
    """
    return gamma_derivatives.polygamma(0, input)


@op
def polygamma(n: int, input: Tensor) -> Array:
    """The ``n``-th derivative of ``digamma``.

    >>> ops.polygamma(1, jnp.array([1.0]))
    Array([1.64493...], dtype=float32)
    """
    if not 0 <= n <= 170:  # Beyond that no float holds n!.
        raise ValueError(f"n must be in [0, 170], got {n}")
    check_kind(Kind.ORDERED, input=input)
    [x], dtype = promote(Promotion.TO_FLOAT, input=input)
    return gamma_derivatives.polygamma(n, x).astype(dtype)


@op
def polygamma_(input: Tensor, n: int) -> Array:
    """Like ``polygamma``, with ``input`` first, and returns the new value of ``input``.

    >>> ops.polygamma_(jnp.array([1.0]), 1)
    Array([1.64493...], dtype=float32)
    """
    check_kind(Kind.FLOAT, input=input)
    return polygamma(n, input)


@pointwise(Promotion.TO_FLOAT, Kind.REAL)
def mvlgamma(input: Tensor, p: int) -> Array:
    """The logarithm of the gamma function of dimension ``p``, for input above ``(p - 1) / 2``.

    >>> ops.mvlgamma(jnp.array([1.5]), 2)
    Array([0.45158...], dtype=float32)
    """
    if p < 1:
        raise ValueError(f"p must be at least 1, got {p}")
    total: Array = lax.scan(
        lambda total, offset: (total + elementary.lgamma(input - offset), None),
        jnp.full_like(input, p * (p - 1) / 4 * math.log(math.pi)),
        jnp.arange(p, dtype=input.dtype) / 2,
    )[0]
    return total


@needs_arrays("input", "other")
@pointwise(accepts=Kind.ORDERED)
def igamma(input: Tensor, other: Tensor) -> Array:
    """The chance that a gamma variate of shape ``input`` is below ``other``.

    >>> ops.igamma(jnp.array(1.0), jnp.array([0.0, 1.0]))
    Array([0.     , 0.63212...], dtype=float32)
    """
    check_kind(Kind.FLOAT, **{"input or other": input})
    return incomplete_gamma.lower(input, other)


@needs_arrays("input", "other")
@pointwise(accepts=Kind.ORDERED)
def igammac(input: Tensor, other: Tensor) -> Array:
    """``1 - igamma(input, other)``, accurate far into the tail.

    >>> ops.igammac(jnp.array(1.0), jnp.array([0.0, 1.0]))
    Array([1.     , 0.36787...], dtype=float32)
    """
    check_kind(Kind.FLOAT, **{"input or other": input})
    return incomplete_gamma.upper(input, other)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def erfinv(input: Tensor) -> Array:
    """The inverse of ``erf``, which is NaN outside [-1, 1].

    >>> ops.erfinv(jnp.array([-1.0, 0.0, 2.0]))
    Array([-inf,   0.,  nan], dtype=float32)
    """
    return elementary.erfinv(input)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def i0(input: Tensor) -> Array:
    """The modified Bessel function of the first kind and order 0.

    >>> ops.i0(jnp.array([1.0]))
    Array([1.26606...], dtype=float32)
    """
    return compound.i0(input)
