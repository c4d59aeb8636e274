"""Ops that choose between their operands, element by element."""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxnative._core.derivatives import Rule, with_derivatives
from jaxnative._core.dims import broadcast_shape
from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.op import alias, needs_arrays, op
from jaxnative._core.promotion import check_fits, is_number, pointwise, result_type
from jaxnative._core.types import Scalar, Tensor
from jaxnative._xla.invariants import hoist_scalars

Comparison = Callable[[Array, Array], Array]


def _extreme(loses: Comparison, first: Rule, second: Rule) -> Callable[..., Array]:
    """Builds a maximum or minimum, which gives ``b`` if ``loses(a, b)`` and else ``a``.

    NaN propagates, and a tie gives ``a``. ``first`` and ``second`` are the derivative rules.
    """
    return with_derivatives(lambda a, b: jnp.where(loses(a, b) | jnp.isnan(b), b, a), first, second)


def _sharing_ties(loses: Comparison) -> Callable[..., Array]:
    def share(tangent: Array, own: Array, rival: Array) -> Array:
        return jnp.where(loses(own, rival), 0, jnp.where(own == rival, tangent / 2, tangent))

    return _extreme(loses, lambda t, y, a, b: share(t, a, b), lambda t, y, a, b: share(t, b, a))


def _bounding(loses: Comparison) -> Callable[..., Array]:
    return _extreme(
        loses,
        lambda t, y, x, bound: jnp.where(loses(bound, x) | (x == bound), t, 0),
        lambda t, y, x, bound: jnp.where(loses(x, bound), t, 0),
    )


_maximum, _minimum = _sharing_ties(jnp.less), _sharing_ties(jnp.greater)
_clamp_min, _clamp_max = _bounding(jnp.less), _bounding(jnp.greater)
_clamp = with_derivatives(
    lambda x, low, high: _clamp_max(_clamp_min(x, low), high),
    lambda t, y, x, low, high: jnp.where((x >= low) & (x <= high), t, 0),
    lambda t, y, x, low, high: jnp.where((x < low) & (low < high), t, 0),
    lambda t, y, x, low, high: jnp.where((x > high) | (low > high), t, 0),
)


def unify(**operands: Tensor) -> list[Array]:
    """Casts to the common dtype, and refuses a number that it cannot hold."""
    shape = broadcast_shape(**operands)
    dtype = result_type(*operands.values())
    for name, operand in operands.items():
        if is_number(operand):
            check_fits(name, operand, dtype)
    return hoist_scalars(shape, *(x.astype(dtype) for x in operands.values()), cheap=True)


@needs_arrays("input", "other")
@pointwise(accepts=Kind.ORDERED)
def maximum(input: Tensor, other: Tensor) -> Array:
    """The larger of each pair, or NaN if either is. A tie shares the gradient.

    >>> ops.maximum(jnp.array([1.0, jnp.nan]), jnp.array([2.0, 0.0]))
    Array([ 2., nan], dtype=float32)
    """
    return _maximum(input, other)


@needs_arrays("input", "other")
@pointwise(accepts=Kind.ORDERED)
def minimum(input: Tensor, other: Tensor) -> Array:
    """The smaller of each pair, or NaN if either is. A tie shares the gradient.

    >>> ops.minimum(jnp.array([1.0, jnp.nan]), jnp.array([2.0, 0.0]))
    Array([ 1., nan], dtype=float32)
    """
    return _minimum(input, other)


@needs_arrays("input", "other")
@pointwise(accepts=Kind.ORDERED)
def fmax(input: Tensor, other: Tensor) -> Array:
    """The larger of each pair, passing over a NaN. At a tie ``input`` gets the gradient.

    >>> ops.fmax(jnp.array([1.0, jnp.nan]), jnp.array([2.0, 0.0]))
    Array([2., 0.], dtype=float32)
    """
    return jnp.where((input >= other) | jnp.isnan(other), input, other)


@needs_arrays("input", "other")
@pointwise(accepts=Kind.ORDERED)
def fmin(input: Tensor, other: Tensor) -> Array:
    """The smaller of each pair, passing over a NaN. At a tie ``input`` gets the gradient.

    >>> ops.fmin(jnp.array([1.0, jnp.nan]), jnp.array([2.0, 0.0]))
    Array([1., 0.], dtype=float32)
    """
    return jnp.where((input <= other) | jnp.isnan(other), input, other)


@needs_arrays("input")
@op
def clamp_min(input: Tensor, min: Tensor) -> Array:
    """Raises each element to at least ``min``. On the bound ``input`` gets the gradient.

    >>> ops.clamp_min(jnp.array([-2, 3]), 0)
    Array([0, 3], dtype=int32)
    """
    check_kind(Kind.ORDERED, input=input, min=min)
    return _clamp_min(*unify(input=input, min=min))


@needs_arrays("input")
@op
def clamp_max(input: Tensor, max: Tensor) -> Array:
    """Lowers each element to at most ``max``. On the bound ``input`` gets the gradient.

    >>> ops.clamp_max(jnp.array([-2, 3]), 0)
    Array([-2,  0], dtype=int32)
    """
    check_kind(Kind.ORDERED, input=input, max=max)
    return _clamp_max(*unify(input=input, max=max))


@needs_arrays("input")
@op
def clamp(input: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Array:
    """Limits each element to [min, max], of which one may be None. ``max`` wins if they cross.

    On a bound ``input`` gets the gradient.

    >>> ops.clamp(jnp.array([-2, 1, 5]), 0, 2.5)
    Array([0. , 1. , 2.5], dtype=float32)
    """
    if min is None and max is None:
        raise ValueError("min and max must not both be None")
    if min is None or max is None:
        return clamp_max(input, max) if min is None else clamp_min(input, min)
    check_kind(Kind.ORDERED, input=input, min=min, max=max)
    check_kind(Kind.REAL, **{"input, min or max": result_type(input, min, max)})
    return _clamp(*unify(input=input, min=min, max=max))


@pointwise(accepts=Kind.REAL)
def threshold(input: Tensor, threshold: Scalar, value: Scalar, inplace: bool = False) -> Array:
    """Replaces each element that is at most ``threshold`` with ``value``. NaN is kept.

    >>> ops.threshold(jnp.array([-1.0, 0.5, 2.0]), 0.5, 0.0)
    Array([0., 0., 2.], dtype=float32)
    """
    return jnp.where(input <= threshold, value, input)


clip = alias(clamp, "clip")
