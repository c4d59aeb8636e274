"""Remainders, and common divisors and multiples."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import Kind, check_kind, kind_of
from jaxnative._core.op import needs_arrays
from jaxnative._core.promotion import pointwise
from jaxnative._core.types import Tensor
from jaxnative._kernels.math import division
from jaxnative.ops._pointwise.arithmetic import require_divisor


def _check_operands(a: Array, b: Array) -> None:
    check_kind(Kind.REAL, **{"input or other": a})
    if kind_of(a.dtype) == Kind.INTEGER:
        require_divisor(a, b)


@needs_arrays()
@pointwise(accepts=Kind.ORDERED)
def remainder(input: Tensor, other: Tensor) -> Array:
    """Python's ``input % other``, which has the sign of ``other``.

    An integer division by zero raises in an eager call, and gives 0 under a transform.

    >>> ops.remainder(jnp.array([-3, 3]), 2)
    Array([1, 1], dtype=int32)
    """
    _check_operands(input, other)
    return division.remainder(input, other)


@needs_arrays("input")
@pointwise(accepts=Kind.ORDERED)
def fmod(input: Tensor, other: Tensor) -> Array:
    """C's remainder, which has the sign of ``input``.

    An integer division by zero raises in an eager call, and gives 0 under a transform.

    >>> ops.fmod(jnp.array([-3, 3]), 2)
    Array([-1,  1], dtype=int32)
    """
    _check_operands(input, other)
    return division.fmod(input, other)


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
