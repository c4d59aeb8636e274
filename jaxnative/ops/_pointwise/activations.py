"""Activation functions. ``inplace`` has no effect: use the result."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dims import wrap_dim
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, widen
from jaxnative._core.op import alias, op
from jaxnative._core.promotion import Promotion, pointwise, promote, scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import require_or_mark
from jaxnative._kernels.math import activations, elementary
from jaxnative._kernels.math.division import divide
from jaxnative.ops._random.uniform import uniform

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@pointwise(accepts=Kind.REAL)
def relu(input: Tensor, inplace: bool = False) -> Array:
    """``max(input, 0)``. NaN is kept, and the gradient at 0 is 0.

    >>> F.relu(jnp.array([-1.0, 2.0]))
    Array([0., 2.], dtype=float32)
    """
    return activations.relu(input)


@pointwise(accepts=Kind.REAL)
def relu6(input: Tensor, inplace: bool = False) -> Array:
    """``input`` clamped to [0, 6]. The gradient at both bounds is 0.

    >>> F.relu6(jnp.array([-1.0, 2.0, 7.0]))
    Array([0., 2., 6.], dtype=float32)
    """
    return activations.hardtanh(input, *(jnp.asarray(bound, input.dtype) for bound in (0, 6)))


@op
def hardtanh(
    input: Tensor, min_val: Scalar = -1.0, max_val: Scalar = 1.0, inplace: bool = False
) -> Array:
    """``input`` clamped to [min_val, max_val], in its own dtype. The gradient at a bound is 0.

    >>> F.hardtanh(jnp.array([-3.0, 0.5, 3.0]))
    Array([-1. ,  0.5,  1. ], dtype=float32)
    """
    check_kind(Kind.REAL, input=input)
    [x], dtype = promote(input=input)
    low, high = scalar_as("min_val", min_val, x.dtype), scalar_as("max_val", max_val, x.dtype)
    message = "min_val must not exceed max_val, got {low} and {high}"
    require_or_mark(~jnp.greater(min_val, max_val), message, low=min_val, high=max_val)
    if dtype.kind == "u":
        require_or_mark(
            min_val >= 0, f"min_val must not be negative for {dtype}, got {{low}}", low=min_val
        )
    return activations.hardtanh(x, low, high).astype(dtype)


@pointwise(accepts=Kind.FLOAT)
def leaky_relu(input: Tensor, negative_slope: Scalar = 0.01, inplace: bool = False) -> Array:
    """``input`` where it is positive, and ``negative_slope * input`` elsewhere.

    >>> F.leaky_relu(jnp.array([-2.0, 3.0]), 0.25)
    Array([-0.5,  3. ], dtype=float32)
    """
    return activations.leak(input, negative_slope)


@op
def prelu(input: Tensor, weight: Tensor) -> Array:
    """``leaky_relu`` with a learned slope: one for all, or one for each channel along dim 1.

    >>> F.prelu(jnp.array([[-2.0, -2.0]]), jnp.array([0.5, 0.25]))
    Array([[-1. , -0.5]], dtype=float32)
    """
    check_kind(Kind.FLOAT, input=input)
    check_same_dtype(input=input, weight=weight)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.shape not in ((), (1,), (channels,)):
        raise ValueError(
            f"weight must hold one slope, or one for each of the {channels} channels, "
            f"got shape {weight.shape}"
        )
    slope = widen(weight).reshape(() if weight.size == 1 else (channels, *[1] * (input.ndim - 2)))
    (x, slope), _ = promote(input=widen(input), weight=slope)
    return activations.leak(x, slope).astype(input.dtype)


@op
def rrelu(
    key: Array | None,
    input: Tensor,
    lower: Scalar = 1 / 8,
    upper: Scalar = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Array:
    """``leaky_relu`` with a slope for each element that is uniform between the two bounds.

    Outside ``training`` the slope is their mean, and ``key`` may be None.

    >>> F.rrelu(None, jnp.array([-4.0, 4.0]), 0.25, 0.75)
    Array([-2.,  4.], dtype=float32)
    """
    check_kind(Kind.FLOAT, input=input)
    x = widen(input)
    low, high = scalar_as("lower", lower, x.dtype), scalar_as("upper", upper, x.dtype)
    require_or_mark(
        low <= high, "lower must not exceed upper, got {low} and {high}", low=low, high=high
    )
    if not training:
        return leaky_relu(input, (low + high) / 2)
    if key is None:
        raise TypeError("key must be a PRNG key in training, got None")
    return activations.leak(x, uniform(key, x, low, high)).astype(input.dtype)


@pointwise(accepts=Kind.FLOAT)
def elu(
    input: Tensor, alpha: Scalar = 1.0, scale: Scalar = 1.0, input_scale: Scalar = 1.0
) -> Array:
    """``scale`` times ``input`` if it is positive, or else ``alpha * expm1(input_scale * input)``.

    >>> ops.elu(jnp.array([-jnp.inf, 3.0]), 0.5, 2.0)
    Array([-1.,  6.], dtype=float32)
    """
    return activations.elu(input, alpha * scale, scale, input_scale)


@pointwise(accepts=Kind.FLOAT)
def selu(input: Tensor, inplace: bool = False) -> Array:
    """``elu`` with the ``alpha`` and ``scale`` that keep a mean of 0 and a variance of 1.

    >>> F.selu(jnp.array([0.0, 1.0]))
    Array([0.      , 1.050701], dtype=float32)
    """
    return activations.elu(input, _SELU_ALPHA * _SELU_SCALE, _SELU_SCALE, 1)


@pointwise(accepts=Kind.FLOAT)
def celu(input: Tensor, alpha: Scalar = 1.0, inplace: bool = False) -> Array:
    """``input`` where it is positive, and ``alpha * expm1(input / alpha)`` elsewhere.

    >>> F.celu(jnp.array([-jnp.inf, 3.0]), 2.0)
    Array([-2.,  3.], dtype=float32)
    """
    require_or_mark(alpha != 0, "alpha must not be 0")
    return activations.elu(input, alpha, 1, 1 / alpha)


@pointwise(accepts=Kind.FLOAT)
def gelu(input: Tensor, approximate: str = "none") -> Array:
    """``input`` times the standard normal distribution function at ``input``.

    Unlike ``jax.nn.gelu`` it is exact, unless ``approximate`` is ``"tanh"``.

    >>> F.gelu(jnp.array([0.0, 1.0]))
    Array([0.     , 0.84134...], dtype=float32)
    """
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', got {approximate!r}")
    return (activations.gelu if approximate == "none" else activations.tanh_gelu)(input)


@op
def glu(input: Tensor, dim: int = -1) -> Array:
    """``a * sigmoid(b)``, for the two halves a and b of ``input`` along ``dim``.

    >>> F.glu(jnp.array([2.0, 6.0, 0.0, 0.0]))
    Array([1., 3.], dtype=float32)
    """
    check_kind(Kind.FLOAT, input=input)
    axis = wrap_dim(dim, input.ndim)
    if not input.ndim or input.shape[axis] % 2:
        raise ValueError(f"input must have an even size along dim {dim}, got shape {input.shape}")
    values, gates = jnp.split(widen(input), 2, axis)
    return (values * elementary.sigmoid(gates)).astype(input.dtype)


@pointwise(accepts=Kind.INEXACT)
def silu(input: Tensor, inplace: bool = False) -> Array:
    """``input * sigmoid(input)``, also known as swish.

    >>> F.silu(jnp.array([0.0, 30.0]))
    Array([ 0., 30.], dtype=float32)
    """
    return activations.silu(input)


@pointwise(accepts=Kind.FLOAT)
def mish(input: Tensor, inplace: bool = False) -> Array:
    """``input * tanh(softplus(input))``.

    >>> F.mish(jnp.array([0.0, 30.0]))
    Array([ 0., 30.], dtype=float32)
    """
    return activations.mish(input)


@pointwise(accepts=Kind.FLOAT)
def softplus(input: Tensor, beta: Scalar = 1.0, threshold: Scalar = 20.0) -> Array:
    """``log(1 + exp(beta * input)) / beta``, or ``input`` where ``beta * input > threshold``.

    >>> F.softplus(jnp.array([0.0, 30.0]))
    Array([ 0.693147..., 30.       ], dtype=float32)
    """
    scaled = beta * input
    return jnp.where(scaled > threshold, input, activations.softplus(scaled) / beta)


@pointwise(accepts=Kind.FLOAT)
def logsigmoid(input: Tensor) -> Array:
    """``log(sigmoid(input))``, accurate in both tails.

    >>> F.logsigmoid(jnp.array([-200.0, 200.0]))
    Array([-200.,    0.], dtype=float32)
    """
    return activations.log_sigmoid(input)


@pointwise(Promotion.TO_FLOAT, Kind.NUMERIC)
def softsign(input: Tensor) -> Array:
    """``input / (1 + |input|)``.

    >>> F.softsign(jnp.array([-1.0, 3.0]))
    Array([-0.5 ,  0.75], dtype=float32)
    """
    return divide(input, (1 + elementary.absolute(input)).astype(input.dtype))


@pointwise(accepts=Kind.FLOAT)
def hardsigmoid(input: Tensor, inplace: bool = False) -> Array:
    """``(input + 3) / 6``, clamped to [0, 1].

    >>> F.hardsigmoid(jnp.array([-4.0, 0.0, 4.0]))
    Array([0. , 0.5, 1. ], dtype=float32)
    """
    return activations.hardsigmoid(input)


@pointwise(accepts=Kind.FLOAT)
def hardswish(input: Tensor, inplace: bool = False) -> Array:
    """``input * hardsigmoid(input)``.

    >>> F.hardswish(jnp.array([1.5, 4.0]))
    Array([1.125, 4.   ], dtype=float32)
    """
    return activations.hardswish(input)


@op
def hardshrink(input: Tensor, lambd: Scalar = 0.5) -> Array:
    """0 where ``|input| <= lambd``, and ``input`` elsewhere.

    >>> F.hardshrink(jnp.array([-2.0, 0.25, 1.0]))
    Array([-2.,  0.,  1.], dtype=float32)
    """
    check_kind(Kind.FLOAT, input=input)
    (x, bound), dtype = promote(input=input, lambd=scalar_as("lambd", lambd, input.dtype))
    return jnp.where(jnp.abs(x) <= bound, 0, x).astype(dtype)


@pointwise(accepts=Kind.FLOAT)
def softshrink(input: Tensor, lambd: Scalar = 0.5) -> Array:
    """Moves each element toward 0 by ``lambd``, and no further than 0.

    >>> F.softshrink(jnp.array([-2.0, 0.25, 1.0]))
    Array([-1.5,  0. ,  0.5], dtype=float32)
    """
    message = "lambd must be finite and not negative, got {value}"
    require_or_mark((lambd >= 0) & (lambd < jnp.inf), message, value=lambd)
    return jnp.where(jnp.abs(input) <= lambd, 0, input - jnp.where(input > 0, lambd, -lambd))


@pointwise(Promotion.TO_FLOAT, Kind.NUMERIC)
def tanhshrink(input: Tensor) -> Array:
    """``input - tanh(input)``.

    >>> F.tanhshrink(jnp.array([0.0, 30.0]))
    Array([ 0., 29.], dtype=float32)
    """
    return jnp.subtract(input, elementary.tanh(input))


log_sigmoid = alias(logsigmoid, "log_sigmoid")
