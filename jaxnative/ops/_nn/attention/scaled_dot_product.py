"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

import jax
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
from jaxnative._core.types import Scalar, Static, Tensor
from jaxnative._kernels.attention.options import Attention, Mask, add_bias
from jaxnative._kernels.attention.variants import attend
from jaxnative._xla.cutting import known_at_least
from jaxnative._xla.dispatch import targets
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
    window: int | None = None,
    key_mask: Tensor | None = None,
    dropout_key: Array | None = None,
) -> Array:
    """``softmax(query @ key.mT * scale + attn_mask) @ value``, in memory linear in the length.

    The shapes are ``[..., L, E]``, ``[..., S, E]`` and ``[..., S, Ev]``, and their leading sizes
    broadcast. So the heads come before the length, unlike in ``jax.nn.dot_product_attention``.
    Memory is quadratic if L is symbolic, or sharded over an explicit axis.

    A query sees a key only if all of ``attn_mask``, ``is_causal``, ``window`` and ``key_mask`` let
    it. The last three need no array of ``L * S`` elements, and let a kernel skip what they hide.

    Args:
        attn_mask: Broadcasts to ``[..., L, S]``. Bools are True where a key takes part, and floats
            are added to the scores. A query with no key left gives 0.
        dropout_p: The probability of dropping each weight.
        is_causal: Whether query ``i`` sees only the keys up to ``i``, whatever L and S are.
        scale: By default ``1 / sqrt(E)``.
        enable_gqa: Whether a head of keys and values may serve several adjacent heads of queries.
        window: Query ``i`` sees only the keys ``j`` with ``abs(i - j) < window``. With
            ``is_causal`` those are its own and the ``window - 1`` before. Not in PyTorch.
        key_mask: Bools of shape ``[N, S]``, where N is the first leading size or 1, or of ``[S]``.
            They are False for padding, wherever it lies. Not in PyTorch.
        dropout_key: The PRNG key that dropout needs. Where the attention's keys are given by
            position, ``key=`` means this.

    >>> q, v = jnp.zeros((2, 4)), jnp.array([[1.0], [3.0]])
    >>> F.scaled_dot_product_attention(q, q, v, is_causal=True).ravel()
    Array([1., 2.], dtype=float32)
    >>> F.scaled_dot_product_attention(q, q, v, is_causal=True, key_mask=jnp.array([False, True]))
    Array([[0.],
           [3.]], dtype=float32)
    >>> F.scaled_dot_product_attention(q, q, v, dropout_p=1.0, key=jax.random.key(0)).ravel()
    Array([0., 0.], dtype=float32)
    """
    dropout_key = needed_key("dropout_p", dropout_p, dropout_key)
    masks, scales = (attn_mask, is_causal, window, key_mask), (scale, _constant_scale(scale, query))
    return _attend(query, key, value, *masks, *scales, dropout_p, dropout_key, enable_gqa)


def _constant_scale(scale: Scalar | None, query: Tensor) -> float | None:
    """cuDNN compiles the scale into its kernel. Where it cannot run, no scale compiles anew."""
    is_half = getattr(query, "dtype", None) in (jnp.float16, jnp.bfloat16)
    if is_half and isinstance(scale, int | float) and 0 < scale < 2.0**127 and targets("cuda"):
        return float(scale)
    return None


@compiled
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    is_causal: bool,
    window: int | None,
    key_mask: Tensor | None,
    scale: Scalar | None,
    constant_scale: Static[float | None],
    dropout_p: Scalar,
    dropout_key: Array | None,
    enable_gqa: bool,
) -> Array:
    dtype = query.dtype
    check_kind(Kind.FLOAT, query=query)
    check_same_dtype(query=query, key=key, value=value)
    leading = _leading_shape(query, key, value, enable_gqa)
    if attn_mask is not None:
        check_mask_dtype("attn_mask", attn_mask, query)
        check_broadcasts_to((*leading, query.shape[-2], key.shape[-2]), attn_mask=attn_mask)
    if key_mask is not None:
        key_mask = _against_scores(key_mask, leading, key.shape[-2])
    if query.shape[:-2] != leading:  # Each of the results' rows draws its own dropout.
        query = jnp.broadcast_to(widen(query), (*leading, *query.shape[-2:]))
    if enable_gqa and not query.shape[-3] == key.shape[-3] == value.shape[-3]:
        query, key, value, attn_mask, key_mask = _in_groups(query, key, value, attn_mask, key_mask)
    how = Attention(
        dtype,
        masks=() if attn_mask is None else (Mask(add_bias, attn_mask),),
        causal=is_causal,
        window=_effective_window(window, query.shape[-2], key.shape[-2]),
        key_mask=key_mask,
        scale=None if scale is None else scalar_as("scale", scale, compute_dtype(dtype)),
        constant_scale=constant_scale,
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


def _against_scores(key_mask: Array, leading: tuple[int, ...], keys: int) -> Array:
    """Checks ``key_mask``, and gives it the rank of the scores."""
    if key_mask.dtype != jnp.bool_:
        raise TypeError(f"key_mask must be bool, got {key_mask.dtype}")
    shapes = [*((size, keys) for size in leading[:1]), (1, keys), (keys,)]
    if key_mask.shape not in shapes:
        listed = " or ".join(map(str, dict.fromkeys(shapes)))
        raise ValueError(f"key_mask must have shape {listed}, got {key_mask.shape}")
    return jnp.expand_dims(key_mask, range(key_mask.ndim - 1, len(leading) + 1))


def _effective_window(window: int | None, length: int, keys: int) -> int | None:
    """None if the window hides no key, so that no kernel pays for it."""
    if window is None:
        return None
    if not known_at_least(window, 1):
        raise ValueError(f"window must be a fixed int of at least 1, got {window}")
    covers = all(known_at_least(window - size, 0) for size in (length, keys))
    return None if covers else min(window, 2**31 - 1)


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


def _in_groups(query: Array, key: Array, value: Array, *masks: Array | None) -> Any:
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

    return jax.tree.map(split, (query, key, value, *masks))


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
