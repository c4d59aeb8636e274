"""Losses that draw similar embeddings together, and push others apart."""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import broadcast_shape
from jaxnative._core.dtypes import Kind, check_kind, real_dtype
from jaxnative._core.op import op
from jaxnative._core.promotion import Promotion, promote, scalar_as
from jaxnative._core.types import Scalar, Static, Tensor
from jaxnative._core.value_checks import require_or_mark
from jaxnative._kernels.reduce.norms import euclidean_norm
from jaxnative.ops._nn.distances import paired_distances
from jaxnative.ops._nn.losses.rules import check_same_ndim, reduced, reduction_name
from jaxnative.ops._pointwise.clamping import clamp_min, minimum
from jaxnative.ops._reductions.norms import split_order


@op(jit=False)
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: Scalar = 1.0,
    p: Scalar = 2,
    eps: Scalar = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str | int = "mean",
) -> Array:
    """``max(d(anchor, positive) - d(anchor, negative) + margin, 0)``, reduced over the batch.

    ``d(x, y)`` is the ``p``-norm of ``x - y + eps`` along the last axis.

    Args:
        swap: Whether ``d(positive, negative)`` replaces ``d(anchor, negative)`` where it is less.
        size_average: With ``reduce``, PyTorch's older spelling of ``reduction``, which it replaces.
        reduction: "none", "mean" or "sum", or ATen's 0, 1 or 2 for them.

    >>> anchor, positive, negative = jnp.array([[0.0, 0.0], [3.0, 4.0], [0.0, 2.0]])
    >>> ops.triplet_margin_loss(anchor, positive, negative, eps=0)
    Array(4., dtype=float32)
    """
    reduction = reduction_name(reduction, size_average, reduce)
    order = split_order("p", p)
    return triplet_loss(anchor, positive, negative, margin, *order, eps, swap, reduction, True)


@compiled(name="triplet_margin_loss")
def triplet_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: Scalar,
    special: Static[float | None],
    order: Scalar | None,
    eps: Scalar,
    swap: bool,
    reduction: str | int,
    checks_margin: bool = False,
) -> Array:
    """The loss for an order as ``split_order`` gives it. ATen's takes any margin."""
    check_same_ndim(anchor=anchor, positive=positive, negative=negative)
    check_kind(Kind.NUMERIC, anchor=anchor, positive=positive, negative=negative)
    (anchor, positive, negative), dtype = promote(
        Promotion.TO_FLOAT, anchor=anchor, positive=positive, negative=negative
    )

    def distance(x: Array, y: Array) -> Array:
        return paired_distances(x, y, special, order, eps, False)

    distances = _distances(distance, anchor, positive, negative, swap)
    return _triplet_hinge(*distances, margin, reduction, checks_margin).astype(real_dtype(dtype))


def _distances(
    distance: Callable[[Array, Array], Array],
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    swap: bool,
) -> tuple[Array, Array]:
    near, far = distance(anchor, positive), distance(anchor, negative)
    return near, minimum(far, distance(positive, negative)) if swap else far


@compiled
def _triplet_hinge(
    near: Tensor, far: Tensor, margin: Scalar, reduction: str | int, checks_margin: bool
) -> Array:
    if checks_margin:
        require_or_mark(
            ~(margin <= 0), "margin must be greater than 0, got {margin}", margin=margin
        )
    (near, far), dtype = promote(Promotion.TO_FLOAT, positive=near, negative=far)
    losses = clamp_min(scalar_as("margin", margin, near.dtype) + near - far, 0)
    return reduced(losses, reduction, dtype)


@op(jit=False)
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Array, Array], Array] | None = None,
    margin: Scalar = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Array:
    """``triplet_margin_loss`` with any distance, by default ``pairwise_distance``.

    >>> F.triplet_margin_with_distance_loss(
    ...     *jnp.array([[0.0], [3.0], [-2.0]]), distance_function=lambda a, b: (a - b) ** 2
    ... )
    Array(6., dtype=float32)
    """
    if distance_function is None:
        return triplet_margin_loss(
            anchor, positive, negative, margin, swap=swap, reduction=reduction
        )
    check_same_ndim(anchor=anchor, positive=positive, negative=negative)
    distances = _distances(distance_function, anchor, positive, negative, swap)
    return _triplet_hinge(*distances, margin, reduction, True)


@op
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: Scalar = 0.0, reduction: str | int = 1
) -> Array:
    """``1 - cosine`` where ``target`` is 1, and ``max(cosine - margin, 0)`` where it is -1.

    The inputs are two vectors with one target, or two matrices with a target for each row. Any
    other target gives 0.

    >>> x = jnp.array([[2.0, 0.0], [2.0, 0.0]])
    >>> ops.cosine_embedding_loss(x, -x, jnp.array([1, -1]), reduction="none")
    Array([2., 0.], dtype=float32)
    """
    check_kind(Kind.ORDERED, input1=input1, input2=input2)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise ValueError(
            f"input1 {input1.shape} and input2 {input2.shape} must be vectors or matrices, with "
            f"one dimension more than target {target.shape}"
        )
    (a, b), dtype = promote(Promotion.TO_FLOAT, input1=input1, input2=input2)

    def direction(x: Array) -> Array:
        """``x`` over its norm. As in PyTorch, 1e-12 is added to the sum of squares."""
        return x / jnp.hypot(euclidean_norm(lambda: x, (x.ndim - 1,)), 1e-6)[..., None]

    cosine = jnp.sum(direction(a) * direction(b), -1)
    broadcast_shape(rows=cosine, target=target)
    apart = clamp_min(cosine - scalar_as("margin", margin, a.dtype), 0)
    losses = jnp.where(target == 1, 1 - cosine, jnp.where(target == -1, apart, 0))
    return reduced(losses, reduction, dtype)
