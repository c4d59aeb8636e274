"""The loss of connectionist temporal classification."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, check_kind, index_dtype, widen
from jaxnative._core.marks import mark_gradient_unless
from jaxnative._core.op import op
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import is_traced, require
from jaxnative._kernels.nn.classes import lookup
from jaxnative._kernels.nn.ctc import log_likelihoods, through_softmax
from jaxnative._xla.cutting import known_at_least
from jaxnative._xla.host import to_host
from jaxnative.ops._nn.losses.rules import reduced, reduction_name


@op(jit=False)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str | int = "mean",
    zero_infinity: bool = False,
) -> Array:
    """Minus the log-probability of each target sequence, summed over all of its alignments.

    As in PyTorch, the gradient holds only if ``log_probs`` comes from ``log_softmax``.

    Args:
        log_probs: ``[T, N, C]``, or ``[T, C]`` for one sequence.
        targets: Padded to ``[N, S]``, or joined into one vector. Padding is faster under a
            transform, where a joined target must be taken to be as long as ``T``.
        input_lengths: How many frames of each sequence count.
        reduction: "mean" first divides each loss by the length of its target.
        zero_infinity: Whether a target that cannot be aligned has a loss and a gradient of 0, and
            not of infinity and NaN.

    >>> log_probs = jnp.array([[-99.0, -1.0], [-2.0, -99.0]])
    >>> F.ctc_loss(log_probs, jnp.array([1]), [2], [1])
    Array(3., dtype=float32)
    """
    longest = None
    if jnp.ndim(targets) == 1 and not any(map(is_traced, jax.tree.leaves(target_lengths))):
        longest = int(to_host(target_lengths).max(initial=0))  # type: ignore[arg-type]
    lengths = input_lengths, target_lengths
    return _ctc_loss(log_probs, targets, *lengths, blank, reduction, zero_infinity, longest)


def _lengths(
    name: str, given: Array | Sequence[Array], count: int, most: int
) -> tuple[Array, Array]:
    """The lengths as a vector, and whether each is valid."""
    lengths = jnp.asarray(given).ravel()
    check_kind(Kind.INTEGER, **{name: lengths})
    check_shape((count,), **{name: lengths})
    lengths = lengths.astype(index_dtype())
    valid = (lengths >= 0) & (lengths <= most)
    require(valid, f"{name} must be in [0, {most}], got {{length}}", length=lengths)
    return lengths, valid


def _padded(joined: Array, lengths: Array, width: int) -> tuple[Array, Array]:
    """A row for each target, and whether the lengths add up."""
    ends, total = jnp.cumsum(lengths), jnp.sum(lengths)
    valid = total == joined.size
    require(valid, f"target_lengths must add up to {joined.size}, got {{total}}", total=total)
    return lookup(joined, (ends - lengths)[:, None] + jnp.arange(width)), valid


@compiled(name="ctc_loss")
def _ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[Scalar],
    target_lengths: Tensor | Sequence[Scalar],
    blank: int,
    reduction: str | int,
    zero_infinity: bool,
    longest: int | None,
) -> Array:
    check_kind(Kind.FLOAT, log_probs=log_probs)
    check_kind(Kind.REAL, targets=targets)
    if log_probs.ndim not in (2, 3) or log_probs.size == 0:
        shape = log_probs.shape
        raise ValueError(f"log_probs must be (T, N, C) or (T, C) and not empty, got {shape}")
    x = widen(log_probs if log_probs.ndim == 3 else log_probs[:, None])
    frames, count, classes = x.shape
    if blank < 0 or known_at_least(blank - classes, 0):
        raise ValueError(f"blank must be in [0, {classes}), got {blank}")
    if targets.ndim != 1:
        check_shape((count, "S"), targets=targets)

    labels = targets.astype(index_dtype())
    durations, fits = _lengths("input_lengths", input_lengths, count, frames)
    lengths, valid = _lengths("target_lengths", target_lengths, count, labels.shape[-1])
    if labels.ndim == 1:
        width = jax.core.min_dim(labels.size, frames if longest is None else longest)
        labels, adds_up = _padded(labels, lengths, width)
        valid &= adds_up
    is_padding = lax.broadcasted_iota(lengths.dtype, labels.shape, 1) >= lengths[:, None]
    known = is_padding | ((labels >= 0) & (labels < classes))
    require(known, f"targets must be in [0, {classes}), got {{label}}", IndexError, label=labels)

    valid &= fits & jnp.all(known, 1)
    x = mark_gradient_unless(valid[:, None], x)
    running = jnp.arange(frames)[:, None] < durations
    losses = -log_likelihoods(x, labels, lengths, running, blank)
    losses = jnp.where(lengths > durations, jnp.inf, losses)
    dropped = (losses == jnp.inf) & zero_infinity
    losses = jnp.where(dropped, 0, through_softmax(losses, x, running & ~dropped))
    losses *= jnp.where(valid, 1, jnp.nan)
    if reduction_name(reduction) == "mean":
        losses /= jnp.maximum(lengths, 1)
    return reduced(losses.reshape(log_probs.shape[1:-1]), reduction, log_probs.dtype)
