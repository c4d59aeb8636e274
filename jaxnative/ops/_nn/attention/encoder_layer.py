"""ATen's fused transformer encoder layer. Unlike PyTorch's, it is differentiable."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import check_same_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._kernels.attention.variants import attend
from jaxnative._kernels.nn.layers import project
from jaxnative._kernels.nn.normalization import affine, standardize
from jaxnative.ops._nn.attention.native_heads import Projections, masked_attention
from jaxnative.ops._nn.attention.nested_attention import (
    Batch,
    BatchTensor,
    real_positions,
    repack,
    unpack,
)
from jaxnative.ops._nn.layer_checks import check_divides, check_norm
from jaxnative.ops._pointwise.activations import gelu, relu
from jaxnative.tensors._nested import NestedTensor


@op
def transformer_encoder_layer_fwd(
    src: BatchTensor[Batch],
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: Scalar,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Batch:
    """``torch.nn.TransformerEncoderLayer`` on ``[B, L, D]``, without dropout.

    The attention's parameters and the mask are those of ``native_multi_head_attention``.
    A nested ``src`` gives a nested result of the same capacity.

    Args:
        use_gelu: Whether the activation is GELU, in its exact form, or ReLU.
        norm_first: Whether each layer norm comes before its block, or after the residual sum.
        ffn_weight_1: ``[F, D]``, for any F. ``ffn_weight_2`` is ``[D, F]``.

    >>> weight, zeros, ones = jnp.zeros((6, 2)), jnp.zeros(6), jnp.ones(2)
    >>> dense, norm = (weight[:2], zeros[:2]), (ones, zeros[:2])
    >>> ops.transformer_encoder_layer_fwd(
    ...     jnp.array([[[1.0, 3.0]]]), 2, 1, weight, zeros, *dense, True, False, 0.0,
    ...     *norm, *norm, *dense, *dense,
    ... )
    Array([[[-1.,  1.]]], dtype=float32)
    """
    dense = unpack(embed_dim, src=src)["src"]
    projections = Projections(qkv_weight, qkv_bias, proj_weight, proj_bias)
    projections.check(embed_dim, src=dense)
    check_divides("num_heads", num_heads, "the embedding size", embed_dim)
    check_norm(
        dense,
        (embed_dim,),
        norm_weight_1=norm_weight_1,
        norm_bias_1=norm_bias_1,
        norm_weight_2=norm_weight_2,
        norm_bias_2=norm_bias_2,
    )
    check_same_dtype(
        src=dense,
        ffn_weight_1=ffn_weight_1,
        ffn_bias_1=ffn_bias_1,
        ffn_weight_2=ffn_weight_2,
        ffn_bias_2=ffn_bias_2,
    )
    check_shape(("hidden", embed_dim), ffn_weight_1=ffn_weight_1)
    check_shape((ffn_weight_1.shape[0],), ffn_bias_1=ffn_bias_1)
    check_shape((embed_dim, ffn_weight_1.shape[0]), ffn_weight_2=ffn_weight_2)
    check_shape((embed_dim,), ffn_bias_2=ffn_bias_2)
    how = masked_attention(mask, mask_type, src, num_heads, embed_dim)

    def self_attention(x: Array) -> Array:
        q, k, v = projections.into_heads(num_heads, x, x, x)
        return projections.out_of_heads(attend(how, q, k, v))

    def feed_forward(x: Array) -> Array:
        hidden = (gelu if use_gelu else relu)(project(x, ffn_weight_1, ffn_bias_1))
        return project(hidden, ffn_weight_2, ffn_bias_2)

    x = widen(dense)
    eps = scalar_as("eps", eps, x.dtype)
    if isinstance(src, NestedTensor):
        # A row of padding may have no variance, and with an eps of 0 would spread NaN.
        eps = jnp.where(real_positions(src)[..., None], eps, 1)
    for block, weight, bias in (
        (self_attention, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ):
        if norm_first:
            x = x + block(affine(standardize(x, eps, (2,)).values, weight, bias))
        else:
            x = affine(standardize(x + block(x), eps, (2,)).values, weight, bias)
    result: Batch = repack(x.astype(src.dtype), src)
    return result
