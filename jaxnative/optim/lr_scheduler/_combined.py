"""The schedulers that are made of others."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnative._core.types import Scalar
from jaxnative.optim._options.checks import each, whole
from jaxnative.optim._schedules.scheduler import LAST_EPOCH
from jaxnative.optim.lr_scheduler._base import Curve, Group, Move, replay
from jaxnative.optim.lr_scheduler._cosines import CosineAnnealingLR
from jaxnative.optim.lr_scheduler._curves import divmod_epoch, reached
from jaxnative.optim.lr_scheduler._cycles import CyclicLR
from jaxnative.optim.lr_scheduler._factors import Factor, MultiplicativeLR


def _scheduler(name: str, value: Any) -> Curve:
    if not isinstance(value, Curve):
        raise TypeError(
            f"{name} must be one of jaxnative's schedulers, other than ReduceLROnPlateau, "
            f"got a {type(value).__module__}.{type(value).__name__}"
        )
    return value


def _moves_at(part: Curve, count: Array, group: Group) -> list[Move]:
    advances = divmod_epoch(count, part.every)[1] == 0
    return [move.only_if(advances) for move in part._moves(part._epoch(count), group)]


@dataclasses.dataclass(frozen=True)
class _Combined(Curve):
    """A scheduler made of others, its parts.

    Each part takes this scheduler's epoch as its step count, and so may have its own ``every``.
    """

    schedulers: Sequence[Curve]

    def _check_together(self) -> None:
        if not self.schedulers:
            raise ValueError("schedulers must hold at least one scheduler, got none")

    def _starts(self, group: Group, is_first: bool = True) -> list[Group]:
        """Each part's initial rate, and last the rate after all parts were made.

        In PyTorch, making a scheduler can change the ``initial_lr`` that later ones start from.
        """
        groups = []
        for part in self.schedulers:
            after = group._replace(lr=part._initial_lr(group, is_first))
            groups.append(after if isinstance(part, CyclicLR) else group)
            group, is_first = after, False
        return [*groups, group]

    def _initial_lr(self, group: Group, is_first: bool) -> Scalar:
        return self._starts(group, is_first)[-1].lr

    def _group_keys(self, group: Group) -> dict[str, Scalar]:
        keys = (part._group_keys(group) for part in self.schedulers)
        return {key: x for own in keys for key, x in own.items()} | super()._group_keys(group)

    @property
    def _overwrites(self) -> bool:
        return False

    @property
    def _calls_a_function(self) -> bool:
        return any(part._calls_a_function for part in self.schedulers)

    @property
    def _cycles_momentum(self) -> bool:
        return any(part._cycles_momentum for part in self.schedulers)


class _Turn(NamedTuple):
    """A part of a sequence. ``count`` is the epochs since ``start``, clamped to its span."""

    part: Curve
    group: Group
    start: int
    count: Array  # type: ignore[assignment]  # Tuples have a count().
    has_begun: Array


@dataclasses.dataclass(frozen=True)
class SequentialLR(_Combined):
    """Uses each scheduler in turn, from its own epoch 0, changing at the epochs in ``milestones``.

    Args:
        schedulers: Any but ``ReduceLROnPlateau``.
        milestones: The epoch at which each scheduler after the first takes over.
        last_epoch: The optimizer's first step is in epoch ``last_epoch + 1``.
        every: How many of the optimizer's steps there are in an epoch.

    >>> from jaxnative.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR
    >>> scheduler = SequentialLR([LinearLR(0.01, total_iters=5), CosineAnnealingLR(85)], [5])
    """

    milestones: Sequence[int]
    last_epoch: int = -1

    _checks: ClassVar = {"schedulers": each(_scheduler), "milestones": each(whole(0))}

    def _check_together(self) -> None:
        super()._check_together()
        if len(self.milestones) != (needed := len(self.schedulers) - 1):
            raise ValueError(
                f"milestones must have one item fewer than schedulers, {needed}, "
                f"got {list(self.milestones)}"
            )
        if list(self.milestones) != sorted(self.milestones):
            raise ValueError(f"milestones must not decrease, got {list(self.milestones)}")

    def _spans(self) -> Iterator[tuple[int, int, float]]:
        """The index, start and end of each part that gets a turn."""
        spans = zip((0, *self.milestones), (*self.milestones, math.inf), strict=True)
        for index, (start, end) in enumerate(spans):
            if start < min(end, LAST_EPOCH):
                yield index, start, end

    def _turns(self, epoch: Array, group: Group) -> Iterator[_Turn]:
        starts = self._starts(group)
        for index, start, end in self._spans():
            part = self.schedulers[index]
            # PyTorch's SequentialLR resets the rate to the last initial_lr. A first part that only
            # scales the current rate continues from that value.
            own = starts[-1 if start == 0 and not part._overwrites else index]
            count = jnp.clip(epoch, start, int(min(end - 1, LAST_EPOCH))) - start
            yield _Turn(part, own, start, count, reached(epoch, start))

    @property
    def _epochs(self) -> float:
        ends = ((start + self.schedulers[i]._counts, end) for i, start, end in self._spans())
        return next((last for last, end in ends if last < end), math.inf)

    def _rate(self, epoch: Array, group: Group) -> Scalar:
        lr = group.lr
        for part, own, start, count, has_begun in self._turns(epoch, group):
            # Only this class continues from the previous part's rate.
            if isinstance(part, MultiplicativeLR) and start:
                own = own._replace(lr=lr * part._multiplier(jnp.int32(0), own))
            lr = jnp.where(has_begun, part._rate(part._epoch(count), own), lr)
        return lr

    def _momentum(self, epoch: Array, group: Group) -> Scalar | None:
        """The momentum from the latest part that has begun and cycles it.

        Before any such part has begun, it is the first value of the last part that cycles it.
        """
        cycled = [
            (turn.has_begun, momentum)
            for turn in self._turns(epoch, group)
            if (momentum := turn.part._momentum(turn.part._epoch(turn.count), turn.group))
            is not None
        ]
        if not cycled:
            return None
        result = cycled[-1][1]
        for has_begun, momentum in cycled:
            result = jnp.where(has_begun, momentum, result)
        return result

    def _moves(self, epoch: Array, group: Group) -> list[Move]:
        moves, is_start = [], jnp.zeros((), bool)
        for part, own, start, count, _ in self._turns(epoch, group):
            is_within = (count > 0) & (count == epoch - start)
            moves += [move.only_if(is_within) for move in _moves_at(part, count, own)]
            is_start |= epoch == start
        return [*moves, Move.to(self._rate(epoch, group)).only_if(is_start)]


@dataclasses.dataclass(frozen=True)
class ChainedScheduler(_Combined):
    """Applies a step of every scheduler, in order, in each epoch.

    With a ``CosineAnnealingLR`` or a ``SequentialLR`` among them the rate may have no formula, and
    each step takes time in proportion to the epoch.

    Args:
        schedulers: Any but ``ReduceLROnPlateau``. Each may have an ``every`` of its own.
        every: How many of the optimizer's steps there are in an epoch.

    >>> from jaxnative.optim.lr_scheduler import ChainedScheduler, ExponentialLR, LinearLR
    >>> scheduler = ChainedScheduler([LinearLR(0.01, total_iters=500), ExponentialLR(0.9999)])
    """

    _checks: ClassVar = {"schedulers": each(_scheduler)}

    def _parts(self, group: Group) -> list[tuple[Curve, Group]]:
        return list(zip(self.schedulers, self._starts(group), strict=False))

    @property
    def _epochs(self) -> float:
        return min(part._counts for part in self.schedulers)

    @property
    def _overwrites(self) -> bool:
        return any(part._overwrites and part.every == 1 for part in self.schedulers)

    def _rate(self, epoch: Array, group: Group) -> Scalar:
        factors = [part for part in self.schedulers if isinstance(part, Factor)]
        if len(factors) == len(self.schedulers):
            return group.lr * math.prod(part._factor(part._epoch(epoch), group) for part in factors)
        floors = (part.eta_min for part in self.schedulers if isinstance(part, CosineAnnealingLR))
        first = epoch if self._overwrites else jnp.int32(0)
        return replay(lambda at: self._moves(at, group), group.lr, first, epoch, next(floors, 0.0))

    def _momentum(self, epoch: Array, group: Group) -> Scalar | None:
        values = (part._momentum(part._epoch(epoch), own) for part, own in self._parts(group)[::-1])
        return next((value for value in values if value is not None), None)

    def _moves(self, epoch: Array, group: Group) -> list[Move]:
        return [move for part, own in self._parts(group) for move in _moves_at(part, epoch, own)]
