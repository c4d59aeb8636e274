"""Losses."""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import real_dtype
from jaxnative._core.op import op
from jaxnative._core.promotion import Promotion, promote, scalar_as
from jaxnative._core.types import Scalar, Static, Tensor
from jaxnative._core.value_checks import require
from jaxnative.ops._pointwise.clamping import clamp_min, minimum
from jaxnative.ops._reductions.norms import split_order, vector_norm

_REDUCTIONS: dict[str, Callable[[Array], Array]] = {
    "none": jnp.asarray,
    "mean": jnp.mean,
    "sum": jnp.sum,
}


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
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if size_average is False else "mean"
    _check_margin(margin)
    return triplet_loss(
        anchor, positive, negative, margin, *split_order("p", p), eps, swap, reduction
    )


@compiled(name="triplet_margin_loss")
def _check_margin(margin: Scalar) -> None:
    require(~(margin <= 0), "margin must be greater than 0, got {margin}", margin=margin)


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
) -> Array:
    """The loss as ATen has it, for any margin, and an order as ``split_order`` gives it."""
    reduce = _reduction(reduction)
    if not anchor.ndim == positive.ndim == negative.ndim:
        raise ValueError(
            "anchor, positive and negative must have the same number of dimensions, got shapes "
            f"{anchor.shape}, {positive.shape} and {negative.shape}"
        )
    (anchor, positive, negative), dtype = promote(
        Promotion.TO_FLOAT, anchor=anchor, positive=positive, negative=negative
    )

    def distance(x: Array, y: Array) -> Array:
        return vector_norm(x - y + scalar_as("eps", eps, x.dtype), special, order, -1, False, None)

    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = minimum(far, distance(positive, negative))
    losses = clamp_min(scalar_as("margin", margin, near.dtype) + near - far, 0)
    return reduce(losses).astype(real_dtype(dtype))


def _reduction(reduction: str | int) -> Callable[[Array], Array]:
    for code, (name, function) in enumerate(_REDUCTIONS.items()):
        if reduction in (name, code):
            return function
    raise ValueError(f"reduction must be 'none', 'mean' or 'sum', got {reduction!r}")
