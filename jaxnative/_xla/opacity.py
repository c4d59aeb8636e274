"""Hides values from XLA's simplifier, where what it would do with them is wrong or slow."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._xla.platforms import on_cpu


def as_given(*parameters: Array) -> tuple[Array, ...]:
    """Hides parameters from autodiff, and from constant folding, which rounds differently."""
    hidden: tuple[Array, ...] = lax.optimization_barrier(lax.stop_gradient(parameters))
    return hidden


def never(x: Array) -> Array:
    """False everywhere, in a form that on CPU only LLVM sees through, so that it costs nothing.

    XLA neither merges what depends on this with an earlier twin, nor starts it before ``x`` is
    written, which lets it overwrite what ``x`` was computed from.
    """
    return on_cpu(lambda x: x < x, lambda x: jnp.zeros_like(x, jnp.bool_), x)


def opaque_range(count: int, non_negative: Array) -> Iterator[Array]:
    """The indices up to ``count``, hidden behind a vector that is not known to be non-negative.

    Loops that differ only in a plain index each compile anew. XLA keeps an index out of a loop's
    code if it is read from a pair, at an unknown place.
    """
    unknown = jnp.sum(non_negative[:1] < 0, dtype=jnp.int32)
    for index in range(count):
        pair = np.array([index, -1], np.int32)
        yield lax.dynamic_index_in_dim(pair, unknown, keepdims=False, allow_negative_indices=False)
