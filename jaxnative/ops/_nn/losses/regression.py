"""Losses on the difference between a prediction and its target."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dims import broadcast_shape, check_shape
from jaxnative._core.dtypes import DType, Kind, check_kind, compute_dtype, real_dtype
from jaxnative._core.op import op
from jaxnative._core.promotion import Promotion, promote, result_type, scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._kernels.math.division import divide
from jaxnative._kernels.math.elementary import absolute, sign
from jaxnative.ops._nn.distances import raised_to
from jaxnative.ops._nn.losses.rules import nan_unless, reduced, reduction_name


def _errors(input: Array, target: Array, accepts: Kind = Kind.FLOAT) -> tuple[Array, DType]:
    """``input - target`` in the dtype to compute in, and the dtype of the loss."""
    shape = broadcast_shape(input=input, target=target)
    (x, y), dtype = promote(
        input=jnp.broadcast_to(input, shape), target=jnp.broadcast_to(target, shape)
    )
    check_kind(accepts, input=dtype)
    return x - y, real_dtype(dtype)


def _weighed(
    losses: Array, dtype: DType, input: Array, weight: Array | None
) -> tuple[Array, DType, Array | None]:
    """The losses times their weights, the dtype of that, and the weights."""
    if weight is None:
        return losses, dtype, None
    check_kind(Kind.ORDERED, weight=weight)
    check_shape(input.shape, weight=weight)
    dtype = result_type(losses.astype(dtype), weight)
    weight = weight.astype(compute_dtype(dtype))
    return losses * weight, dtype, weight


@op
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str | int = "mean",
    weight: Tensor | None = None,
) -> Array:
    """The squared difference between ``input`` and ``target``, which broadcast.

    ``weight`` has a factor for each element of ``input``, and a mean divides by their sum. The
    other options are those of ``cross_entropy``.

    >>> F.mse_loss(jnp.array([1.0, 5.0]), jnp.array([2.0, 2.0]))
    Array(5., dtype=float32)
    """
    errors, dtype = _errors(input, target)
    losses, dtype, weight = _weighed(errors * errors, dtype, input, weight)
    return reduced(losses, reduction_name(reduction, size_average, reduce), dtype, weight)


@op
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str | int = "mean",
    weight: Tensor | None = None,
) -> Array:
    """Like ``mse_loss``, with the absolute difference. Its gradient at 0 is 0.

    >>> F.l1_loss(jnp.array([1.0, 5.0]), jnp.array([2.0, 2.0]))
    Array(2., dtype=float32)
    """
    errors, dtype = _errors(input, target, Kind.INEXACT)
    losses, dtype, weight = _weighed(absolute(errors), dtype, input, weight)
    return reduced(losses, reduction_name(reduction, size_average, reduce), dtype, weight)


def _smooth_size(errors: Array, width: Array) -> Array:
    size = jnp.abs(errors)
    return jnp.where(size < width, 0.5 * size * size / width, size - 0.5 * width)


def _smooth_slope(errors: Array, width: Array) -> Array:
    is_far = jnp.abs(errors) >= width
    return jnp.where(is_far, sign(errors), errors / jnp.where(is_far, 1, width))


def _huber_size(errors: Array, width: Array) -> Array:
    size = jnp.abs(errors)
    return jnp.where(size < width, 0.5 * size * size, width * (size - 0.5 * width))


_smooth_l1 = with_derivatives(
    _smooth_size,
    lambda t, y, errors, width: t * _smooth_slope(errors, width),
    lambda t, y, errors, width: t * (-0.5 * _smooth_slope(errors, width) ** 2),
)
_huber = with_derivatives(
    _huber_size,
    lambda t, y, errors, width: t * jnp.clip(errors, -width, width),
    lambda t, y, errors, width: t * jnp.maximum(jnp.abs(errors) - width, 0),
)


@op
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str | int = "mean",
    beta: Scalar = 1.0,
) -> Array:
    """``0.5 * d**2 / beta`` for a difference ``d`` below ``beta``, and else ``|d| - 0.5 * beta``.

    >>> F.smooth_l1_loss(jnp.array([1.0, 5.0]), jnp.zeros(2), reduction="none", beta=2)
    Array([0.25, 4.  ], dtype=float32)
    """
    errors, dtype = _errors(input, target)
    beta = scalar_as("beta", beta, errors.dtype)
    losses = _smooth_l1(errors, nan_unless(beta >= 0, "must not be negative", beta=beta))
    return reduced(losses, reduction_name(reduction, size_average, reduce), dtype)


@op
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str | int = "mean",
    delta: Scalar = 1.0,
    weight: Tensor | None = None,
) -> Array:
    """``delta`` times ``smooth_l1_loss`` with ``beta=delta``.

    ``weight`` has a factor for each element of ``input``. A mean does not divide by their sum.

    >>> F.huber_loss(jnp.array([1.0, 5.0]), jnp.zeros(2), "none", delta=2)
    Array([0.5, 8. ], dtype=float32)
    """
    errors, dtype = _errors(input, target)
    delta = scalar_as("delta", delta, errors.dtype)
    delta = nan_unless(delta > 0, "must be positive", delta=delta)
    losses, dtype, _ = _weighed(_huber(errors, delta), dtype, input, weight)
    return reduced(losses, reduction, dtype)


@op
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor,
    full: bool = False,
    eps: Scalar = 1e-6,
    reduction: str = "mean",
) -> Array:
    """Minus the log-density of ``target`` under a normal distribution with mean ``input``.

    Args:
        var: The variance: a number, or an array in the shape of ``input``, or with one size 1, or
            without the last dimension.
        full: Whether to include the constant ``log(2 * pi) / 2``.
        eps: The least variance. A smaller one is raised to it, and still gets a gradient.

    >>> F.gaussian_nll_loss(jnp.array([0.0, 1.0]), jnp.array([2.0, 5.0]), 1.0)
    Array(5., dtype=float32)
    """
    if var.ndim and var.shape != input.shape:
        sizes = zip(var.shape, input.shape, strict=False)
        if var.shape == input.shape[:-1]:
            var = var[..., None]
        elif var.ndim != input.ndim or [own for own, size in sizes if own != size] != [1]:
            raise ValueError(f"var of shape {var.shape} does not fit input of shape {input.shape}")
    check_kind(Kind.REAL, input=input, target=target)
    check_kind(Kind.FLOAT if var.ndim else Kind.REAL, var=var)
    (x, y, var), dtype = promote(
        Promotion.TO_FLOAT, wide_scalars=True, input=input, target=target, var=var
    )
    var = nan_unless(~(var < 0), "must not be negative", var=var)
    var = raised_to(var, scalar_as("eps", eps, var.dtype))
    losses = 0.5 * (jnp.log(var) + divide((x - y) ** 2, var))
    return reduced(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction, dtype)


@op
def poisson_nll_loss(
    input: Tensor, target: Tensor, log_input: bool, full: bool, eps: Scalar, reduction: str | int
) -> Array:
    """Minus the log-probability of the count ``target`` under a Poisson distribution.

    Args:
        log_input: Whether ``input`` is the logarithm of the rate. If not, ``eps`` is added to the
            rate before its logarithm is taken.
        full: Whether to include ``log(target!)``, by Stirling's formula.

    >>> ops.poisson_nll_loss(jnp.zeros(2), jnp.array([3.0, 0.0]), True, False, 1e-8, "sum")
    Array(2., dtype=float32)
    """
    check_kind(Kind.REAL, input=input, target=target)
    (x, count), dtype = promote(Promotion.TO_FLOAT, input=input, target=target)
    if log_input:
        losses = jnp.exp(x) - count * x
    else:
        losses = x - count * jnp.log(x + scalar_as("eps", eps, x.dtype))
    if full:
        n = jnp.where(count <= 1, 1, count)
        losses += jnp.where(count <= 1, 0, n * jnp.log(n) - n + 0.5 * jnp.log(2 * math.pi * n))
    return reduced(losses, reduction, dtype)
