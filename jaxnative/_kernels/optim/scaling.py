"""Multiplies gradients by numbers that may be too small for one float.

XLA flushes a subnormal to zero, and the reciprocal of a large loss scale or norm is one. Such a
number is kept as several factors, which are applied one after another.
"""

from __future__ import annotations

import functools
from typing import TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import DType, widen

Factors: TypeAlias = tuple[Array, ...]


def tiny_of(dtype: DType) -> float:
    """The least positive number that is not flushed."""
    return float(jnp.finfo(dtype).tiny)


def keep_unfused(*factors: Array) -> Factors:
    """Keeps XLA from multiplying factors together, as it would if they were constants."""
    hidden: Factors = lax.optimization_barrier(factors)
    return hidden


def reciprocal(scale: Array) -> Factors:
    """``1 / scale`` as two factors. The first is 1, or a quarter for the very largest scales."""
    first = jnp.where(jnp.abs(scale) > 1 / tiny_of(scale.dtype), 0.25, jnp.ones_like(scale))
    return keep_unfused(first, 1 / (scale * first))


def times(x: Array, factors: Factors) -> Array:
    """``x`` times each of the factors, in the dtype that it computes in."""
    return functools.reduce(lambda x, factor: x * factor.astype(x.dtype), factors, widen(x))


def scale_leaf(grad: Array, factors: Factors) -> Array:
    """``grad`` times each of the factors, rounded once to its dtype."""
    return times(grad, factors).astype(grad.dtype)
