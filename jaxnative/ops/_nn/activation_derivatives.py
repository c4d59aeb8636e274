"""The derivatives of activation functions, as ops of their own."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dims import check_shape, wrap_dim
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, compute_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.promotion import pointwise, promote, result_type, scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import require_or_mark
from jaxnative._kernels.math.elementary import sigmoid
from jaxnative.ops._pointwise.arithmetic import mul


@pointwise(accepts=Kind.ORDERED)
def threshold_backward(grad_output: Tensor, input: Tensor, threshold: Scalar) -> Array:
    """The gradient of ``threshold``: 0 where ``input`` is at most ``threshold``.

    >>> ops.threshold_backward(jnp.ones(3), jnp.array([-1.0, 0.0, 2.0]), 0)
    Array([0., 0., 1.], dtype=float32)
    """
    check_kind(Kind.REAL, grad_output=grad_output)
    return jnp.where(input <= threshold, 0, grad_output)


@pointwise(accepts=Kind.ORDERED)
def hardswish_backward(grad_output: Tensor, input: Tensor) -> Array:
    """The gradient of ``input * relu6(input + 3) / 6``. Its slope is 0 at -3 and 1 at 3.

    >>> ops.hardswish_backward(jnp.ones(3), jnp.array([-3.0, 0.0, 3.0]))
    Array([0. , 0.5, 1. ], dtype=float32)
    """
    check_kind(Kind.FLOAT, grad_output=grad_output)
    below, above = input <= -3, input >= 3
    # An infinite input must not reach the product, whose derivative it would turn into NaN.
    slope = (jnp.where(below | above, 0, input) + 1.5) / 3
    return jnp.where(below, 0, jnp.where(above, grad_output, grad_output * slope))


@op
def rrelu_with_noise_backward(
    grad_output: Tensor,
    input: Tensor,
    noise: Tensor,
    lower: Scalar,
    upper: Scalar,
    training: bool,
    self_is_result: bool,
) -> Array:
    """The gradient of the randomised leaky ReLU.

    In training the slope is ``noise``. Otherwise it is 1 where ``input`` is positive, and the mean
    of ``lower`` and ``upper`` elsewhere. That mean must not be negative if ``self_is_result`` says
    that ``input`` is the activation's result, whose sign would then tell nothing.

    >>> x = jnp.array([-2.0, 2.0])
    >>> ops.rrelu_with_noise_backward(jnp.ones(2), x, x, 0.25, 0.75, False, False)
    Array([0.5, 1. ], dtype=float32)
    """
    if training:
        return mul(grad_output, noise)
    (gradient, x), dtype = promote(grad_output=grad_output, input=input)
    check_kind(Kind.FLOAT, grad_output=dtype)
    slope = (scalar_as("lower", lower, x.dtype) + scalar_as("upper", upper, x.dtype)) / 2
    if self_is_result:
        message = "lower + upper must not be negative with self_is_result, got {total}"
        require_or_mark(slope >= 0, message, total=2 * slope)
    return jnp.where(x > 0, gradient, gradient * slope).astype(dtype)


def _gate_axis(x: Array, dim: int) -> tuple[int, tuple[int, ...]]:
    """The axis that a gated linear unit halves, and the shape of its result."""
    axis = wrap_dim(dim, x.ndim)
    if not x.ndim or x.shape[axis] % 2:
        raise ValueError(f"x must have an even size along dim {dim}, got shape {x.shape}")
    return axis, (*x.shape[:axis], x.shape[axis] // 2, *x.shape[axis + 1 :])


@op
def glu_jvp(glu: Tensor, x: Tensor, dx: Tensor, dim: int) -> Array:
    """The derivative along ``dx`` of ``glu = a * sigmoid(b)``, for the halves a and b of ``x``.

    >>> ops.glu_jvp(jnp.array([2.0]), jnp.array([4.0, 0.0]), jnp.ones(2), 0)
    Array([1.5], dtype=float32)
    """
    check_kind(Kind.FLOAT, x=x)
    check_same_dtype(x=x, glu=glu, dx=dx)
    axis, halved = _gate_axis(x, dim)
    check_shape(x.shape, dx=dx)
    check_shape(halved, glu=glu)
    (_, b), (da, db) = (jnp.split(widen(whole), 2, axis) for whole in (x, dx))
    gate = sigmoid(b)
    return (da * gate + widen(glu) * (db - gate * db)).astype(x.dtype)


@op
def glu_backward_jvp(
    grad_x: Tensor, grad_glu: Tensor, x: Tensor, dgrad_glu: Tensor, dx: Tensor, dim: int
) -> Array:
    """The derivative of a gated linear unit's gradient, along ``dgrad_glu`` and ``dx``.

    ``grad_x`` is that gradient at ``grad_glu`` and ``x``. The values of ``grad_glu`` are not read.

    >>> grad_x, x = jnp.array([0.5, 1.0]), jnp.array([4.0, 0.0])
    >>> ops.glu_backward_jvp(grad_x, jnp.ones(1), x, jnp.zeros(1), jnp.ones(2), 0)
    Array([0.25, 0.25], dtype=float32)
    """
    check_kind(Kind.FLOAT, grad_x=grad_x, x=x, dgrad_glu=dgrad_glu, dx=dx)
    axis, halved = _gate_axis(x, dim)
    check_shape(x.shape, grad_x=grad_x, dx=dx)
    check_shape(halved, grad_glu=grad_glu, dgrad_glu=dgrad_glu)
    dtype = result_type(grad_x, x, dgrad_glu, dx)
    (grad_a, _), (a, b), (da, db) = (
        jnp.split(whole.astype(compute_dtype(dtype)), 2, axis) for whole in (grad_x, x, dx)
    )
    gate = sigmoid(b)
    dgrad_a = dgrad_glu.astype(gate.dtype) * gate + grad_a * (db - gate * db)
    dgrad_b = (1 - gate) * (dgrad_a * a + grad_a * (da - a * gate * db))
    return jnp.concatenate([dgrad_a, dgrad_b], axis).astype(dtype)
