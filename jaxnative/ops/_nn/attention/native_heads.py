"""The projections and masks that ATen's fused attention and encoder layer share."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import DEFAULT_FLOAT, Kind, check_kind, check_same_dtype
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import require_or_mark
from jaxnative._kernels.attention.heads import join_heads, split_heads
from jaxnative._kernels.attention.options import Attention, Mask, block, default_scale
from jaxnative._kernels.nn.layers import project
from jaxnative.ops._nn.attention.nested_attention import blocked_keys
from jaxnative.tensors._nested import NestedTensor

_HIGHEST_BLOCKING_BIAS = -1e4


class Projections(NamedTuple):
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
        return [split_heads(project(x, weight, bias), heads) for x, weight, bias in parts]

    def out_of_heads(self, attended: Array) -> Array:
        return project(join_heads(attended), self.proj_weight, self.proj_bias)


def masked_attention(
    mask: Array | None, mask_type: int | None, x: Tensor | NestedTensor, heads: int, width: int
) -> Attention:
    """Attention over ``x``, which gives NaN if ``mask`` was meant to be added to the scores."""
    mask = _score_mask(mask, mask_type, x, heads)
    if mask is None:
        return Attention(x.dtype)
    how = Attention(x.dtype, (Mask(block, mask),))
    if mask.dtype == jnp.bool_:
        return how
    scale = default_scale(width // heads, x.dtype)
    return dataclasses.replace(how, scale=jnp.where(_require_no_bias(mask), scale, jnp.nan))


def _require_no_bias(mask: Array) -> Array:
    """Whether the values that are not zero are all alike, or all low enough to block if added."""
    check_kind(Kind.REAL, mask=mask)
    values = lax.stop_gradient(mask).astype(DEFAULT_FLOAT)
    # XLA would store the operands of two separate reductions.
    lowest, highest = lax.reduce(
        (jnp.where(values == 0, jnp.inf, values), jnp.where(values == 0, -jnp.inf, values)),
        (np.float32(np.inf), np.float32(-np.inf)),
        lambda a, b: (lax.min(a[0], b[0]), lax.max(a[1], b[1])),
        range(mask.ndim),
    )
    blocks: Array = (lowest >= highest) | (highest <= _HIGHEST_BLOCKING_BIAS)
    message = (
        "mask only blocks keys, but holds both {lowest} and {highest}; "
        "to add a bias to the scores, use scaled_dot_product_attention"
    )
    require_or_mark(blocks, message, lowest=lowest, highest=highest)
    return blocks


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
