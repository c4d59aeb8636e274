"""Scaled dot-product attention."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_broadcasts_to, check_min_ndim, check_shape
from jaxnative._core.dtypes import (
    DEFAULT_FLOAT,
    Kind,
    check_kind,
    check_same_dtype,
    compute_dtype,
    widen,
)
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._kernels.nn.attention import Attention, Mask, add_bias, attend
from jaxnative.ops._nn.layer_checks import check_divides
from jaxnative.ops._nn.optional_dropout import checked_dropout, needed_key, takes_two_keys


@op(jit=False)
@takes_two_keys
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: Scalar = 0.0,
    is_causal: bool = False,
    *,
    scale: Scalar | None = None,
    enable_gqa: bool = False,
    dropout_key: Array | None = None,
) -> Array:
    """``softmax(query @ key.mT * scale + attn_mask) @ value``, in memory linear in the length.

    The shapes are ``[..., L, E]``, ``[..., S, E]`` and ``[..., S, Ev]``, and their leading sizes
    broadcast. So the heads come before the length, unlike in ``jax.nn.dot_product_attention``.
    Memory is quadratic if L is symbolic, or sharded over an explicit axis.

    Args:
        attn_mask: Broadcasts to ``[..., L, S]``. Bools are True where a key takes part, and floats
            are added to the scores. A query with no key left gives 0.
        dropout_p: The probability of dropping each weight.
        is_causal: Whether query ``i`` sees only the keys up to ``i``, whatever L and S are.
        scale: By default ``1 / sqrt(E)``.
        enable_gqa: Whether a head of keys and values may serve several adjacent heads of queries.
        dropout_key: The PRNG key that dropout needs. Where the attention's keys are given by
            position, ``key=`` means this.

    >>> q, v = jnp.zeros((2, 4)), jnp.array([[1.0], [3.0]])
    >>> F.scaled_dot_product_attention(q, q, v, is_causal=True).ravel()
    Array([1., 2.], dtype=float32)
    >>> F.scaled_dot_product_attention(q, q, v, dropout_p=1.0, key=jax.random.key(0)).ravel()
    Array([0., 0.], dtype=float32)
    """
    dropout_key = needed_key("dropout_p", dropout_p, dropout_key)
    return _attend(
        query, key, value, attn_mask, dropout_p, dropout_key, scale, is_causal, enable_gqa
    )


@compiled
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: Scalar,
    dropout_key: Array | None,
    scale: Scalar | None,
    is_causal: bool,
    enable_gqa: bool,
) -> Array:
    dtype = query.dtype
    check_kind(Kind.FLOAT, query=query)
    check_same_dtype(query=query, key=key, value=value)
    leading = _leading_shape(query, key, value, enable_gqa)
    if attn_mask is not None:
        check_mask_dtype("attn_mask", attn_mask, query)
        check_broadcasts_to((*leading, query.shape[-2], key.shape[-2]), attn_mask=attn_mask)
    if query.shape[:-2] != leading:  # Each of the results' rows draws its own dropout.
        query = jnp.broadcast_to(widen(query), (*leading, *query.shape[-2:]))
    if enable_gqa and not query.shape[-3] == key.shape[-3] == value.shape[-3]:
        query, key, value, attn_mask = _in_groups(query, key, value, attn_mask)
    how = Attention(
        dtype,
        masks=() if attn_mask is None else (Mask(add_bias, attn_mask),),
        causal=is_causal,
        scale=None if scale is None else scalar_as("scale", scale, compute_dtype(dtype)),
        dropout=checked_dropout("dropout_p", dropout_p, dropout_key, dtype),
        zero_if_blocked=True,
    )
    attended = attend(how, query, key, value)
    return attended.reshape(*leading, *attended.shape[-2:]).astype(dtype)


def check_mask_dtype(name: str, mask: Array, query: Array) -> None:
    """Refuses a mask that is neither of bools nor of floats that the scores can hold."""
    if mask.dtype not in (jnp.bool_, DEFAULT_FLOAT, query.dtype):
        raise TypeError(
            f"{name} must be bool, float32 or, as query is, {query.dtype}; got {mask.dtype}"
        )


def _leading_shape(query: Array, key: Array, value: Array, enable_gqa: bool) -> tuple[int, ...]:
    """Checks the operands' shapes, and returns that of the result without its last two sizes."""
    operands = {"query": query, "key": key, "value": value}
    shapes = []
    for name, x in operands.items():
        check_min_ndim(3 if enable_gqa else 2, x, name)
        if enable_gqa:
            check_divides(f"the heads of {name}", x.shape[-3], "those of query", query.shape[-3])
        shapes.append((*x.shape[:-3], query.shape[-3]) if enable_gqa else x.shape[:-2])
    check_shape((*key.shape[:-1], query.shape[-1]), key=key)
    check_shape((*value.shape[:-2], key.shape[-2], "size"), value=value)
    try:
        return tuple(jnp.broadcast_shapes(*shapes))
    except ValueError:
        described = ", ".join(f"{name} {x.shape}" for name, x in operands.items())
        raise ValueError(f"the leading sizes do not broadcast: {described}") from None


def _in_groups(
    query: Array, key: Array, value: Array, mask: Array | None
) -> tuple[Array, Array, Array, Array | None]:
    """Gives the heads that share their keys and values an axis, so that those are not copied."""
    groups = key.shape[-3]
    if value.shape[-3] != groups:
        groups = math.lcm(groups, value.shape[-3])
        # Widened, so that the copies' gradients are added before they are rounded.
        key, value = (jnp.repeat(widen(x), groups // x.shape[-3], -3) for x in (key, value))

    def split(x: Array) -> Array:
        if x.ndim < 3:
            return x
        heads = (1, 1) if x.shape[-3] == 1 else (groups, x.shape[-3] // groups)
        return x.reshape(*x.shape[:-3], *heads, *x.shape[-2:])

    return split(query), split(key), split(value), None if mask is None else split(mask)


@op(jit=False)
def triton_scaled_dot_attention(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: Scalar = 0.0, *, key: Array | None = None
) -> Array:
    """``scaled_dot_product_attention`` on arrays of shape ``[B, H, L, d]``. It is not causal.

    Each weight is dropped with probability ``dropout_p``, which needs the PRNG ``key``.

    >>> q, v = jnp.zeros((1, 1, 2, 4)), jnp.array([[[[1.0], [3.0]]]])
    >>> ops.triton_scaled_dot_attention(q, q, v).ravel()
    Array([2., 2.], dtype=float32)
    """
    check_shape(("batch", "heads", "length", "size"), q=q)
    check_shape((*q.shape[:2], "length", "size"), k=k, v=v)
    return scaled_dot_product_attention(q, k, v, dropout_p=dropout_p, dropout_key=key)
