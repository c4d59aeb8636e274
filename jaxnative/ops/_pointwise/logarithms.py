"""Arithmetic on the logarithms of probabilities."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.op import needs_arrays
from jaxnative._core.promotion import Promotion, pointwise
from jaxnative._core.types import Scalar, Tensor
from jaxnative._kernels.math import compound


@needs_arrays("input", "other")
@pointwise()
def logaddexp(input: Tensor, other: Tensor) -> Array:
    """``log(exp(input) + exp(other))``, without overflow.

    >>> ops.logaddexp(jnp.array([1000.0, -jnp.inf]), jnp.array(1.0))
    Array([1000.,    1.], dtype=float32)
    """
    check_kind(Kind.INEXACT, **{"input or other": input})
    return compound.logaddexp(input, other)


@needs_arrays("input", "other")
@pointwise(accepts=Kind.ORDERED)
def logaddexp2(input: Tensor, other: Tensor) -> Array:
    """``log2(2**input + 2**other)``, without overflow.

    >>> ops.logaddexp2(jnp.array([1000.0]), jnp.array(1000.0))
    Array([1001.], dtype=float32)
    """
    check_kind(Kind.FLOAT, **{"input or other": input})
    return compound.logaddexp2(input, other)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def logit(input: Tensor, eps: Scalar | None = None) -> Array:
    """``log(p / (1 - p))``, for ``input`` first clamped to [eps, 1 - eps] if ``eps`` is given.

    >>> ops.logit(jnp.array([0.0, 0.5, 2.0]))
    Array([-inf,   0.,  nan], dtype=float32)
    """
    unbounded = jnp.asarray(-jnp.inf, input.dtype)
    return compound.logit(input, unbounded if eps is None else jnp.where(eps < 0, unbounded, eps))


@needs_arrays()
@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def xlogy(input: Tensor, other: Tensor) -> Array:
    """``input * log(other)``, which is 0 where ``input`` is, unless ``other`` is NaN.

    >>> ops.xlogy(jnp.array([0.0, 2.0]), 0.0)
    Array([  0., -inf], dtype=float32)
    """
    return compound.xlogy(input, other)
