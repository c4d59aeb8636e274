"""Dropout inside a layer."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import DEFAULT_FLOAT
from jaxnative._kernels.random import variates
from jaxnative._kernels.random.bits import Stream
from jaxnative._xla.storage import stored


class Dropout(NamedTuple):
    key: Array
    probability: Array

    def part(self, index: int | Array) -> "Dropout":
        """An independent dropout for each ``index``."""
        return self._replace(key=jax.random.fold_in(self.key, index))

    def drop(self, x: Array) -> Array:
        """Zeroes elements of ``x``. It remains to divide by ``divisor``."""
        draws = variates.unit(Stream.of(self.key, x.shape, DEFAULT_FLOAT).word())
        return jnp.where(stored(draws >= self.probability), x, 0)

    @property
    def divisor(self) -> Array:
        return jnp.where(self.probability == 1, 1, 1 - self.probability)
