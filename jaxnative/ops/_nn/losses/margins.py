"""Hinge losses on scores."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dims import broadcast_shape, check_shape
from jaxnative._core.dtypes import Kind, check_kind, index_dtype, widen
from jaxnative._core.marks import mark_gradient_unless
from jaxnative._core.op import op
from jaxnative._core.promotion import Promotion, promote, scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.nn.classes import is_label, pairwise_hinges, pick
from jaxnative.ops._nn.losses.classes import read_targets
from jaxnative.ops._nn.losses.rules import check_same_ndim, reduced, reduction_name
from jaxnative.ops._pointwise.clamping import clamp_min


@op
def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: Scalar = 1.0, reduction: str | int = 1
) -> Array:
    """The distance ``input`` where ``target`` is 1, and ``max(margin - input, 0)`` where it is -1.

    Any other target gives the sum of the two.

    >>> ops.hinge_embedding_loss(jnp.array([0.25, 0.25]), jnp.array([1, -1]), reduction="none")
    Array([0.25, 0.75], dtype=float32)
    """
    check_kind(Kind.REAL, input=input)
    broadcast_shape(input=input, target=target)
    [x], dtype = promote(Promotion.TO_FLOAT, input=input)
    hinge = clamp_min(scalar_as("margin", margin, x.dtype) - x, 0)
    losses = jnp.where(target != 1, hinge, 0) + jnp.where(target != -1, x, 0)
    return reduced(losses, reduction, dtype)


@op
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: Scalar = 0.0, reduction: str | int = 1
) -> Array:
    """``max(margin - target * (input1 - input2), 0)``. A target of 1 wants ``input1`` the larger.

    >>> ops.margin_ranking_loss(jnp.array([1.0, 1.0]), jnp.array([4.0]), jnp.array([1, -1]))
    Array(1.5, dtype=float32)
    """
    operands = {"input1": input1, "input2": input2, "target": target}
    check_kind(Kind.REAL, **operands)
    check_same_ndim(**operands)
    (a, b, sign), dtype = promote(Promotion.TO_FLOAT, input1=input1, input2=input2, target=target)
    losses = clamp_min(scalar_as("margin", margin, a.dtype) - sign * (a - b), 0)
    return reduced(losses, reduction, dtype)


def _as_rows(input: Array) -> Array:
    check_kind(Kind.FLOAT, input=input)
    if input.ndim > 2 or 0 in input.shape[-1:]:
        raise ValueError(f"input must have shape (N, C) or (C,) with C > 0, got {input.shape}")
    return jnp.atleast_2d(widen(input))


@op
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: Scalar = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str | int = "mean",
) -> Array:
    """The sum of ``max(margin - x[target] + x[c], 0) ** p`` over the other classes, over ``C``.

    ``input`` has shape ``[N, C]`` or ``[C]``, and ``p`` is 1 or 2. ``weight`` is a factor for each
    target class, and a mean does not divide by its sum.

    >>> F.multi_margin_loss(jnp.array([[0.0, 2.0, -5.0, 4.0]]), jnp.array([0]))
    Array(2., dtype=float32)
    """
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, got {p}")
    x = _as_rows(input)
    targets = read_targets(jnp.atleast_1d(target), x.shape, input.dtype, weight, None)
    x = mark_gradient_unless(~jnp.isnan(targets.weights)[:, None], x)
    excess = scalar_as("margin", margin, x.dtype) - pick(x, targets.labels, 1)[:, None] + x
    hinges = jnp.where((excess <= 0) | is_label(x, targets.labels, 1), 0, excess) ** p
    losses = targets.weigh(jnp.mean(hinges, 1)).reshape(target.shape)
    return reduced(losses, reduction_name(reduction, size_average, reduce), input.dtype)


@op
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str | int = "mean",
) -> Array:
    """The sum of ``max(1 - x[t] + x[c], 0)`` over target classes and other classes, over ``C``.

    ``input`` has shape ``[N, C]`` or ``[C]``. So has ``target``, in which each row lists classes
    up to its first -1.

    >>> F.multilabel_margin_loss(jnp.array([0.0, 2.0, -5.0, 4.0]), jnp.array([0, 1, -1, 3]))
    Array(2., dtype=float32)
    """
    x = _as_rows(input)
    check_kind(Kind.INTEGER, target=target)
    check_shape(jnp.atleast_1d(input).shape, target=jnp.atleast_1d(target))
    labels, count = jnp.atleast_2d(target).astype(index_dtype()), x.shape[1]
    valid = (labels >= -1) & (labels < count)
    require(valid, f"target must be in [-1, {count}), got {{target}}", IndexError, target=labels)
    losses = pairwise_hinges(x, labels) / count * jnp.where(jnp.all(valid, 1), 1, jnp.nan)
    name = reduction_name(reduction, size_average, reduce)
    return reduced(losses.reshape(input.shape[:-1]), name, input.dtype)
