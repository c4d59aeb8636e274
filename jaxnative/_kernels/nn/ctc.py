"""The forward recursion of connectionist temporal classification (Graves et al., 2006)."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.nn.classes import pick


def _log_of_sum(*logs: Array) -> Array:
    """Where all are -inf, so is the result, and its gradient is 0."""
    top = lax.stop_gradient(functools.reduce(jnp.maximum, logs))
    never = top == -jnp.inf
    top = jnp.where(never, 0, top)
    total = functools.reduce(jnp.add, (jnp.exp(x - top) for x in logs))
    return jnp.where(never, -jnp.inf, jnp.log(jnp.where(never, 1, total)) + top)


def _shifted(x: Array, fill: float) -> Array:
    """Each row moved one place to the right."""
    return lax.pad(x, jnp.asarray(fill, x.dtype), ((0, 0, 0), (1, -1, 0)))


def log_likelihoods(
    log_probs: Array, labels: Array, lengths: Array, running: Array, blank: int
) -> Array:
    """The log of the total probability of the alignments that spell each row of ``labels``.

    Args:
        log_probs: ``[T, N, C]``.
        labels: ``[N, S]``, of which the first ``lengths`` count.
        running: ``[T, N]``, whether each frame counts.
    """
    # Place j holds the alignments that have spelled j labels: those that end in a blank, and those
    # that end in label j. Place 0 has no label.
    labels = jnp.pad(labels, ((0, 0), (1, 0)), constant_values=blank)
    is_repeat = labels == _shifted(labels, -1)
    of_labels = jnp.take_along_axis(log_probs, labels[None], 2, "clip")

    def step(
        state: tuple[Array, Array], frame: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], None]:
        (in_blank, in_label), (emitted, counts) = state, frame
        either = _log_of_sum(in_blank, in_label)
        before = jnp.where(is_repeat, _shifted(in_blank, -jnp.inf), _shifted(either, -jnp.inf))
        return (
            jnp.where(counts, either + emitted[:, :1], in_blank),
            jnp.where(counts, _log_of_sum(in_label, before) + emitted, in_label),
        ), None

    place = lax.broadcasted_iota(lengths.dtype, labels.shape, 1)
    counts = running[..., None]
    # Padding may hold anything, and its NaN would reach the gradient.
    of_labels = jnp.where(counts & (place <= lengths[:, None]), of_labels, 0)
    nothing = jnp.full_like(labels, -jnp.inf, log_probs.dtype)
    end, _ = lax.scan(step, (jnp.where(place == 0, 0, nothing), nothing), (of_labels, counts))
    return pick(_log_of_sum(*end), lengths, 1)


def through_softmax(losses: Array, log_probs: Array, running: Array) -> Array:
    """``losses``, with ``exp(log_probs)`` added to the gradient, as PyTorch has it.

    That makes it the gradient at the logits. The ``log_softmax`` in front cancels the addition.
    """

    def rule(tangent: Array, _: Array, losses: Array, log_probs: Array, running: Array) -> Array:
        slope = jnp.where(jnp.isfinite(losses)[:, None], jnp.exp(log_probs), jnp.nan)
        return jnp.sum(tangent * jnp.where(running[..., None], slope, 0), (0, 2))

    with_rules = with_derivatives(lambda losses, *_: losses, lambda t, *_: t, rule, None)
    return with_rules(losses, log_probs, running)
