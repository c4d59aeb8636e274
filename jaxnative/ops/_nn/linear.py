"""Dense layers."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dims import check_broadcasts_to, check_min_ndim, check_shape
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._kernels.nn.layers import project
from jaxnative.ops._nn.layer_checks import given


@op
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Array:
    """``input @ weight.T + bias``, over the last dimension of ``input``.

    Args:
        weight: ``[out_features, in_features]``, the transpose of a Flax kernel. A vector drops
            the last dimension from the result.

    >>> F.linear(jnp.array([1.0, 2.0]), jnp.array([[1.0, 0.0], [3.0, 4.0]]), jnp.ones(2))
    Array([ 2., 12.], dtype=float32)
    """
    check_kind(Kind.NUMERIC, input=input)
    check_same_dtype(**given(input=input, weight=weight, bias=bias))
    check_min_ndim(1, input)
    features = ["out_features"] * (weight.ndim != 1)
    check_shape((*features, input.shape[-1]), weight=weight)
    check_broadcasts_to((*input.shape[:-1], *weight.shape[:-1]), **given(bias=bias))
    return project(input, weight, bias).astype(input.dtype)


@op
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Array:
    """``input1 @ weight[o] @ input2 + bias[o]`` for each output feature ``o``.

    Args:
        input2: Has the shape of ``input1``, but for its last size.
        weight: ``[out_features, in1_features, in2_features]``.

    >>> F.bilinear(jnp.array([1.0, 2.0]), jnp.array([3.0]), jnp.ones((1, 2, 1)))
    Array([9.], dtype=float32)
    """
    check_kind(Kind.NUMERIC, input1=input1)
    check_same_dtype(**given(input1=input1, input2=input2, weight=weight, bias=bias))
    check_min_ndim(1, input1, "input1")
    check_shape((*input1.shape[:-1], "in2_features"), input2=input2)
    check_shape(("out_features", input1.shape[-1], input2.shape[-1]), weight=weight)
    check_shape(weight.shape[:1], **given(bias=bias))
    terms = project(input2, weight) * widen(input1)[..., None, :]
    result = jnp.sum(terms, -1, terms.dtype)
    return (result if bias is None else result + widen(bias)).astype(input1.dtype)
