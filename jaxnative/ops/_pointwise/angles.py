"""Angles and lengths in the plane."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.op import alias, needs_arrays
from jaxnative._core.promotion import Promotion, pointwise
from jaxnative._core.types import Tensor
from jaxnative._kernels.math import compound, elementary


@needs_arrays("input", "other")
@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def atan2(input: Tensor, other: Tensor) -> Array:
    """The angle in [-pi, pi] of the point whose y is ``input`` and whose x is ``other``.

    >>> ops.atan2(jnp.array([0.0, -0.0]), jnp.array(-1.0))
    Array([ 3.1415927, -3.1415927], dtype=float32)
    """
    return elementary.atan2(input, other)


@needs_arrays("input", "other")
@pointwise(accepts=Kind.ORDERED)
def hypot(input: Tensor, other: Tensor) -> Array:
    """``sqrt(input**2 + other**2)``, without overflow or underflow.

    >>> ops.hypot(jnp.array([3.0]), jnp.array([4.0]))
    Array([5.], dtype=float32)
    """
    check_kind(Kind.FLOAT, **{"input or other": input})
    return elementary.hypot(input, other)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def deg2rad(input: Tensor) -> Array:
    """Converts degrees to radians.

    >>> ops.deg2rad(jnp.array([180]))
    Array([3.1415927], dtype=float32)
    """
    return jnp.multiply(input, math.pi / 180)


@pointwise(Promotion.TO_FLOAT, Kind.ORDERED)
def rad2deg(input: Tensor) -> Array:
    """Converts radians to degrees.

    >>> ops.rad2deg(jnp.array([jnp.pi]))
    Array([180.], dtype=float32)
    """
    return jnp.multiply(input, 180 / math.pi)


@pointwise(Promotion.TO_FLOAT)
def sinc(input: Tensor) -> Array:
    """``sin(pi * input) / (pi * input)``, and 1 at 0.

    >>> ops.sinc(jnp.array([0, 2]))
    Array([1., 0.], dtype=float32)
    """
    return compound.sinc(input)


arctan2 = alias(atan2, "arctan2")
