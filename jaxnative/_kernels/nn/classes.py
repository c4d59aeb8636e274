"""Losses over an axis of classes. None stores a one-hot matrix."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._xla.batching import largest_in_batch
from jaxnative._xla.storage import materialize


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


def cross_entropy_at_labels(logits: Array, labels: Array, axis: int) -> Array:
    """Minus the log-softmax at each label. Its gradient takes one pass, and stores nothing else."""
    # If the maximum loses a NaN, as XLA's may, the sum still has it.
    peak = jnp.max(lax.stop_gradient(logits), axis, keepdims=True, initial=-jnp.inf)
    peak = materialize(peak, beside=logits)
    # Added to a large peak first, the logarithm would be rounded away.
    log_total = jnp.log(jnp.sum(jnp.exp(logits - peak), axis, keepdims=True))
    losses = -(pick(logits, labels, axis) - peak.squeeze(axis) - log_total.squeeze(axis))
    # Nothing reads the logits after this but their gradient, which can then take their place.
    losses, *totals = materialize((losses, peak, log_total), beside=logits)

    def rule(tangent: Array, _: Array, losses: Array, logits: Array, *rest: Array) -> Array:
        peak, log_total, labels = rest
        chances = jnp.exp(logits - peak - log_total)
        slopes = jnp.where(is_label(logits, labels, axis), chances - 1, chances)
        return jnp.sum(slopes * tangent, axis)

    return with_derivatives(lambda losses, *_: losses, None, rule, *[None] * 3)(
        losses, logits, *totals, labels
    )


def lookup(table: Array, labels: Array) -> Array:
    """The element of a vector at each label, sharded as the labels are."""
    sharding = jax.typeof(labels).sharding
    placed = sharding if sharding.mesh.explicit_axes else None
    return table.at[labels].get(mode="clip", out_sharding=placed)


def _hinges_and_slopes(x: Array, labels: Array) -> tuple[Array, Array]:
    """Takes one place in the lists at a time, so the time grows with the longest list."""
    place = lax.broadcasted_iota(labels.dtype, labels.shape, 1)
    lengths = jnp.min(jnp.where(labels < 0, place, labels.shape[1]), 1)
    turns = largest_in_batch(lengths)

    def listed(turn: Array) -> Array:
        return jnp.where(turn < lengths, lax.dynamic_index_in_dim(labels, turn, 1, False), -1)

    def mark(turn: Array, marked: Array) -> Array:
        return marked | is_label(x, listed(turn), 1)

    def add(turn: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        label = listed(turn)
        excess = 1 - pick(x, label, 1)[:, None] + x
        active = ~(excess <= 0) & ~is_target & (label >= 0)[:, None]
        slopes = jnp.where(
            is_label(x, label, 1), -jnp.sum(active, 1, x.dtype, keepdims=True), active
        )
        return sums[0] + jnp.sum(jnp.where(active, excess, 0), 1), sums[1] + slopes

    is_target = lax.fori_loop(0, turns, mark, jnp.zeros_like(x, bool))
    sums: tuple[Array, Array] = lax.fori_loop(
        0, turns, add, (jnp.zeros_like(lengths, x.dtype), jnp.zeros_like(x))
    )
    return sums


def pairwise_hinges(x: Array, labels: Array) -> Array:
    """For each row, the sum of ``max(1 - x[listed] + x[unlisted], 0)`` over all such pairs.

    A row of ``labels`` lists classes up to its first negative one.
    """
    sums, slopes = _hinges_and_slopes(lax.stop_gradient(x), labels)
    return with_derivatives(
        lambda x, sums, slopes: sums, lambda t, y, x, _, slopes: jnp.sum(t * slopes, 1), None, None
    )(x, sums, slopes)
