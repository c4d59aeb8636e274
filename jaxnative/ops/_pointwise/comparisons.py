"""Comparisons of broadcast operands, which are first cast to their common dtype."""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, real_dtype
from jaxnative._core.op import alias, needs_arrays, op, refuses_negative
from jaxnative._core.promotion import Promotion, promote, scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import require


def _compare(holds: Callable[[Array, Array], Array], accepts: Kind, a: Array, b: Array) -> Array:
    check_kind(accepts, input=a, other=b)
    operands, _ = promote(input=a, other=b)
    return holds(*operands)


@needs_arrays("input")
@op
def eq(input: Tensor, other: Tensor) -> Array:
    """``input == other``. NaN equals nothing.

    >>> ops.eq(jnp.array([1, 2]), 2.0)
    Array([False,  True], dtype=bool)
    """
    return _compare(jnp.equal, Kind.ANY, input, other)


@needs_arrays("input")
@op
def ne(input: Tensor, other: Tensor) -> Array:
    """``input != other``.

    >>> ops.ne(jnp.array([1.0, jnp.nan]), jnp.array([1.0, jnp.nan]))
    Array([False,  True], dtype=bool)
    """
    return _compare(jnp.not_equal, Kind.ANY, input, other)


@needs_arrays("input")
@op
def lt(input: Tensor, other: Tensor) -> Array:
    """``input < other``.

    >>> ops.lt(jnp.array([1, 2, 3]), 2)
    Array([ True, False, False], dtype=bool)
    """
    return _compare(jnp.less, Kind.ORDERED, input, other)


@needs_arrays("input")
@op
def le(input: Tensor, other: Tensor) -> Array:
    """``input <= other``.

    >>> ops.le(jnp.array([1, 2, 3]), 2)
    Array([ True,  True, False], dtype=bool)
    """
    return _compare(jnp.less_equal, Kind.ORDERED, input, other)


@needs_arrays("input")
@op
def gt(input: Tensor, other: Tensor) -> Array:
    """``input > other``.

    >>> ops.gt(jnp.array([1, 2, 3]), 2)
    Array([False, False,  True], dtype=bool)
    """
    return _compare(jnp.greater, Kind.ORDERED, input, other)


@needs_arrays("input")
@op
def ge(input: Tensor, other: Tensor) -> Array:
    """``input >= other``.

    >>> ops.ge(jnp.array([1, 2, 3]), 2)
    Array([False,  True,  True], dtype=bool)
    """
    return _compare(jnp.greater_equal, Kind.ORDERED, input, other)


def _tolerance(name: str, value: Scalar, like: Array) -> Array:
    tolerance = scalar_as(name, value, real_dtype(like.dtype))
    require(tolerance >= 0, f"{name} must not be negative, got {{value}}", value=tolerance)
    return tolerance


@needs_arrays("input", "other")
@refuses_negative("rtol", "atol")
@op
def isclose(
    input: Tensor, other: Tensor, rtol: Scalar = 1e-5, atol: Scalar = 1e-8, equal_nan: bool = False
) -> Array:
    """Whether ``|input - other| <= atol + rtol * |other|``, for arrays of one dtype.

    An infinity is close only to itself, and NaN only to NaN with ``equal_nan``.

    >>> ops.isclose(jnp.array([1.0, 1.0]), jnp.array([1.05, 1.5]), rtol=0.1)
    Array([ True, False], dtype=bool)
    """
    check_same_dtype(input=input, other=other)
    (a, b), _ = promote(Promotion.TO_FLOAT, input=input, other=other)
    allowed = _tolerance("atol", atol, a) + _tolerance("rtol", rtol, a) * jnp.abs(b)
    distance = jnp.abs(a - b)
    close = (a == b) | ((distance <= allowed) & (distance < jnp.inf))
    close = close | (jnp.isnan(a) & jnp.isnan(b)) if equal_nan else close
    return close & (rtol >= 0) & (atol >= 0)  # A bool has no mark, and False makes a check fail.


@needs_arrays("input", "other")
@refuses_negative("rtol", "atol")
@op
def allclose(
    input: Tensor, other: Tensor, rtol: Scalar = 1e-5, atol: Scalar = 1e-8, equal_nan: bool = False
) -> Array:
    """Whether ``isclose`` holds everywhere, as a 0-dim bool array.

    >>> bool(ops.allclose(jnp.array([1.0, 2.0]), jnp.array([1.0, 2.00001])))
    True
    """
    return jnp.all(isclose(input, other, rtol, atol, equal_nan))


not_equal = alias(ne, "not_equal")
less = alias(lt, "less")
less_equal = alias(le, "less_equal")
greater = alias(gt, "greater")
greater_equal = alias(ge, "greater_equal")
