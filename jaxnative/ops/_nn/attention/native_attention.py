"""ATen's fused multi-head attention. Unlike PyTorch's, it is differentiable.

Shapes are written with B for the batch, L for the length, D for the embedding size and H for the
number of heads. A nested input has components of shape ``[length, D]``.
"""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, check_kind, widen
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._kernels.attention.dense import attend_with_weights
from jaxnative._kernels.attention.heads import split_heads
from jaxnative._kernels.attention.options import default_scale
from jaxnative._kernels.attention.variants import attend
from jaxnative.ops._nn.attention.native_heads import Projections, masked_attention
from jaxnative.ops._nn.attention.nested_attention import (
    Batch,
    BatchTensor,
    fit_weights,
    pad_qkv,
    repack,
    unpack,
)
from jaxnative.ops._nn.layer_checks import check_divides
from jaxnative.tensors._nested import NestedTensor


@op(jit=False)
def transform_bias_rescale_qkv(
    qkv: Tensor | NestedTensor, qkv_bias: Tensor, num_heads: int, *, size: int | None = None
) -> tuple[Array, Array, Array]:
    """Adds the bias to ``[B, L, 3D]`` and splits it into q, k and v, each ``[B, H, L, D/H]``.

    q is then divided by the square root of the head size. A nested ``qkv`` is first padded with
    zeros to its longest length, or to ``size``, which a transform needs.

    >>> q, k, v = ops.transform_bias_rescale_qkv(jnp.ones((1, 1, 12)), jnp.zeros(12), 1)
    >>> q
    Array([[[[0.5, 0.5, 0.5, 0.5]]]], dtype=float32)
    """
    return _split_qkv(pad_qkv(qkv, qkv_bias, size), qkv_bias, num_heads)


@compiled(name="transform_bias_rescale_qkv")
def _split_qkv(qkv: Tensor, qkv_bias: Tensor, num_heads: int) -> tuple[Array, Array, Array]:
    check_kind(Kind.FLOAT, qkv=qkv, qkv_bias=qkv_bias)
    check_shape(("batch", "length", "3 * embed_dim"), qkv=qkv)
    if qkv.shape[2] % 3:
        raise ValueError(f"the last size of qkv must be a multiple of 3, got shape {qkv.shape}")
    check_shape(qkv.shape[2:], qkv_bias=qkv_bias)
    check_divides("num_heads", num_heads, "the embedding size", qkv.shape[2] // 3)
    biased = widen(qkv) + widen(qkv_bias.astype(qkv.dtype))[None, None]
    q, k, v = (split_heads(part, num_heads) for part in jnp.split(biased, 3, axis=2))
    q = q * default_scale(q.shape[-1], q.dtype)
    return q.astype(qkv.dtype), k.astype(qkv.dtype), v.astype(qkv.dtype)


@op(jit=False)
def native_multi_head_attention(
    query: BatchTensor[Batch],
    key: BatchTensor[Batch],
    value: BatchTensor[Batch],
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
    *,
    size: int | None = None,
) -> tuple[Batch, Array | None]:
    """Multi-head attention on three arrays of shape ``[B, L, D]``. Returns the result and weights.

    Three nested tensors of the same sizes give a nested result, and take no mask. Their weights
    are dense, with zeros for padding.

    Args:
        qkv_weight: ``[3D, D]``: the rows for the queries, then the keys, then the values.
        mask: True, or not zero, where a key is blocked. A float mask is not added to the scores,
            so one that looks like a bias is refused: see ``scaled_dot_product_attention``.
            A query with every key blocked gives NaN.
        need_weights: If False the weights are None, and memory grows linearly with L.
        average_attn_weights: Whether the weights are ``[B, L, L]`` or ``[B, H, L, L]``.
        mask_type: 0 for a mask of ``[L, L]``, 1 for ``[B, L]``, 2 for ``[B, H, L, L]``.
        size: The L of the weights of a nested input, if not its longest length. A transform
            needs it, unless ``need_weights`` is False.

    >>> x, weight, bias = jnp.ones((1, 2, 4)), jnp.ones((12, 4)), jnp.zeros(12)
    >>> causal = jnp.triu(jnp.ones((2, 2), bool), 1)
    >>> _, weights = ops.native_multi_head_attention(
    ...     x, x, x, 4, 2, weight, bias, weight[:4], bias[:4], causal, mask_type=0
    ... )
    >>> weights
    Array([[[1. , 0. ],
            [0.5, 0.5]]], dtype=float32)
    """
    operands = (query, key, value, embed_dim, num_head)
    parameters = (qkv_weight, qkv_bias, proj_weight, proj_bias)
    result, weights = _multi_head_attention(
        *operands, *parameters, mask, need_weights, average_attn_weights, mask_type
    )
    return result, fit_weights(weights, query, size)


@compiled(name="native_multi_head_attention")
def _multi_head_attention(
    query: BatchTensor[Batch],
    key: BatchTensor[Batch],
    value: BatchTensor[Batch],
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None,
    need_weights: bool,
    average_attn_weights: bool,
    mask_type: int | None,
) -> tuple[Batch, Array | None]:
    inputs = unpack(embed_dim, query=query, key=key, value=value)
    projections = Projections(qkv_weight, qkv_bias, proj_weight, proj_bias)
    projections.check(embed_dim, **inputs)
    check_divides("num_head", num_head, "the embedding size", embed_dim)
    how = masked_attention(mask, mask_type, query, num_head, embed_dim)
    q, k, v = projections.into_heads(num_head, *inputs.values())
    if need_weights:
        attended, weights = attend_with_weights(how, q, k, v)
        shown = (jnp.mean(weights, 1) if average_attn_weights else weights).astype(query.dtype)
    else:
        attended, shown = attend(how, q, k, v), None
    return repack(projections.out_of_heads(attended).astype(query.dtype), query), shown


@op
def triton_multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    *,
    mask_type: int | None = None,
) -> Array:
    """The first result of ``native_multi_head_attention``. It is not causal unless the mask is.

    >>> x, weight, bias = jnp.ones((1, 1, 2)), jnp.ones((6, 2)), jnp.zeros(6)
    >>> ops.triton_multi_head_attention(x, x, x, 2, 1, weight, bias, weight[:2], bias[:2])
    Array([[[4., 4.]]], dtype=float32)
    """
    operands = (query, key, value, embed_dim, num_head)
    parameters = (qkv_weight, qkv_bias, proj_weight, proj_bias)
    return native_multi_head_attention(
        *operands, *parameters, mask, need_weights=False, mask_type=mask_type
    )[0]
