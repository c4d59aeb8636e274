"""Hides values from XLA's simplifier, where what it would do with them is wrong or slow."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.loops import read


def opaque_constants(*parameters: Array) -> tuple[Array, ...]:
    """Hides parameters from autodiff, and from constant folding, which rounds differently."""
    hidden: tuple[Array, ...] = lax.optimization_barrier(lax.stop_gradient(parameters))
    return hidden


def opaque_false(x: Array) -> Array:
    """An all-False array. On CPU XLA cannot fold it, but LLVM can, so it costs nothing.

    XLA does not merge a computation that depends on it with an identical earlier one, nor start
    that computation before ``x`` is written. So the computation may overwrite the inputs of ``x``.
    """
    return _opaque_false(x)


_opaque_false: Kernel[Array] = Kernel(
    "opaque_false", lambda x: jnp.zeros_like(x, jnp.bool_), cpu=Variant(lambda x: x < x)
)


def opaque_indices(indices: Sequence[int], non_negative: Array) -> list[Array]:
    """``indices`` as int32 scalars, which on CPU XLA cannot see as constants.

    Loops that differ only in a constant index are each compiled separately. So each index is read
    from a pair, at a position computed from ``non_negative``: always 0, but XLA cannot tell.
    """
    return _opaque_indices(non_negative, indices=indices)


def _plain_indices(non_negative: Array, indices: Sequence[int]) -> list[Array]:
    zero = jnp.zeros_like(non_negative, jnp.int32, shape=())
    return [zero + index for index in indices]


def _indices_from_pairs(non_negative: Array, indices: Sequence[int]) -> list[Array]:
    unknown = jnp.sum(non_negative[:1] < 0, dtype=jnp.int32)
    return [read(np.array([index, -1], np.int32), unknown) for index in indices]


_opaque_indices = Kernel("opaque_indices", _plain_indices, cpu=Variant(_indices_from_pairs))
