"""All that decides attention's result but for the queries, keys and values: masks and factors."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.dtypes import DType, compute_dtype
from jaxnative._kernels.nn.dropping import Dropout

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Mask:
    """``apply(scores, values)`` masks the scores, against which ``values`` broadcast.

    It sees one block of queries at a time, so that ``values`` are never converted whole.
    """

    apply: Callable[[Array, Array], Array] = dataclasses.field(metadata=_STATIC)
    values: Array


def block(scores: Array, blocked: Array) -> Array:
    """Replaces the scores where ``blocked`` is not zero."""
    return jnp.where(blocked.astype(bool), -jnp.inf, scores)


def add_bias(scores: Array, bias: Array) -> Array:
    """Adds floats. A bool stands for 0 if it is True, and else for ``-inf``."""
    bias = jnp.where(bias, 0, -jnp.inf) if bias.dtype == jnp.bool_ else bias
    return scores + bias.astype(scores.dtype)


def _block_later_keys(scores: Array, positions: Array) -> Array:
    return block(scores, jnp.arange(scores.shape[-1]) > positions)


def _block_distant_keys(window: int, scores: Array, positions: Array) -> Array:
    return block(scores, jnp.abs(jnp.arange(scores.shape[-1]) - positions) >= window)


def default_scale(size: int, dtype: DType) -> Array:
    """1 over the root of the size of a head, in the compute dtype of ``dtype``."""
    if jax.export.is_symbolic_dim(size):
        return 1 / jnp.sqrt(jnp.asarray(size, compute_dtype(dtype)))
    return jnp.asarray(1 / math.sqrt(max(size, 1)), compute_dtype(dtype))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Attention:
    """How to attend. A query sees a key only if every kind of mask lets it.

    Attributes:
        dtype: The layer's. The operands may be wider, and the results are in its compute dtype.
        causal: Whether query ``i`` sees only the keys ``j <= i``.
        window: Query ``i`` sees only the keys with ``abs(i - j) < window``.
        key_mask: Bools of shape ``[..., 1, keys]``, which are True for the keys that are seen.
        scale: The factor of the scores, if not 1 over the root of the queries' size.
        constant_scale: The same factor, if it is known while tracing, as cuDNN needs it to be.
        zero_if_blocked: Whether a query with every key blocked gives 0, and not NaN.
    """

    dtype: DType = dataclasses.field(metadata=_STATIC)
    masks: tuple[Mask, ...] = ()
    causal: bool = dataclasses.field(default=False, metadata=_STATIC)
    window: int | None = dataclasses.field(default=None, metadata=_STATIC)
    key_mask: Array | None = None
    scale: Array | None = None
    constant_scale: float | None = dataclasses.field(default=None, metadata=_STATIC)
    dropout: Dropout | None = None
    zero_if_blocked: bool = dataclasses.field(default=False, metadata=_STATIC)

    def scale_for(self, q: Array) -> Array:
        return default_scale(q.shape[-1], self.dtype) if self.scale is None else self.scale

    def masked(self, scores: Array, positions: Array | None = None) -> Array:
        """Applies every mask. ``positions`` are the queries', counted from the first key."""
        masks = list(self.masks)
        if self.key_mask is not None:
            masks.append(Mask(add_bias, self.key_mask))
        if self.causal or self.window is not None:
            column = (jnp.arange(scores.shape[-2]) if positions is None else positions)[:, None]
            if self.causal:
                masks.append(Mask(_block_later_keys, column))
            if self.window is not None:
                masks.append(Mask(functools.partial(_block_distant_keys, self.window), column))
        return functools.reduce(lambda scores, mask: mask.apply(scores, mask.values), masks, scores)

    def key_ranges(self, length: int, keys: int) -> tuple[np.ndarray[Any, Any], ...]:
        """For each query, the start and the stop of the keys that its position lets it see."""
        positions = np.arange(length)
        reach = length + keys if self.window is None else self.window
        stops = positions + (1 if self.causal else reach)
        return np.clip(positions - reach + 1, 0, keys), np.clip(stops, 0, keys)

    def fill_blocked(self, attended: Array, sees_keys: Array) -> Array:
        """Sets the results of queries that see no key, which a fused kernel leaves to chance."""
        return jnp.where(sees_keys, attended, 0 if self.zero_if_blocked else jnp.nan)


Needs: TypeAlias = dict[str, Callable[[Array, Array, Array, Attention], object]]
"""What a variant asks of the queries, the keys, the values and the options."""
