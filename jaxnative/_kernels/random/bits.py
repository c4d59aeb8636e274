"""Threefry-2x32 in plain integer ops, which XLA fuses with whatever consumes the bits.

An element's bits depend only on the key, the element's position and the number of the draw. So
they are the same under any sharding, and one element's rejections never disturb another's.
"""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim

from jaxnative._core.dtypes import DType
from jaxnative._xla.invariants import hoist_scalars

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
# 2**64 over the golden ratio, whose multiples stay far from the keys of small or nearby seeds.
_KEY_STRIDE = np.array([0x9E3779B9, 0x7F4A7C15], np.uint32)


@dataclasses.dataclass(frozen=True)
class Stream:
    """Numbered, independent draws of unsigned words, as wide as the float ``dtype``.

    For a Threefry key, ``word(0)`` equals ``jax.random.bits``.
    """

    seed: Array
    shape: tuple[int, ...]
    dtype: DType
    positions: Array | None = None
    """The flat indices of the elements to draw for, if not all of them."""

    @classmethod
    def of(cls, key: Array, shape: tuple[int, ...], dtype: DType) -> "Stream":
        """The stream of one typed or raw key. A key of another implementation seeds Threefry."""
        key = _typed(key)
        if jax.random.key_impl(key) == "threefry2x32":
            # Reading a key's data does not consume it for jax.debug_key_reuse. A draw does.
            jax.random.bits(key, (0,), jnp.uint32)
            return cls(jax.random.key_data(key), shape, dtype)
        return cls(jax.random.bits(key, (2,), jnp.uint32), shape, dtype)

    def word(self, draw: int = 0) -> Array:
        """One word for each element."""
        first, second = self._block(2 * draw)
        return first ^ second if self.dtype.itemsize == 4 else _join(first, second)

    def pair(self, draw: int | Array = 0) -> tuple[Array, Array]:
        """Two words for each element. ``word`` must not be given the same ``draw``."""
        if self.dtype.itemsize == 4:
            return self._block(2 * draw)
        return _join(*self._block(2 * draw)), _join(*self._block(2 * draw + 1))

    def _block(self, number: int | Array) -> tuple[Array, Array]:
        # Varying the key, not the counter, leaves XLA nothing to hoist out of a loop and store.
        step = jnp.asarray(number, jnp.uint32)
        keys = [self.seed[i] + step * stride for i, stride in enumerate(_KEY_STRIDE)]
        if self.positions is None:
            keys = hoist_scalars(self.shape, *keys)
            high, low = _positions(self.shape)
        else:
            high, low = (
                jnp.zeros_like(self.positions, jnp.uint32),
                self.positions.astype(jnp.uint32),
            )
        first, second = _threefry(*keys, high, low)
        return first, second


def _typed(key: Array) -> Array:
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        try:
            key = jax.random.wrap_key_data(key)
        except TypeError:
            raise TypeError(
                f"key must be a PRNG key, got an array of {key.dtype} with shape {key.shape}"
            ) from None
    if key.ndim:
        raise ValueError(f"key must be one key, got keys of shape {key.shape}; use jax.vmap")
    return key


def _positions(shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The upper and lower words of each element's row-major index."""
    count = math.prod(shape)
    if not is_symbolic_dim(count) and count < 2**32:
        return jnp.zeros(shape, jnp.uint32), _flat_index(shape, shape, np.dtype(np.uint32))
    sizes = [jnp.asarray(size) if is_symbolic_dim(size) else size for size in shape]
    with jax.enable_x64(True):
        index = _flat_index(shape, sizes, np.dtype(np.uint64))
        return (index >> np.uint64(32)).astype(jnp.uint32), index.astype(jnp.uint32)


def _flat_index(shape: tuple[int, ...], sizes: Sequence[int | Array], dtype: DType) -> Array:
    index = jnp.zeros(shape, dtype)
    for axis, size in enumerate(sizes):
        index = index * jnp.asarray(size, dtype) + lax.broadcasted_iota(dtype, shape, axis)
    return index


@jax.jit
def _threefry(first_key: Array, second_key: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """The 20 rounds of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011)."""
    keys = (first_key, second_key, first_key ^ second_key ^ _KEY_PARITY)
    x, y = x + keys[0], y + keys[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = ((y << bits) | (y >> (32 - bits))) ^ x
        x, y = x + keys[group % 3], y + (keys[(group + 1) % 3] + group)
    return x, y


def _join(high: Array, low: Array) -> Array:
    return (high.astype(jnp.uint64) << 32) | low.astype(jnp.uint64)
