"""Logic on truth values and on bits."""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dims import broadcast_shape
from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.op import needs_arrays, op
from jaxnative._core.promotion import pointwise
from jaxnative._core.types import Tensor
from jaxnative._kernels.math.logic import bitwise_on_bools

_BITS = Kind.BOOL | Kind.INTEGER


def _on_truths(combine: Callable[[Array, Array], Array], input: Array, other: Array) -> Array:
    broadcast_shape(input=input, other=other)
    return bitwise_on_bools(input.astype(bool), other.astype(bool), combine=combine)


@op
def logical_not(input: Tensor) -> Array:
    """Whether each element is zero.

    >>> ops.logical_not(jnp.array([0.0, 2.5]))
    Array([ True, False], dtype=bool)
    """
    return jnp.logical_not(input)


@needs_arrays("input", "other")
@op
def logical_and(input: Tensor, other: Tensor) -> Array:
    """Whether both of each pair are non-zero.

    >>> ops.logical_and(jnp.array([0, 1, 2]), jnp.array([3, 0, 1]))
    Array([False, False,  True], dtype=bool)
    """
    return _on_truths(jnp.bitwise_and, input, other)


@needs_arrays("input", "other")
@op
def logical_or(input: Tensor, other: Tensor) -> Array:
    """Whether either of each pair is non-zero.

    >>> ops.logical_or(jnp.array([0, 0, 2]), jnp.array([0, 3, 1]))
    Array([False,  True,  True], dtype=bool)
    """
    return _on_truths(jnp.bitwise_or, input, other)


@needs_arrays("input", "other")
@op
def logical_xor(input: Tensor, other: Tensor) -> Array:
    """Whether exactly one of each pair is non-zero.

    >>> ops.logical_xor(jnp.array([0, 0, 2]), jnp.array([0, 3, 1]))
    Array([False,  True, False], dtype=bool)
    """
    return _on_truths(jnp.bitwise_xor, input, other)


@pointwise(accepts=_BITS)
def bitwise_not(input: Tensor) -> Array:
    """``~input``, for bools and integers.

    >>> ops.bitwise_not(jnp.array([0, 5]))
    Array([-1, -6], dtype=int32)
    """
    return jnp.invert(input)


@needs_arrays()
@pointwise(accepts=_BITS, aten=["__and__"])
def bitwise_and(input: Tensor, other: Tensor) -> Array:
    """``input & other``, for bools and integers.

    >>> ops.bitwise_and(jnp.array([5, 6]), 3)
    Array([1, 2], dtype=int32)
    """
    return jnp.bitwise_and(input, other)


@needs_arrays()
@pointwise(accepts=_BITS, aten=["__or__"])
def bitwise_or(input: Tensor, other: Tensor) -> Array:
    """``input | other``, for bools and integers.

    >>> ops.bitwise_or(jnp.array([4, 2]), 1)
    Array([5, 3], dtype=int32)
    """
    return jnp.bitwise_or(input, other)


@needs_arrays()
@pointwise(accepts=_BITS, aten=["__xor__"])
def bitwise_xor(input: Tensor, other: Tensor) -> Array:
    """``input ^ other``, for bools and integers.

    >>> ops.bitwise_xor(jnp.array([5, 6]), 3)
    Array([6, 5], dtype=int32)
    """
    return jnp.bitwise_xor(input, other)


@needs_arrays()
@pointwise(accepts=_BITS, aten=["__lshift__"])
def bitwise_left_shift(input: Tensor, other: Tensor) -> Array:
    """``input << other``. A shift that is negative, or of all the bits or more, gives 0.

    >>> ops.bitwise_left_shift(jnp.array([1, -3]), 2)
    Array([  4, -12], dtype=int32)
    """
    check_kind(Kind.INTEGER, **{"input or other": input})
    return jnp.left_shift(input, other)


@needs_arrays()
@pointwise(accepts=_BITS, aten=["__rshift__"])
def bitwise_right_shift(input: Tensor, other: Tensor) -> Array:
    """``input >> other``. A shift that is negative, or of all the bits or more, gives 0 or -1.

    >>> ops.bitwise_right_shift(jnp.array([9, -9]), 2)
    Array([ 2, -3], dtype=int32)
    """
    check_kind(Kind.INTEGER, **{"input or other": input})
    return jnp.right_shift(input, other)
