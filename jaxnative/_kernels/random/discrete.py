"""Random permutations, and weighted draws of indices. All work along the last axis."""

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import DEFAULT_FLOAT
from jaxnative._kernels.order.binary_search import insertion_points
from jaxnative._kernels.order.selection import top_positions
from jaxnative._kernels.order.sorting import sort_keys, sort_order, take
from jaxnative._kernels.random import variates
from jaxnative._kernels.random.bits import Stream
from jaxnative._xla.arithmetic import exact_quotient


def permutations(key: Array, shape: tuple[int, ...]) -> Array:
    """Random permutations of the last axis, from sorting by two random words in turn.

    With one word, elements that tie would keep their original order.
    """
    words = jnp.stack(Stream.of(key, shape, DEFAULT_FLOAT).pair())
    first, second = sort_order(sort_keys(words))
    return take(first, second)


def without_replacement(key: Array, weights: Array, count: int) -> Array:
    """Draws ``count`` distinct positions by an exponential race.

    Each position waits an exponential time whose rate is its weight, and the earliest win.
    """
    waits = variates.exponential(Stream.of(key, weights.shape, weights.dtype).word())
    # In logs, since weights / waits could overflow or underflow.
    return top_positions(jnp.log(weights) - jnp.log(waits), count, largest=True)


def with_replacement(key: Array, weights: Array, count: int) -> Array:
    """Draws ``count`` positions by searching a running sum of the weights, as integers.

    XLA's running sum of floats may rise across a weight of 0, which could then be drawn.
    """
    stream = Stream.of(key, (*weights.shape[:-1], count), weights.dtype)
    high, low = stream.pair()
    scaled = exact_quotient(weights, jnp.max(weights, -1, keepdims=True))
    rate = 2.0 ** (8 * high.dtype.itemsize - 1) / jnp.sum(scaled, -1, keepdims=True)
    ends = jnp.cumsum(jnp.round(scaled * rate).astype(high.dtype), -1)
    tickets = variates.below(ends[..., -1:] + jnp.zeros_like(high), high, low)
    return insertion_points(ends, tickets, True, None)
