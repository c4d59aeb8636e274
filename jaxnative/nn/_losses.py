"""The losses whose arguments ``torch.nn.functional`` orders otherwise than ``torch``."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative import ops
from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.op import op
from jaxnative._core.promotion import promote
from jaxnative._core.types import Scalar, Tensor
from jaxnative.ops._nn.losses.rules import reduction_name


@op(jit=False)
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Array:
    """``ops.binary_cross_entropy_with_logits``, for ``input`` and ``target`` of one shape.

    >>> F.binary_cross_entropy_with_logits(jnp.array([-200.0, 200.0]), jnp.ones(2))
    Array(100., dtype=float32)
    """
    check_shape(jnp.shape(input), target=target)
    name = reduction_name(reduction, size_average, reduce)
    return ops.binary_cross_entropy_with_logits(input, target, weight, pos_weight, name)


@op(jit=False)
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: Scalar = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Array:
    """``ops.cosine_embedding_loss``, which draws pairs with target 1 together, and others apart.

    >>> F.cosine_embedding_loss(jnp.array([2.0, 0.0]), jnp.array([0.0, 2.0]), jnp.array(1))
    Array(1., dtype=float32)
    """
    name = reduction_name(reduction, size_average, reduce)
    return ops.cosine_embedding_loss(input1, input2, target, margin, name)


@op(jit=False)
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: Scalar = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Array:
    """``ops.hinge_embedding_loss``, for distances that are to be small, or at least ``margin``.

    >>> F.hinge_embedding_loss(jnp.array([0.25, 0.25]), jnp.array([1, -1]))
    Array(0.5, dtype=float32)
    """
    name = reduction_name(reduction, size_average, reduce)
    return ops.hinge_embedding_loss(input, target, margin, name)


@op
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Array:
    """``ops.kl_div``, of the log-probabilities ``input`` from the probabilities ``target``.

    "mean" averages over all elements. The mean divergence of a batch is ``reduction="batchmean"``.

    >>> F.kl_div(jnp.array([[-2.0, -1.0]]), jnp.array([[1.0, 0.0]]), reduction="batchmean")
    Array(2., dtype=float32)
    """
    by_batch = reduction == "batchmean"
    name = reduction_name("sum" if by_batch else reduction, size_average, reduce)
    if not (by_batch and input.ndim):
        return ops.kl_div(input, target, name, log_target=log_target)
    # The sum may not fit half precision before it is divided.
    check_kind(Kind.FLOAT, input=input, target=target)
    (x, p), dtype = promote(input=input, target=target)
    return (ops.kl_div(x, p, name, log_target=log_target) / input.shape[0]).astype(dtype)


@op(jit=False)
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: Scalar = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Array:
    """``ops.margin_ranking_loss``, in which a target of 1 or -1 says which input is to be larger.

    >>> F.margin_ranking_loss(jnp.array([1.0]), jnp.array([4.0]), jnp.array([1]))
    Array(3., dtype=float32)
    """
    name = reduction_name(reduction, size_average, reduce)
    return ops.margin_ranking_loss(input1, input2, target, margin, name)


@op(jit=False)
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: Scalar = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Array:
    """``ops.poisson_nll_loss``, by default for the logarithms of rates.

    >>> F.poisson_nll_loss(jnp.zeros(2), jnp.array([3.0, 0.0]))
    Array(1., dtype=float32)
    """
    name = reduction_name(reduction, size_average, reduce)
    return ops.poisson_nll_loss(input, target, log_input, full, eps, name)
