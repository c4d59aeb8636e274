"""Rounding."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.op import alias
from jaxnative._core.promotion import pointwise
from jaxnative._core.types import Tensor
from jaxnative._kernels.math.division import divide


@pointwise(accepts=Kind.REAL)
def ceil(input: Tensor) -> Array:
    """Rounds each element up.

    >>> ops.ceil(jnp.array([-1.5, 2.25]))
    Array([-1.,  3.], dtype=float32)
    """
    return jnp.ceil(input)


@pointwise(accepts=Kind.REAL)
def floor(input: Tensor) -> Array:
    """Rounds each element down.

    >>> ops.floor(jnp.array([-1.5, 2.25]))
    Array([-2.,  2.], dtype=float32)
    """
    return jnp.floor(input)


@pointwise(accepts=Kind.REAL)
def trunc(input: Tensor) -> Array:
    """Rounds each element toward zero.

    >>> ops.trunc(jnp.array([-1.5, 2.25]))
    Array([-1.,  2.], dtype=float32)
    """
    return jnp.trunc(input)


@pointwise(accepts=Kind.REAL)
def round(input: Tensor, *, decimals: int = 0) -> Array:
    """Rounds each element to ``decimals`` places, with ties to even.

    >>> ops.round(jnp.array([0.5, 1.5, 2.5]))
    Array([0., 2., 2.], dtype=float32)
    """
    if decimals == 0:
        return jnp.round(input)
    check_kind(Kind.FLOAT, input=input)
    with np.errstate(over="ignore"):
        scale = jnp.asarray((np.float64(10) ** abs(decimals)).astype(input.dtype))
    if decimals > 0:
        return divide(jnp.round(input * scale), scale)
    return jnp.round(divide(input, scale)) * scale


@pointwise(accepts=Kind.FLOAT)
def frac(input: Tensor) -> Array:
    """The part of each element after the point, with the element's sign.

    >>> ops.frac(jnp.array([-1.5, 2.25]))
    Array([-0.5 ,  0.25], dtype=float32)
    """
    return input - jnp.trunc(input)


fix = alias(trunc, "fix")
