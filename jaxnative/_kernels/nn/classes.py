"""Losses over an axis of classes. None stores a one-hot matrix."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives


def is_label(x: Array, labels: Array, axis: int) -> Array:
    """Where in ``x`` the labels point. XLA fuses this into the loop that uses it."""
    return lax.broadcasted_iota(labels.dtype, x.shape, axis) == jnp.expand_dims(labels, axis)


def pick(x: Array, labels: Array, axis: int) -> Array:
    """The element at each label along ``axis``. A label out of range picks another."""

    def by_mask(x: Array, labels: Array) -> Array:
        return jnp.sum(jnp.where(is_label(x, labels, axis), x, 0), axis)

    def by_gather(x: Array, labels: Array) -> Array:
        return jnp.take_along_axis(x, jnp.expand_dims(labels, axis), axis, "clip").squeeze(axis)

    if x.size == 0:
        return by_mask(x, labels)
    # A gather's own gradient is a scatter into an array of zeros, which is stored.
    return with_derivatives(by_gather, lambda t, y, x, labels: by_mask(t, labels), None)(x, labels)


def lookup(table: Array, labels: Array) -> Array:
    """The element of a vector at each label, sharded as the labels are."""
    sharding = jax.typeof(labels).sharding
    placed = sharding if sharding.mesh.explicit_axes else None
    return table.at[labels].get(mode="clip", out_sharding=placed)
