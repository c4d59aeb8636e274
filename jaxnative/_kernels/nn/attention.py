"""Softmax attention on arrays of shape ``[..., length, size]``, whose leading sizes broadcast.

The queries have all of the leading sizes.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import DType, compute_dtype, widen
from jaxnative._core.settings import own_settings
from jaxnative._kernels.nn import cudnn_attention
from jaxnative._kernels.nn.dropping import Dropout
from jaxnative._kernels.nn.layers import product_in
from jaxnative._xla.cutting import may_cut
from jaxnative._xla.storage import stored

QUERIES_PER_BLOCK = 256
LONGEST_UNBLOCKED = 512
"""Up to this many queries, keeping the scores is cheaper than working them out again."""


class Mask(NamedTuple):
    """``apply(scores, values)`` masks the scores, against which ``values`` broadcast.

    It sees one block of queries at a time, so that ``values`` are never converted whole.
    """

    apply: Callable[[Array, Array], Array]
    values: Array

    def rows(self, indices: Array) -> "Mask":
        if self.values.ndim < 2 or self.values.shape[-2] == 1:
            return self
        return self._replace(values=jnp.take(self.values, indices, axis=-2, mode="clip"))


def block(scores: Array, blocked: Array) -> Array:
    """Replaces the scores where ``blocked`` is not zero."""
    return jnp.where(blocked.astype(bool), -jnp.inf, scores)


def add_bias(scores: Array, bias: Array) -> Array:
    """Adds floats. A bool stands for 0 if it is True, and else for ``-inf``."""
    bias = jnp.where(bias, 0, -jnp.inf) if bias.dtype == jnp.bool_ else bias
    return scores + bias.astype(scores.dtype)


def _block_later_keys(scores: Array, positions: Array) -> Array:
    return block(scores, jnp.arange(scores.shape[-1]) > positions)


class Attention(NamedTuple):
    """All that decides the result, but for the queries, keys and values.

    Attributes:
        dtype: The layer's. The operands may be wider, and the results are in its compute dtype.
        scale: The factor of the scores, if not 1 over the root of the queries' size.
        zero_if_blocked: Whether a query with every key blocked gives 0, and not NaN.
    """

    dtype: DType
    masks: tuple[Mask, ...] = ()
    causal: bool = False
    scale: Array | None = None
    dropout: Dropout | None = None
    zero_if_blocked: bool = False


def split_heads(x: Array, heads: int) -> Array:
    """``[..., length, heads * size]`` as ``[..., heads, length, size]``."""
    return x.reshape(*x.shape[:-1], heads, x.shape[-1] // heads).swapaxes(-2, -3)


def join_heads(x: Array) -> Array:
    """Undoes ``split_heads``."""
    *leading, heads, length, size = x.shape
    return x.swapaxes(-2, -3).reshape(*leading, length, heads * size)


def default_scale(size: int, dtype: DType) -> Array:
    """1 over the root of the size of a head, in the compute dtype of ``dtype``."""
    if jax.export.is_symbolic_dim(size):
        return 1 / jnp.sqrt(jnp.asarray(size, compute_dtype(dtype)))
    return jnp.asarray(1 / math.sqrt(max(size, 1)), compute_dtype(dtype))


def attend_with_weights(how: Attention, q: Array, k: Array, v: Array) -> tuple[Array, Array]:
    """The attended values and the weights."""
    return _attend_at_once(_causal_as_mask(how, q), q, _beside(q, k), _beside(q, v))


def attend(how: Attention, q: Array, k: Array, v: Array) -> Array:
    """The attended values, in memory linear in the length unless that is symbolic or sharded."""
    plain = functools.partial(_attend_in_blocks, how)
    is_simple = not how.masks and how.scale is None and how.dropout is None
    if is_simple and cudnn_attention.suits(q, k, v, how.dtype, how.causal):
        return cudnn_attention.attend(plain, q, k, v, how.dtype, how.causal)
    return plain(q, k, v)


def _causal_as_mask(how: Attention, q: Array) -> Attention:
    if not how.causal:
        return how
    mask = Mask(_block_later_keys, jnp.arange(q.shape[-2])[:, None])
    return how._replace(masks=(*how.masks, mask), causal=False)


def _beside(q: Array, x: Array) -> Array:
    """On a mesh with explicit axes, gives each shard of the queries all of its keys or values."""
    sharding = jax.typeof(q).sharding
    if not sharding.mesh.explicit_axes:
        return x
    leading = zip(tuple(sharding.spec)[q.ndim - x.ndim :], x.shape[:-2], strict=False)
    spec = jax.P(*(None if size == 1 else axis for axis, size in leading))
    placed: Array = jax.sharding.reshard(x, sharding.update(spec=spec))
    return placed


def _headroom(keys: int, dtype: DType) -> float:
    """A power of two so small that no sum of that many values times it overflows."""
    if dtype == jnp.float16:  # Its sums fit float32, and small weights would not fit it.
        return 1.0
    return 2.0 ** -(24 if jax.export.is_symbolic_dim(keys) else keys.bit_length())


def _scores(how: Attention, q: Array, k: Array) -> Array:
    scale = default_scale(q.shape[-1], how.dtype) if how.scale is None else how.scale
    # The queries are fewer to scale, but in half precision that would round them.
    if q.dtype == compute_dtype(q.dtype):
        scores = product_in(how.dtype, jnp.matmul, q * scale, k.mT)
    else:
        scores = product_in(how.dtype, jnp.matmul, q, k.mT) * scale
    for apply, values in how.masks:
        scores = apply(scores, values)
    return scores


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _shares(scores: Array, headroom: float) -> Array:
    return jnp.exp(scores) * headroom


@_shares.defjvp
@own_settings()
def _shares_jvp(headroom: float, primals: Sequence[Array], tangents: Sequence[Array]) -> Any:
    """Only the shares are kept for the gradient, and not the powers too."""
    shares = stored(_shares(primals[0], headroom))
    return shares, tangents[0] * shares


def _attend_at_once(how: Attention, q: Array, k: Array, v: Array) -> tuple[Array, Array]:
    scores = _scores(how, q, k)
    # If the maximum loses a NaN, as XLA's may, the sum still has it.
    lowest = jnp.finfo(scores.dtype).min
    peak = jnp.max(lax.stop_gradient(scores), -1, keepdims=True, initial=lowest)
    headroom = _headroom(k.shape[-2], how.dtype)
    shares = _shares(scores - peak, headroom)
    total = jnp.sum(shares, -1, keepdims=True)
    if how.zero_if_blocked or k.shape[-2] == 0:
        total = jnp.where(total == 0, 1, total)
    if how.dropout is not None:
        shares, total = how.dropout.drop(shares), total * how.dropout.divisor
    # Dividing after the product saves a pass over the scores, forward and backward.
    return product_in(how.dtype, jnp.matmul, shares, v) / total, shares / total


def _attend_in_blocks(how: Attention, q: Array, k: Array, v: Array) -> Array:
    length = q.shape[-2]
    if not may_cut(q, -2) or length <= LONGEST_UNBLOCKED:
        return attend_with_weights(how, q, k, v)[0]
    count = -(-length // QUERIES_PER_BLOCK)
    rows = -(-length // count)
    how = _causal_as_mask(how, q)
    # A gradient that each block adds to must not be rounded each time.
    k, v = widen(_beside(q, k)), widen(_beside(q, v))

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def attend_block(block: tuple[Array, Array]) -> Array:
        index, queries = block
        masks = tuple(mask.rows(index * rows + jnp.arange(rows)) for mask in how.masks)
        dropout = None if how.dropout is None else how.dropout.part(index)
        return _attend_at_once(how._replace(masks=masks, dropout=dropout), queries, k, v)[0]

    # The last query and its mask fill the last block, so the filler adds no NaN to a gradient.
    filler = jnp.broadcast_to(q[..., -1:, :], (*q.shape[:-2], count * rows - length, q.shape[-1]))
    filled = jnp.concatenate([q, filler], axis=-2)
    blocks = jnp.moveaxis(filled.reshape(*q.shape[:-2], count, rows, q.shape[-1]), -3, 0)
    attended = jnp.moveaxis(lax.map(attend_block, (jnp.arange(count), blocks)), 0, -3)
    joined = attended.reshape(*attended.shape[:-3], count * rows, v.shape[-1])
    return joined[..., :length, :]
