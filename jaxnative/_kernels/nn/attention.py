"""Softmax attention on arrays of shape ``[batch, heads, length, size]``.

A mask is 4-D and broadcasts against the scores. Where it is not zero, the key is blocked.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.dtypes import matmul_precision

QUERIES_PER_BLOCK = 256
LONGEST_UNBLOCKED = 512
"""Up to this many queries, keeping the scores is cheaper than working them out again."""


class Dropout(NamedTuple):
    key: Array
    probability: Array


def scale_queries(q: Array) -> Array:
    return q * (1 / math.sqrt(max(q.shape[-1], 1)))


def attend_with_weights(
    q: Array, k: Array, v: Array, mask: Array | None, dropout: Dropout | None = None
) -> tuple[Array, Array]:
    """The attended values and the weights. A query with every key blocked gives NaN."""
    scores = jnp.einsum("bhqd,bhkd->bhqk", scale_queries(q), k, precision=matmul_precision())
    if mask is not None:
        scores = jnp.where(mask.astype(bool), -jnp.inf, scores)
    # If the maximum loses a NaN, as XLA's may, the sum still has it.
    peak = jnp.max(lax.stop_gradient(scores), -1, keepdims=True, initial=-jnp.inf)
    shares = jnp.exp(scores - peak)
    total = jnp.sum(shares, -1, keepdims=True) if k.shape[2] else 1
    if dropout is not None:
        key, probability = dropout
        kept = jax.random.uniform(key, shares.shape, jnp.float32) >= probability
        shares = jnp.where(kept, shares, 0)
        total = total * jnp.where(probability == 1, 1, 1 - probability)
    # Dividing after the product saves a pass over the scores, forward and backward.
    return jnp.matmul(shares, v, precision=matmul_precision()) / total, shares / total


def attend(
    q: Array, k: Array, v: Array, mask: Array | None, dropout: Dropout | None, dtype: DTypeLike
) -> Array:
    """The attended values, in memory linear in the length. The caller rounds them to ``dtype``."""
    if mask is None and dropout is None and _suits_cudnn(q, k, v, dtype):
        fused: Array = _attend_fused(q, k, v, dtype)
        return fused
    return _attend_in_blocks(q, k, v, mask, dropout)


def _attend_in_blocks(
    q: Array, k: Array, v: Array, mask: Array | None = None, dropout: Dropout | None = None
) -> Array:
    batch, heads, length, size = q.shape
    if length <= LONGEST_UNBLOCKED:
        return attend_with_weights(q, k, v, mask, dropout)[0]
    count = -(-length // QUERIES_PER_BLOCK)
    rows = -(-length // count)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def attend_block(block: tuple[Array, Array]) -> Array:
        index, queries = block
        own_mask, own_dropout = mask, dropout
        if mask is not None and mask.shape[2] > 1:
            own_mask = jnp.take(mask, index * rows + jnp.arange(rows), axis=2, mode="clip")
        if dropout is not None:
            own_dropout = dropout._replace(key=jax.random.fold_in(dropout.key, index))
        return attend_with_weights(queries, k, v, own_mask, own_dropout)[0]

    # The last query and its mask fill the last block, so the filler adds no NaN to a gradient.
    filled = jnp.concatenate([q, jnp.repeat(q[:, :, -1:], count * rows - length, axis=2)], axis=2)
    blocks = jnp.moveaxis(filled.reshape(batch, heads, count, rows, size), 2, 0)
    attended = jnp.moveaxis(lax.map(attend_block, (jnp.arange(count), blocks)), 0, 2)
    return attended.reshape(batch, heads, count * rows, v.shape[3])[:, :, :length]


def _has_cudnn_attention() -> bool:
    """Whether the default device is an NVIDIA GPU of the Ampere generation or later."""
    device = jax.local_devices()[0]
    return "cuda" in device.client.platform_version and float(device.compute_capability) >= 8


def _suits_cudnn(q: Array, k: Array, v: Array, dtype: DTypeLike) -> bool:
    size = q.shape[3]
    fits = size == v.shape[3] and size <= 128 and size % 8 == 0 and q.size > 0 and k.size > 0
    return fits and dtype in (jnp.float16, jnp.bfloat16) and _has_cudnn_attention()


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _attend_fused(q: Array, k: Array, v: Array, dtype: DTypeLike) -> Array:
    def cudnn(*operands: Array) -> Array:
        query, key, value = (x.astype(dtype).swapaxes(1, 2) for x in operands)
        attended = jax.nn.dot_product_attention(query, key, value, implementation="cudnn")
        return attended.swapaxes(1, 2).astype(operands[0].dtype)

    # cuDNN's own batching rule needs all three operands to be mapped.
    mappable = jax.custom_batching.sequential_vmap(cudnn)
    attended: Array = lax.platform_dependent(q, k, v, cuda=mappable, default=_attend_in_blocks)
    return attended


@_attend_fused.defjvp
def _attend_fused_jvp(dtype: DTypeLike, operands: Any, tangents: Any) -> Any:
    # cuDNN has neither forward mode nor second derivatives.
    return jax.jvp(_attend_in_blocks, operands, tangents)
