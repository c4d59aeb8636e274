"""Losses between probabilities, element by element."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dims import check_broadcasts_to, check_min_ndim, check_shape
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.promotion import promote
from jaxnative._core.types import Tensor
from jaxnative._kernels.math.activations import softplus
from jaxnative._kernels.math.elementary import log1p
from jaxnative.ops._nn.losses.rules import nan_unless, reduced, reduction_name


def _bounded_entropy(p: Array, target: Array) -> Array:
    return (target - 1) * jnp.maximum(log1p(-p), -100) - target * jnp.maximum(jnp.log(p), -100)


# PyTorch bounds the gradient in its own way, so that it does not vanish at 0 and 1.
_probability_loss = with_derivatives(
    _bounded_entropy,
    lambda t, y, p, target: t * ((p - target) / jnp.maximum((1 - p) * p, 1e-12)),
    lambda t, y, p, target: t * (log1p(-p) - jnp.log(p)),
)


def _logit_loss(logits: Array, yes: Array, no: Array) -> Array:
    """No term cancels another, so the small loss of a confident prediction keeps its digits."""
    return yes * softplus(-logits) + no * softplus(logits)


def _factor(name: str, weight: Array | None, like: Array) -> Array | int:
    if weight is None:
        return 1
    check_kind(Kind.ORDERED, **{name: weight})
    check_broadcasts_to(like.shape, **{name: weight})
    return weight.astype(like.dtype)


@op
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str | int = "mean",
) -> Array:
    """The cross-entropy between the probabilities in ``input`` and those in ``target``.

    A logarithm is at least -100. ``weight`` broadcasts, and a mean does not divide by its sum.
    The other options are those of ``cross_entropy``.

    >>> F.binary_cross_entropy(jnp.array([0.0, 1.0]), jnp.ones(2))
    Array(50., dtype=float32)
    """
    check_kind(Kind.FLOAT, input=input)
    check_same_dtype(input=input, target=target)
    check_shape(input.shape, target=target)
    p, q = (
        nan_unless((x >= 0) & (x <= 1), "must be in [0, 1]", **{name: x})
        for name, x in (("input", widen(input)), ("target", widen(target)))
    )
    losses = _probability_loss(p, q) * _factor("weight", weight, p)
    return reduced(losses, reduction_name(reduction, size_average, reduce), input.dtype)


@op
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: str | int = 1,
) -> Array:
    """``binary_cross_entropy`` of ``sigmoid(input)``, in the dtype of ``target``.

    ``pos_weight`` broadcasts, and is a factor for the part of the loss that a target of 1 has.

    >>> ops.binary_cross_entropy_with_logits(jnp.array([-200.0, 200.0]), jnp.ones(2))
    Array(100., dtype=float32)
    """
    check_kind(Kind.REAL, input=input)
    check_kind(Kind.FLOAT, target=target)
    check_broadcasts_to(target.shape, input=input)
    (logits, yes), _ = promote(input=input, target=target)
    losses = _logit_loss(logits, yes * _factor("pos_weight", pos_weight, yes), 1 - yes)
    return reduced(losses * _factor("weight", weight, yes), reduction, target.dtype)


@op
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str | int = "mean",
) -> Array:
    """``binary_cross_entropy_with_logits``, averaged over the classes in the last dimension.

    >>> F.multilabel_soft_margin_loss(jnp.array([[-200.0, 200.0]]), jnp.ones((1, 2)), reduce=False)
    Array([100.], dtype=float32)
    """
    check_kind(Kind.FLOAT, input=input)
    check_kind(Kind.REAL, target=target)
    weights = {} if weight is None else {"weight": weight}
    (logits, yes, *factors), dtype = promote(
        wide_scalars=False, input=input, target=target, **weights
    )
    losses = math.prod(factors, start=_logit_loss(logits, yes, 1 - yes))
    check_min_ndim(1, input)
    by_sample = jnp.sum(losses, input.ndim - 1) / input.shape[-1]
    return reduced(by_sample, reduction_name(reduction, size_average, reduce), dtype)


@op
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str | int = "mean",
) -> Array:
    """The logistic loss ``log(1 + exp(-target * input))``, for targets of 1 and -1.

    >>> F.soft_margin_loss(jnp.array([200.0, 200.0]), jnp.array([1, -1]))
    Array(100., dtype=float32)
    """
    check_kind(Kind.FLOAT, input=input)
    logits = widen(input)
    losses = softplus(-logits * _factor("target", target, logits))
    return reduced(losses, reduction_name(reduction, size_average, reduce), input.dtype)


_p_log_p = with_derivatives(
    lambda p: jnp.where(p == 0, 0, p * jnp.log(p)),
    lambda t, y, p: t * jnp.where(p == 0, jnp.nan, jnp.log(p) + 1),
)


@op
def kl_div(
    input: Tensor, target: Tensor, reduction: str | int = 1, *, log_target: bool = False
) -> Array:
    """The terms ``target * (log(target) - input)`` of the Kullback-Leibler divergence.

    ``input`` holds log-probabilities, and with ``log_target`` so does ``target``.

    >>> ops.kl_div(jnp.array([-2.0, -1.0]), jnp.array([1.0, 0.0]), "sum")
    Array(2., dtype=float32)
    """
    check_kind(Kind.FLOAT, input=input, target=target)
    (x, p), dtype = promote(input=input, target=target)
    return reduced(jnp.exp(p) * (p - x) if log_target else _p_log_p(p) - p * x, reduction, dtype)
