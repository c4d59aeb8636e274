"""Attention and the transformer encoder layer. Unlike PyTorch's, these are differentiable.

Shapes are written with B for the batch, L for the length, D for the embedding size and H for the
number of heads. A nested input has components of shape ``[length, D]``.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, compute_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import is_traced, require
from jaxnative._kernels.nn.attention import Dropout, attend, attend_with_weights, scale_queries
from jaxnative._kernels.nn.layers import gelu, layer_norm, linear, relu
from jaxnative.ops._nn.nested_attention import (
    Batch,
    BatchTensor,
    blocked_keys,
    fit_weights,
    pad_qkv,
    real_positions,
    repack,
    unpack,
)
from jaxnative.tensors._nested import NestedTensor


class _Projections(NamedTuple):
    """The linear maps into and out of the heads."""

    qkv_weight: Array
    qkv_bias: Array
    proj_weight: Array
    proj_bias: Array

    def check(self, embed_dim: int, **inputs: Array) -> None:
        """Checks the projections, and the named inputs, which must all have one shape."""
        check_kind(Kind.FLOAT, **inputs, qkv_bias=self.qkv_bias)
        check_same_dtype(
            **inputs,
            qkv_weight=self.qkv_weight,
            proj_weight=self.proj_weight,
            proj_bias=self.proj_bias,
        )
        name, first = next(iter(inputs.items()))
        check_shape(("batch", "length", embed_dim), **{name: first})
        check_shape(first.shape, **inputs)
        check_shape((3 * embed_dim, embed_dim), qkv_weight=self.qkv_weight)
        check_shape((3 * embed_dim,), qkv_bias=self.qkv_bias)
        check_shape((embed_dim, embed_dim), proj_weight=self.proj_weight)
        check_shape((embed_dim,), proj_bias=self.proj_bias)

    def into_heads(self, heads: int, *inputs: Array) -> list[Array]:
        parts = zip(inputs, jnp.split(self.qkv_weight, 3), jnp.split(self.qkv_bias, 3), strict=True)
        return [_split_heads(linear(widen(x), weight, bias), heads) for x, weight, bias in parts]

    def out_of_heads(self, attended: Array) -> Array:
        batch, heads, length, size = attended.shape
        joined = attended.swapaxes(1, 2).reshape(batch, length, heads * size)
        return linear(joined, self.proj_weight, self.proj_bias)


def _split_heads(x: Array, heads: int) -> Array:
    batch, length, width = x.shape
    return x.reshape(batch, length, heads, width // heads).swapaxes(1, 2)


def _check_heads(name: str, heads: int, embed_dim: int) -> None:
    if heads < 1 or embed_dim % heads:
        raise ValueError(
            f"{name} must be a positive divisor of the embedding size {embed_dim}, got {heads}"
        )


def _score_mask(
    mask: Array | None, mask_type: int | None, x: Tensor | NestedTensor, heads: int
) -> Array | None:
    """``mask``, or the padding of a nested ``x``, with the four axes of the scores."""
    if isinstance(x, NestedTensor):
        if mask is not None:
            raise ValueError(f"mask must be None for a nested input, got shape {mask.shape}")
        return blocked_keys(x)
    if mask is None:
        return None
    batch, length, _ = x.shape
    # As in PyTorch, a 4-D mask is a full one whatever its type is said to be.
    if mask.ndim == 4 or mask_type == 2:
        check_shape((batch, heads, length, length), mask=mask)
        return mask
    if mask_type == 0:
        check_shape((length, length), mask=mask)
        return mask[None, None]
    if mask_type == 1:
        check_shape((batch, length), mask=mask)
        return mask[:, None, None]
    raise ValueError(
        "mask_type must be 0 for a mask of [length, length], 1 for [batch, length] or 2 for "
        f"[batch, heads, length, length], got {mask_type!r} with a mask of shape {mask.shape}"
    )


@op(jit=False)
def transform_bias_rescale_qkv(
    qkv: Tensor | NestedTensor, qkv_bias: Tensor, num_heads: int, *, size: int | None = None
) -> tuple[Array, Array, Array]:
    """Adds the bias to ``[B, L, 3D]`` and splits it into q, k and v, each ``[B, H, L, D/H]``.

    q is then divided by the square root of the head size. A nested ``qkv`` is first padded with
    zeros to its longest length, or to ``size``, which a transform needs.
    """
    return _split_qkv(pad_qkv(qkv, qkv_bias, size), qkv_bias, num_heads)


@compiled(name="transform_bias_rescale_qkv")
def _split_qkv(qkv: Tensor, qkv_bias: Tensor, num_heads: int) -> tuple[Array, Array, Array]:
    check_kind(Kind.FLOAT, qkv=qkv, qkv_bias=qkv_bias)
    check_shape(("batch", "length", "3 * embed_dim"), qkv=qkv)
    if qkv.shape[2] % 3:
        raise ValueError(f"the last size of qkv must be a multiple of 3, got shape {qkv.shape}")
    check_shape(qkv.shape[2:], qkv_bias=qkv_bias)
    _check_heads("num_heads", num_heads, qkv.shape[2] // 3)
    biased = widen(qkv) + widen(qkv_bias.astype(qkv.dtype))[None, None]
    q, k, v = (_split_heads(part, num_heads) for part in jnp.split(biased, 3, axis=2))
    return scale_queries(q).astype(qkv.dtype), k.astype(qkv.dtype), v.astype(qkv.dtype)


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
        mask: True, or not zero, where a key is blocked. A float mask is not added to the scores.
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
    projections = _Projections(qkv_weight, qkv_bias, proj_weight, proj_bias)
    projections.check(embed_dim, **inputs)
    _check_heads("num_head", num_head, embed_dim)
    mask = _score_mask(mask, mask_type, query, num_head)
    q, k, v = projections.into_heads(num_head, *inputs.values())
    if need_weights:
        attended, weights = attend_with_weights(q, k, v, mask)
        shown = (jnp.mean(weights, 1) if average_attn_weights else weights).astype(query.dtype)
    else:
        attended, shown = attend(q, k, v, mask, None, query.dtype), None
    return repack(projections.out_of_heads(attended).astype(query.dtype), query), shown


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
    """
    dense = unpack(embed_dim, src=src)["src"]
    projections = _Projections(qkv_weight, qkv_bias, proj_weight, proj_bias)
    projections.check(embed_dim, src=dense)
    _check_heads("num_heads", num_heads, embed_dim)
    _check_norms(
        dense,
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
    check_shape((len(ffn_weight_1),), ffn_bias_1=ffn_bias_1)
    check_shape((embed_dim, len(ffn_weight_1)), ffn_weight_2=ffn_weight_2)
    check_shape((embed_dim,), ffn_bias_2=ffn_bias_2)
    mask = _score_mask(mask, mask_type, src, num_heads)

    def self_attention(x: Array) -> Array:
        q, k, v = projections.into_heads(num_heads, x, x, x)
        return projections.out_of_heads(attend(q, k, v, mask, None, src.dtype))

    def feed_forward(x: Array) -> Array:
        hidden = (gelu if use_gelu else relu)(linear(x, ffn_weight_1, ffn_bias_1))
        return linear(hidden, ffn_weight_2, ffn_bias_2)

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
            x = x + block(layer_norm(x, weight, bias, eps))
        else:
            x = layer_norm(x + block(x), weight, bias, eps)
    result: Batch = repack(x.astype(src.dtype), src)
    return result


def _check_norms(src: Array, **parameters: Array) -> None:
    """A half-precision layer may keep its norms' parameters in float32."""
    check_shape(src.shape[2:], **parameters)
    check_same_dtype(
        src=src, **{n: x for n, x in parameters.items() if x.dtype != compute_dtype(src.dtype)}
    )


@op(jit=False)
def triton_scaled_dot_attention(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: Scalar = 0.0, *, key: Array | None = None
) -> Array:
    """``softmax(q @ k.mT / sqrt(d)) @ v`` on arrays of shape ``[B, H, L, d]``. It is not causal.

    The queries may differ from the keys in number, and the values from both in size. Each weight
    is dropped with probability ``dropout_p``, which needs the PRNG ``key``.

    >>> q, v = jnp.zeros((1, 1, 2, 4)), jnp.array([[[[1.0], [3.0]]]])
    >>> ops.triton_scaled_dot_attention(q, q, v).ravel()
    Array([2., 2.], dtype=float32)
    """
    if key is None and (is_traced(dropout_p) or dropout_p != 0):
        raise ValueError(f"pass key= unless dropout_p is the constant 0, got {dropout_p}")
    return _scaled_dot_attention(q, k, v, dropout_p, key)


@compiled(name="triton_scaled_dot_attention")
def _scaled_dot_attention(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: Scalar, key: Array | None
) -> Array:
    check_kind(Kind.FLOAT, q=q)
    check_same_dtype(q=q, k=k, v=v)
    check_shape(("batch", "heads", "length", "size"), q=q)
    check_shape((*q.shape[:2], "length", q.shape[3]), k=k)
    check_shape((*k.shape[:3], "size"), v=v)
    dropout = None
    if key is not None:
        p = scalar_as("dropout_p", dropout_p, compute_dtype(q.dtype))
        valid = (p >= 0) & (p <= 1)
        require(valid, "dropout_p must be in [0, 1], got {p}", p=p)
        dropout = Dropout(key, jnp.where(valid, p, jnp.nan))
    return attend(widen(q), widen(k), widen(v), None, dropout, q.dtype).astype(q.dtype)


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
    """The first result of ``native_multi_head_attention``. It is not causal unless the mask is."""
    operands = (query, key, value, embed_dim, num_head)
    parameters = (qkv_weight, qkv_bias, proj_weight, proj_bias)
    return native_multi_head_attention(
        *operands, *parameters, mask, need_weights=False, mask_type=mask_type
    )[0]
