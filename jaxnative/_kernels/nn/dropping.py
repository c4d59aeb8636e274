"""The random masks of dropout, and dropout inside a layer."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import DEFAULT_FLOAT
from jaxnative._kernels.random import variates
from jaxnative._kernels.random.bits import Stream
from jaxnative._xla.cutting import known_at_least
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.storage import materialize

_MASKS_PER_DRAW = 4


def _by_whole_words(key: Array, shape: tuple[int, ...], keeps: Callable[[Array], Array]) -> Array:
    return keeps(Stream.of(key, shape, DEFAULT_FLOAT).word())


def _by_shared_words(key: Array, shape: tuple[int, ...], keeps: Callable[[Array], Array]) -> Array:
    """Four elements share one draw of 64 bits, of which each has 16 to itself.

    An element's word ends in a neighbour's bits. These decide only one case in 65,536, and they
    make its chance as exact as a word of its own would.
    """
    *rows, length = shape
    pair = Stream.of(key, (*rows, -(-length // _MASKS_PER_DRAW)), DEFAULT_FLOAT).pair()
    words = [*pair, *(word << 16 | word >> 16 for word in pair)]
    # Otherwise XLA would repeat the draw for each of its elements.
    masks = lax.optimization_barrier(list(map(keeps, words)))
    return lax.collapse(jnp.stack(masks, -1), len(rows))[..., :length]


random_mask = Kernel(
    "dropout_mask",
    _by_whole_words,
    accelerator=Variant(
        _by_shared_words,
        {"rows of 16 elements": lambda key, shape, keeps: shape and known_at_least(shape[-1], 16)},
    ),
)
"""Takes a key, ``shape=``, and ``keeps=``, which maps uniform 32-bit words to bools.

The variants have the same distribution, and not the same draws.
"""


class Dropout(NamedTuple):
    key: Array
    probability: Array

    def part(self, index: int | Array) -> "Dropout":
        """An independent dropout for each ``index``."""
        return self._replace(key=jax.random.fold_in(self.key, index))

    def drop(self, x: Array) -> Array:
        """Zeroes elements of ``x``. It remains to divide by ``divisor``."""
        kept = random_mask(
            self.key, shape=x.shape, keeps=lambda words: variates.unit(words) >= self.probability
        )
        return jnp.where(materialize(kept), x, 0)

    @property
    def divisor(self) -> Array:
        return jnp.where(self.probability == 1, 1, 1 - self.probability)
