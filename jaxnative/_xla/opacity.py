"""Hides values from XLA's simplifier, where what it would do with them is wrong or slow."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.loops import read


def as_given(*parameters: Array) -> tuple[Array, ...]:
    """Hides parameters from autodiff, and from constant folding, which rounds differently."""
    hidden: tuple[Array, ...] = lax.optimization_barrier(lax.stop_gradient(parameters))
    return hidden


def never(x: Array) -> Array:
    """False everywhere, in a form that on CPU only LLVM sees through, so that it costs nothing.

    XLA neither merges what depends on this with an earlier twin, nor starts it before ``x`` is
    written, which lets it overwrite what ``x`` was computed from.
    """
    return _opaque_false(x)


_opaque_false: Kernel[Array] = Kernel(
    "opaque_false", lambda x: jnp.zeros_like(x, jnp.bool_), cpu=Variant(lambda x: x < x)
)


def opaque_range(count: int, non_negative: Array) -> list[Array]:
    """The indices up to ``count``, on CPU hidden behind a vector not known to be non-negative.

    Loops that differ only in a plain index each compile anew. XLA keeps an index out of a loop's
    code if it is read from a pair, at an unknown place.
    """
    return _opaque_range(non_negative, count=count)


def _plain_range(non_negative: Array, count: int) -> list[Array]:
    zero = jnp.zeros_like(non_negative, jnp.int32, shape=())
    return [zero + index for index in range(count)]


def _range_from_pairs(non_negative: Array, count: int) -> list[Array]:
    unknown = jnp.sum(non_negative[:1] < 0, dtype=jnp.int32)
    return [read(np.array([index, -1], np.int32), unknown) for index in range(count)]


_opaque_range = Kernel("opaque_range", _plain_range, cpu=Variant(_range_from_pairs))
