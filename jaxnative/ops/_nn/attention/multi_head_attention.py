"""The computation of ``torch.nn.MultiheadAttention``.

Shapes are written with L for the number of queries, S of keys, N of samples and H of heads, and
with E for the embedding size.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype
from jaxnative._core.op import op
from jaxnative._core.types import Scalar, Tensor
from jaxnative._kernels.attention.dense import attend_with_weights
from jaxnative._kernels.attention.heads import join_heads, split_heads
from jaxnative._kernels.attention.options import Attention, Mask, add_bias
from jaxnative._kernels.attention.variants import attend
from jaxnative._kernels.nn.layers import project
from jaxnative.ops._nn.attention.scaled_dot_product import check_mask_dtype
from jaxnative.ops._nn.layer_checks import check_divides, given
from jaxnative.ops._nn.optional_dropout import checked_dropout, needed_key, takes_two_keys

_SEPARATE = ("q_proj_weight", "k_proj_weight", "v_proj_weight")


@op(jit=False)
@takes_two_keys
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: Scalar,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    dropout_key: Array | None = None,
) -> tuple[Array, Array | None]:
    """Multi-head attention, with the length first. Returns the result and the weights.

    Args:
        query: ``[L, N, E]``, beside keys and values of ``[S, N, E]``. All may lack the N.
        in_proj_weight: ``[3E, E]``: the rows for the queries, then the keys, then the values.
        bias_k: With ``bias_v``, one more projected key and value, of E elements each.
        add_zero_attn: Whether to add one more key and value of zeros.
        training: Dropout applies only if this is True.
        key_padding_mask: ``[N, S]``. Bools are True where a key is *blocked*, unlike those of
            ``scaled_dot_product_attention``. Floats are added to the scores.
        need_weights: If False the weights are None, memory grows linearly with L, and a query with
            every key blocked attends to nothing. If True that query gives NaN.
        attn_mask: ``[L, S]`` or ``[N * H, L, S]``, and read like ``key_padding_mask``.
        use_separate_proj_weight: Whether the next three replace ``in_proj_weight``. The keys and
            values may then have any last size.
        static_k: ``[N * H, S, E / H]``, in place of the projected keys. ``static_v`` is alike.
        average_attn_weights: Whether the weights are ``[N, L, S]`` or ``[N, H, L, S]``.
        is_causal: A promise that ``attn_mask`` is the causal one, which need then not be read.
        dropout_key: The PRNG key that dropout needs. Where the attention's keys are given by
            position, ``key=`` means this.

    >>> x, weight, padding = jnp.ones((2, 4)), jnp.ones((12, 4)), jnp.array([False, True])
    >>> F.multi_head_attention_forward(
    ...     x, x, x, 4, 2, weight, None, None, None, False, 0.0, weight[:4], None,
    ...     key_padding_mask=padding,
    ... )[1]
    Array([[1., 0.],
           [1., 0.]], dtype=float32)
    """
    if is_causal and attn_mask is None:
        raise ValueError("is_causal only describes attn_mask, which must be an array; got None")
    is_causal = is_causal and key_padding_mask is None and not need_weights
    separate = dict(zip(_SEPARATE, (q_proj_weight, k_proj_weight, v_proj_weight), strict=True))
    weights = separate if use_separate_proj_weight else {"in_proj_weight": in_proj_weight}
    if len(given(**weights)) < len(weights):
        raise ValueError(
            f"{', '.join(weights)} must not be None if use_separate_proj_weight is "
            f"{use_separate_proj_weight}"
        )
    parameters = given(
        **weights,
        in_proj_bias=in_proj_bias,
        bias_k=bias_k,
        bias_v=bias_v,
        static_k=static_k,
        static_v=static_v,
        out_proj_bias=out_proj_bias,
    )
    dropout = dropout_p, needed_key("dropout_p", dropout_p, dropout_key) if training else None
    masks = key_padding_mask, None if is_causal else attn_mask
    options = (add_zero_attn, need_weights, average_attn_weights, is_causal)
    sizes = (embed_dim_to_check, num_heads)
    return _attend(
        query, key, value, out_proj_weight, parameters, *masks, *dropout, *sizes, *options
    )


@compiled
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out_proj_weight: Tensor,
    parameters: dict[str, Tensor],
    key_padding_mask: Tensor | None,
    attn_mask: Tensor | None,
    dropout_p: Scalar,
    dropout_key: Array | None,
    embed_dim_to_check: int,
    num_heads: int,
    add_zero_attn: bool,
    need_weights: bool,
    average_attn_weights: bool,
    is_causal: bool,
) -> tuple[Array, Array | None]:
    dtype, batch, width = query.dtype, query.shape[1:-1], embed_dim_to_check
    check_kind(Kind.FLOAT, query=query)
    check_same_dtype(
        query=query, key=key, value=value, out_proj_weight=out_proj_weight, **parameters
    )
    check_shape(("length", *batch[:1], width), query=query)
    check_shape(("length", *batch, "size"), key=key)
    check_shape((*key.shape[:-1], "size"), value=value)
    check_divides("num_heads", num_heads, "the embedding size", width)
    out_proj_bias = parameters.get("out_proj_bias")
    check_shape(("out_features", width), out_proj_weight=out_proj_weight)
    check_shape(out_proj_weight.shape[:1], **given(out_proj_bias=out_proj_bias))

    q, k, v = (split_heads(x, num_heads) for x in _projected(parameters, query, key, value))
    k, v = _static("static_k", parameters, k), _static("static_v", parameters, v)
    check_shape(k.shape, **{"the heads of the values": v})
    masks = list(_lined_up(key_padding_mask, attn_mask, query, (*q.shape[:-1], k.shape[-2])))
    for extra_key, extra_value in _extra_rows(parameters, add_zero_attn, width):
        k, v = _appended(k, extra_key), _appended(v, extra_value)
        masks = [jnp.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(0, 1)]) for mask in masks]
    how = Attention(
        dtype,
        tuple(Mask(_mask_out, mask) for mask in masks),
        is_causal,
        dropout=checked_dropout("dropout_p", dropout_p, dropout_key, dtype),
        zero_if_blocked=not need_weights,
    )
    shown = None
    if need_weights:
        attended, weights = attend_with_weights(how, q, k, v)
        shown = (jnp.mean(weights, -3) if average_attn_weights else weights).astype(dtype)
    else:
        attended = attend(how, q, k, v)
    result = project(join_heads(attended), out_proj_weight, out_proj_bias)
    return jnp.moveaxis(result, -2, 0).astype(dtype), shown


def _mask_out(scores: Array, mask: Array) -> Array:
    return add_bias(scores, ~mask if mask.dtype == jnp.bool_ else mask)


def _projected(parameters: dict[str, Array], *inputs: Array) -> Iterator[Array]:
    """The queries, keys and values, each with the batch first."""
    width = inputs[0].shape[-1]
    packed, bias = parameters.get("in_proj_weight"), parameters.get("in_proj_bias")
    check_shape((3 * width, width), **given(in_proj_weight=packed))
    check_shape((3 * width,), **given(in_proj_bias=bias))
    weights = [parameters[name] for name in _SEPARATE] if packed is None else jnp.split(packed, 3)
    for index, (name, x) in enumerate(zip(("query", "key", "value"), inputs, strict=True)):
        check_shape((width, "size"), **{_SEPARATE[index]: weights[index]})
        check_shape((*x.shape[:-1], weights[index].shape[1]), **{name: x})
        own_bias = None if bias is None else jnp.split(bias, 3)[index]
        yield project(jnp.moveaxis(x, 0, -2), weights[index], own_bias)


def _static(name: str, parameters: dict[str, Array], projected: Array) -> Array:
    """The static keys or values if there are any, and else the ``projected`` ones."""
    if name not in parameters:
        return projected
    if "bias_k" in parameters:
        raise ValueError(f"bias_k must be None with {name}, got shape {parameters['bias_k'].shape}")
    *leading, _, size = projected.shape
    static = parameters[name]
    check_shape((math.prod(leading), "length", size), **{name: static})
    return static.reshape(*leading, *static.shape[1:])


def _lined_up(
    key_padding_mask: Array | None, attn_mask: Array | None, query: Array, scores: tuple[int, ...]
) -> Iterator[Array]:
    """The masks, lined up with scores of the given shape."""
    *batch, heads, length, keys = scores
    for name, mask in given(key_padding_mask=key_padding_mask, attn_mask=attn_mask).items():
        check_mask_dtype(name, mask, query)
    if key_padding_mask is not None:
        check_shape((*batch, keys), key_padding_mask=key_padding_mask)
        yield key_padding_mask[..., None, None, :]
    if attn_mask is not None:
        each = [math.prod(batch) * heads] * (attn_mask.ndim > 2)
        check_shape((*each, length, keys), attn_mask=attn_mask)
        yield attn_mask.reshape(scores) if each else attn_mask


def _extra_rows(
    parameters: dict[str, Array], add_zero_attn: bool, width: int
) -> Iterator[tuple[Array, Array]]:
    """The keys and values that follow those of the input."""
    biases = {name: parameters[name] for name in ("bias_k", "bias_v") if name in parameters}
    if len(biases) == 1:
        raise ValueError(f"bias_k and bias_v must be given together, got only {min(biases)}")
    for name, bias in biases.items():
        check_shape((*[1] * (bias.ndim - 1), width), **{name: bias})
    if biases:
        yield biases["bias_k"], biases["bias_v"]
    if add_zero_attn:
        yield jnp.zeros(width), jnp.zeros(width)


def _appended(heads: Array, row: Array) -> Array:
    """``heads`` with one more position, which holds each head's part of ``row``."""
    padded = jnp.pad(heads, [(0, 0)] * (heads.ndim - 2) + [(0, 1), (0, 0)])
    is_last = jnp.arange(padded.shape[-2])[:, None] == heads.shape[-2]
    return jnp.where(is_last, row.astype(heads.dtype).reshape(heads.shape[-3], 1, -1), padded)
