"""A model's two converted calls, over a cache of fixed size."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxnative._core.marks import mark_unless
from jaxnative._core.value_checks import require
from jaxnative._kernels.attention.decoding import reads_cache
from jaxnative.export._model import Model


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Cache:
    """What a model has read so far. It is a pytree, and each array but ``length`` leads with rows.

    Attributes:
        layers: For each, its ``"keys"`` and ``"values"``: ``[rows, heads, capacity, size]``.
        mask: ``[rows, capacity]``, true where a token is no padding.
        length: How many places are filled.
        positions: The position of each row's next token.
        encoded: What the decoder needs of the encoder, if there is one.
    """

    layers: list[dict[str, Array] | None]
    mask: Array
    length: Array
    positions: Array
    encoded: dict[str, Any]

    def widened(self, capacity: int) -> "Cache":
        layers = jax.tree.map(lambda x: resized(x, capacity, 2), self.layers)
        return dataclasses.replace(self, layers=layers, mask=resized(self.mask, capacity))

    def repeated(self, count: int) -> "Cache":
        """With ``count`` copies of each row in a run."""
        repeated: Cache = jax.tree.map(lambda x: jnp.repeat(x, count, 0) if x.ndim else x, self)
        return repeated


def resized(x: Any, length: int, axis: int = 1) -> Any:
    """Cut, or padded with zeros, at the end of ``axis``. A NumPy array stays one."""
    x = x[(*[slice(None)] * axis, slice(length))]
    edges = [(0, (length - size) * (each == axis)) for each, size in enumerate(x.shape)]
    return x.__array_namespace__().pad(x, edges)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Decoder:
    """``calls.prefill`` and ``calls.step``, and the weights that they share.

    Attributes:
        models: The two, each with no weights but the constants of its own graph.
    """

    weights: dict[str, Array]
    models: tuple[Model, Model]

    def prefill(
        self, ids: Array, mask: Array, length: Array, context: Mapping[str, Array]
    ) -> tuple[Array, Cache]:
        """For prompts in the first ``length`` columns. The cache is as wide as ``ids``."""
        has_token = mask.any(1)
        message = "the prompt in row {row} is empty, since its attention_mask is all 0"
        require(has_token, message, row=jnp.arange(len(ids)))
        positions = jnp.where(mask, jnp.cumsum(mask, 1, jnp.int32) - 1, 0)
        last = jnp.asarray(length - 1, jnp.int32)
        logits, layers, encoded = self._call(0, ids, mask, positions, last[None], dict(context))
        cache = Cache(layers, mask, last + 1, positions[:, last] + 1, encoded)
        return mark_unless(has_token[:, None], logits), cache

    def step(self, tokens: Array, cache: Cache) -> tuple[Array, Cache]:
        mask = cache.mask | (jnp.arange(cache.mask.shape[1]) == cache.length)
        state = cache.positions, cache.length, cache.layers, cache.encoded
        with reads_cache(True):
            logits, layers = self._call(1, tokens, mask, *state)
        return logits, Cache(layers, mask, cache.length + 1, cache.positions + 1, cache.encoded)

    def _call(self, index: int, *args: Any) -> Any:
        model = self.models[index]
        weights = {name: x for name, x in self.weights.items() if name in model._program.weights}
        return model.apply(weights, {}, *args)[0]
