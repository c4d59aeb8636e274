"""Sums, products and quotients of broadcast operands."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dtypes import DType, Kind, check_kind, check_same_dtype, compute_dtype, kind_of
from jaxnative._core.marks import mark_unless
from jaxnative._core.op import alias, needs_arrays, op
from jaxnative._core.promotion import Promotion, pointwise, promote, scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.math import division, elementary
from jaxnative._xla.invariants import hoist_scalars


@pointwise(accepts=Kind.NUMERIC)
def abs(input: Tensor) -> Array:
    """The magnitude of each element, which is real for complex input. The gradient at 0 is 0.

    >>> ops.abs(jnp.array([3 + 4j, -2]))
    Array([5., 2.], dtype=float32)
    """
    return elementary.absolute(input)


@op
def abs_(input: Tensor) -> Array:
    """Like ``abs``, and returns the new value of ``input``, which must be real.

    >>> ops.abs_(jnp.array([-2, 3]))
    Array([2, 3], dtype=int32)
    """
    check_kind(Kind.REAL, input=input)
    return abs(input)


@pointwise(accepts=Kind.NUMERIC)
def neg(input: Tensor) -> Array:
    """``-input``.

    >>> ops.neg(jnp.array([1, -2]))
    Array([-1,  2], dtype=int32)
    """
    return -input


@pointwise(accepts=Kind.NUMERIC)
def positive(input: Tensor) -> Array:
    """``+input``.

    >>> ops.positive(jnp.array([1, -2]))
    Array([ 1, -2], dtype=int32)
    """
    return input


@pointwise()
def zero(input: Tensor) -> Array:
    """Zeros of the shape and dtype of ``input``.

    >>> ops.zero(jnp.array([1.5, jnp.nan]))
    Array([0., 0.], dtype=float32)
    """
    return jnp.zeros_like(input)


def _times_alpha(other: Array, alpha: Scalar, dtype: DType) -> Array:
    if isinstance(alpha, int):  # The default, since an argument arrives traced.
        return other
    if kind_of(dtype) < Kind.FLOAT:
        check_kind(Kind.INTEGER | kind_of(dtype), alpha=alpha)
    else:
        check_kind(Kind.REAL | kind_of(dtype), alpha=alpha)
    [factor] = hoist_scalars(
        other.shape, scalar_as("alpha", alpha, compute_dtype(dtype)), cheap=True
    )
    return factor * other


@op
def add(input: Tensor, other: Tensor, *, alpha: Scalar = 1) -> Array:
    """``input + alpha * other``.

    >>> ops.add(jnp.array([1, 2]), 0.25, alpha=2)
    Array([1.5, 2.5], dtype=float32)
    """
    (a, b), dtype = promote(input=input, other=other)
    return (a + _times_alpha(b, alpha, dtype)).astype(dtype)


@op
def sub(input: Tensor, other: Tensor, *, alpha: Scalar = 1) -> Array:
    """``input - alpha * other``.

    >>> ops.sub(jnp.array([1, 2]), 0.25, alpha=2)
    Array([0.5, 1.5], dtype=float32)
    """
    check_kind(Kind.NUMERIC, input=input, other=other)
    (a, b), dtype = promote(input=input, other=other)
    return (a - _times_alpha(b, alpha, dtype)).astype(dtype)


@needs_arrays("input")
@op
def rsub(input: Tensor, other: Tensor, alpha: Scalar = 1) -> Array:
    """``other - alpha * input``.

    >>> ops.rsub(jnp.array([1, 2]), 10, alpha=3)
    Array([7, 4], dtype=int32)
    """
    check_kind(Kind.NUMERIC, input=input, other=other)
    (a, b), dtype = promote(input=input, other=other)
    return (b - _times_alpha(a, alpha, dtype)).astype(dtype)


@op
def mul(input: Tensor, other: Tensor) -> Array:
    """``input * other``. A scalar factor may lie outside the range of a half-precision array.

    >>> ops.mul(jnp.array([1, 2]), 0.5)
    Array([0.5, 1. ], dtype=float32)
    """
    (a, b), dtype = promote(wide_scalars=True, input=input, other=other)
    return (a * b).astype(dtype)


def require_divisor(divisor: Array, result: Array) -> Array:
    """The ``result`` of a division, in which an integer ``divisor`` must not be 0."""
    if kind_of(result.dtype) != Kind.INTEGER or result.size == 0:
        return result
    require(divisor != 0, "other must not be 0 in an integer division")
    return mark_unless(divisor != 0, result)


@op
def div(input: Tensor, other: Tensor, *, rounding_mode: str | None = None) -> Array:
    """``input / other``, in floating point, or rounded by ``"trunc"`` or ``"floor"``.

    >>> ops.div(jnp.array([-7, 7]), 2, rounding_mode="trunc")
    Array([-3,  3], dtype=int32)
    """
    if rounding_mode is None:
        (a, b), dtype = promote(Promotion.TO_FLOAT, wide_scalars=True, input=input, other=other)
        return division.divide(a, b).astype(dtype)
    if rounding_mode not in ("trunc", "floor"):
        raise ValueError(f"rounding_mode must be None, 'trunc' or 'floor', got {rounding_mode!r}")
    (a, b), dtype = promote(wide_scalars=True, input=input, other=other)
    check_kind(Kind.REAL, **{"input or other": dtype})
    if kind_of(dtype) == Kind.FLOAT and rounding_mode == "floor":
        return division.floor_divide(a, b).astype(dtype)
    if kind_of(dtype) == Kind.FLOAT:
        # PyTorch truncates a half-precision quotient, unless there is just one divisor.
        return division.trunc_divide(a, b, a.dtype if b.size == 1 else dtype).astype(dtype)
    quotient = lax.div(*jnp.broadcast_arrays(a, b)) if rounding_mode == "trunc" else a // b
    return require_divisor(b, quotient)


@op
def true_divide(input: Tensor, other: Tensor) -> Array:
    """``input / other``, in floating point.

    >>> ops.true_divide(jnp.array([1, 3]), 2)
    Array([0.5, 1.5], dtype=float32)
    """
    return div(input, other)


@op
def floor_divide(input: Tensor, other: Tensor) -> Array:
    """Python's ``input // other``, which is ``div`` with ``rounding_mode="floor"``.

    >>> ops.floor_divide(jnp.array([-7, 7]), 2)
    Array([-4,  3], dtype=int32)
    """
    return div(input, other, rounding_mode="floor")


@pointwise()
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1) -> Array:
    """``input + value * tensor1 * tensor2``.

    >>> ops.addcmul(jnp.ones(2), jnp.array([1.0, 2.0]), jnp.array([3.0, 4.0]), value=0.5)
    Array([2.5, 5. ], dtype=float32)
    """
    check_kind(Kind.NUMERIC, **{"input, tensor1 or tensor2": input})
    return input + value * tensor1 * tensor2


@op
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1) -> Array:
    """``input + value * tensor1 / tensor2``. As in PyTorch, one of the last two must be a float.

    >>> ops.addcdiv(jnp.ones(2), jnp.array([1.0, 2.0]), jnp.array([4.0, 1.0]), value=2)
    Array([1.5, 5. ], dtype=float32)
    """
    check_kind(
        Kind.INEXACT, **{"tensor1 or tensor2": max(tensor1.dtype, tensor2.dtype, key=kind_of)}
    )
    (a, b, c), dtype = promote(input=input, tensor1=tensor1, tensor2=tensor2)
    [factor] = hoist_scalars(b.shape, scalar_as("value", value, a.dtype), cheap=True)
    return (a + division.divide(factor * b, c)).astype(dtype)


def _interpolate(start: Array, end: Array, weight: Array) -> Array:
    # Starting from the nearer end makes weights 0 and 1 exact.
    near_start = jnp.abs(weight) < 0.5
    base = jnp.where(near_start, start, end)
    return base + jnp.where(near_start, weight, weight - 1) * (end - start)


_lerp = with_derivatives(
    _interpolate,
    lambda t, y, start, end, weight: t * (1 - weight),
    lambda t, y, start, end, weight: t * weight,
    lambda t, y, start, end, weight: t * (end - start),
)


@op
def lerp(input: Tensor, end: Tensor, weight: Tensor) -> Array:
    """``input + weight * (end - input)``. All arrays but a 0-dim weight share one dtype.

    >>> ops.lerp(jnp.zeros(2), jnp.array([4.0, 8.0]), 0.25)
    Array([1., 2.], dtype=float32)
    """
    check_kind(Kind.INEXACT, input=input)
    check_same_dtype(input=input, end=end, weight=weight if weight.ndim else input)
    check_kind(Kind.ORDERED | kind_of(input.dtype), weight=weight)
    operands, _ = promote(wide_scalars=True, input=input, end=end, weight=weight)
    return _lerp(*operands).astype(input.dtype)


absolute = alias(abs, "absolute")
absolute_ = alias(abs_, "absolute_")
negative = alias(neg, "negative")
subtract = alias(sub, "subtract")
multiply = alias(mul, "multiply")
divide = alias(div, "divide")
