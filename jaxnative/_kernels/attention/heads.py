"""Moves between a layer's axes and the batch and heads that attention works on."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnative._kernels.attention.options import Attention


def split_heads(x: Array, heads: int) -> Array:
    """``[..., length, heads * size]`` as ``[..., heads, length, size]``."""
    return x.reshape(*x.shape[:-1], heads, x.shape[-1] // heads).swapaxes(-2, -3)


def join_heads(x: Array) -> Array:
    """Undoes ``split_heads``."""
    *leading, heads, length, size = x.shape
    return x.swapaxes(-2, -3).reshape(*leading, length, heads * size)


class Heads(NamedTuple):
    """Views operands of one rank as a fused kernel takes them: ``[batch, heads, length, size]``.

    Attributes:
        batch: The leading sizes that make up the batch, over which alone a key mask may vary.
        queries: The other leading sizes of the queries.
        keys: Those of the keys and values, which have 1 where adjacent queries share them.
    """

    batch: tuple[int, ...]
    queries: tuple[int, ...]
    keys: tuple[int, ...]

    @classmethod
    def of(cls, q: Array, k: Array, v: Array, how: Attention) -> "Heads":
        leading = q.shape[:-2]
        is_grouped = k.shape[-3:-2] == v.shape[-3:-2] == (1,)
        count = len(leading) - (2 if is_grouped and len(leading) > 2 else 1)
        masked = () if how.key_mask is None else how.key_mask.shape[:-2]
        count = max(0, count, *(axis + 1 for axis, size in enumerate(masked) if size != 1))
        heads = leading[count:]
        return cls(leading[:count], heads, (*heads[:-1], 1) if is_grouped and heads else heads)

    def operands(self, q: Array, k: Array, v: Array) -> tuple[Array, Array, Array]:
        pairs = (q, self.queries), (k, self.keys), (v, self.keys)
        q, k, v = (_merged(x, self.batch, heads) for x, heads in pairs)
        return q, k, v

    def bias(self, x: Array) -> Array:
        """``x`` broadcasts against the scores. It keeps a size of 1 for the batch or the heads."""
        count = len(self.batch)
        parts = (x.shape[:count], self.batch), (x.shape[count:-2], self.queries)
        return _merged(x, *(own if math.prod(own) == 1 else whole for own, whole in parts))

    def key_mask(self, x: Array) -> Array:
        """As ``[batch, keys]``."""
        return _merged(x, self.batch, (1,) * len(self.queries))[:, 0, 0]

    def restore(self, attended: Array) -> Array:
        return attended.reshape(*self.batch, *self.queries, *attended.shape[-2:])


def _merged(x: Array, batch: tuple[int, ...], heads: tuple[int, ...]) -> Array:
    x = jnp.broadcast_to(x, (*batch, *heads, *x.shape[-2:]))
    return x.reshape(math.prod(batch), math.prod(heads), *x.shape[-2:])


def sees_keys(how: Attention, key_mask: Array, length: int) -> Array:
    """Which queries a ``[batch, keys]`` mask leaves a key, as ``[batch, 1, length, 1]``."""
    starts, stops = how.key_ranges(length, key_mask.shape[1])
    before = jnp.pad(jnp.cumsum(key_mask, 1, jnp.int32), ((0, 0), (1, 0)))
    return (before[:, stops] > before[:, starts])[:, None, :, None]
