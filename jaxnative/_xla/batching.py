"""Keeps control flow cheap under ``vmap``, where a batched predicate would run every branch."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap


@custom_vmap
def largest_in_batch(x: Array) -> Array:
    """The largest of the bools or integers ``x``, over the axes of any enclosing ``vmap`` too."""
    return jnp.max(x, initial=x.dtype.type(0))


@largest_in_batch.def_vmap
def _over_the_batch(axis_size: int, batched: Sequence[bool], x: Array) -> tuple[Array, bool]:
    return largest_in_batch(x), False


def on_rows(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Under ``vmap``, calls the row-wise ``function`` once, with the batch as extra rows.

    ``function`` maps an integer array along its last axis.
    """
    wrapped = custom_vmap(function)
    wrapped.def_vmap(lambda axis_size, batched, x: (wrapped(x), True))
    return wrapped
