"""Ops that choose between their operands, element by element."""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxnative._core.derivatives import Rule, with_derivatives
from jaxnative._core.dims import broadcast_shape
from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.op import needs_arrays, op
from jaxnative._core.promotion import check_fits, is_number, pointwise, result_type
from jaxnative._core.types import Scalar, Tensor
from jaxnative._xla.invariants import invariants

Comparison = Callable[[Array, Array], Array]


def _extreme(loses: Comparison, first: Rule, second: Rule) -> Callable[..., Array]:
    """Picks the operand that does not lose: NaN if there is one, and the first at a tie."""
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


def unify(**operands: Tensor) -> list[Array]:
    """Casts to the common dtype, and refuses a number that it cannot hold."""
    shape = broadcast_shape(**operands)
    dtype = result_type(*operands.values())
    for name, operand in operands.items():
        if is_number(operand):
            check_fits(name, operand, dtype)
    return invariants(shape, *(x.astype(dtype) for x in operands.values()), cheap=True)


@needs_arrays("input", "other")
@pointwise(accepts=Kind.ORDERED)
def maximum(input: Tensor, other: Tensor) -> Array:
    """The larger of each pair, or NaN if either is. A tie shares the gradient."""
    return _maximum(input, other)


@needs_arrays("input", "other")
@pointwise(accepts=Kind.ORDERED)
def minimum(input: Tensor, other: Tensor) -> Array:
    """The smaller of each pair, or NaN if either is. A tie shares the gradient."""
    return _minimum(input, other)


@needs_arrays("input", "other")
@pointwise(accepts=Kind.ORDERED)
def fmax(input: Tensor, other: Tensor) -> Array:
    """The larger of each pair, passing over a NaN. At a tie ``input`` gets the gradient."""
    return jnp.where((input >= other) | jnp.isnan(other), input, other)


@needs_arrays("input", "other")
@pointwise(accepts=Kind.ORDERED)
def fmin(input: Tensor, other: Tensor) -> Array:
    """The smaller of each pair, passing over a NaN. At a tie ``input`` gets the gradient."""
    return jnp.where((input <= other) | jnp.isnan(other), input, other)


@needs_arrays("input")
@op
def clamp_min(input: Tensor, min: Tensor) -> Array:
    """Raises each element to at least ``min``. On the bound ``input`` gets the gradient."""
    check_kind(Kind.ORDERED, input=input, min=min)
    return _clamp_min(*unify(input=input, min=min))


@needs_arrays("input")
@op
def clamp_max(input: Tensor, max: Tensor) -> Array:
    """Lowers each element to at most ``max``. On the bound ``input`` gets the gradient."""
    check_kind(Kind.ORDERED, input=input, max=max)
    return _clamp_max(*unify(input=input, max=max))


@pointwise(accepts=Kind.REAL)
def threshold(input: Tensor, threshold: Scalar, value: Scalar) -> Array:
    """Replaces each element that is at most ``threshold`` with ``value``. NaN is kept.

    >>> ops.threshold(jnp.array([-1.0, 0.5, 2.0]), 0.5, 0.0)
    Array([0., 0., 2.], dtype=float32)
    """
    return jnp.where(input <= threshold, value, input)
