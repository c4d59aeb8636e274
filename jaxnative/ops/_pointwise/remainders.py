"""Remainders, and common divisors and multiples."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.op import needs_arrays
from jaxnative._core.promotion import pointwise
from jaxnative._core.types import Tensor
from jaxnative._kernels.math import division
from jaxnative.ops._pointwise.arithmetic import require_divisor


@needs_arrays()
@pointwise(accepts=Kind.ORDERED)
def remainder(input: Tensor, other: Tensor) -> Array:
    """Python's ``input % other``, which has the sign of ``other``.

    >>> ops.remainder(jnp.array([-3, 3]), 2)
    Array([1, 1], dtype=int32)
    """
    check_kind(Kind.REAL, **{"input or other": input})
    return require_divisor(other, division.remainder(input, other))


@needs_arrays("input")
@pointwise(accepts=Kind.ORDERED)
def fmod(input: Tensor, other: Tensor) -> Array:
    """C's remainder, which has the sign of ``input``.

    >>> ops.fmod(jnp.array([-3, 3]), 2)
    Array([-1,  1], dtype=int32)
    """
    check_kind(Kind.REAL, **{"input or other": input})
    return require_divisor(other, division.fmod(input, other))


@needs_arrays("input", "other")
@pointwise(accepts=Kind.BOOL | Kind.INTEGER)
def gcd(input: Tensor, other: Tensor) -> Array:
    """The greatest common divisor of each pair of integers. That of 0 and 0 is 0.

    >>> ops.gcd(jnp.array([12, -9, 0]), jnp.array(6))
    Array([6, 3, 6], dtype=int32)
    """
    check_kind(Kind.INTEGER, **{"input or other": input})
    return division.gcd(input, other)


@needs_arrays("input", "other")
@pointwise(accepts=Kind.BOOL | Kind.INTEGER)
def lcm(input: Tensor, other: Tensor) -> Array:
    """The least common multiple of each pair of integers, which wraps if it is too large.

    >>> ops.lcm(jnp.array([4, -9, 0]), jnp.array(6))
    Array([12, 18,  0], dtype=int32)
    """
    check_kind(Kind.INTEGER, **{"input or other": input})
    # As in C, narrow integers wrap only after the magnitude is taken.
    a, b = (x.astype(jnp.int32) if x.dtype.itemsize < 4 else x for x in (input, other))
    divisor = division.gcd(a, b)
    return jnp.abs(a // jnp.where(divisor == 0, 1, divisor) * b).astype(input.dtype)
