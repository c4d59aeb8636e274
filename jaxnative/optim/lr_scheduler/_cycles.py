"""The schedulers that set their own rates, and move the momentum the other way."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import ClassVar, Literal

import jax.numpy as jnp
from jax import Array

from jaxnative._core.types import Scalar
from jaxnative.optim._options.checks import (
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    function,
    one_of,
    optional,
    per_group,
    whole,
)
from jaxnative.optim._schedules.functions import MAX_EPOCHS, Schedule, value_at
from jaxnative.optim.lr_scheduler._base import Curve, Group, Move
from jaxnative.optim.lr_scheduler._curves import (
    as_float,
    cosine_ramp,
    divmod_epoch,
    epochs_until,
    log_power,
)

_SHARED_CHECKS = {
    "max_lr": per_group(NOT_NEGATIVE),
    "cycle_momentum": one_of(True, False),
    "base_momentum": per_group(NOT_NEGATIVE),
    "max_momentum": per_group(NOT_NEGATIVE),
}


@dataclasses.dataclass(frozen=True)
class CyclicLR(Curve):
    """Moves the rate from ``base_lr`` to ``max_lr`` and back in straight lines, again and again.

    The optimizer's own ``lr`` is not used. A rate or a momentum may be a list, one for each group.

    Args:
        base_lr: The rate at which each cycle starts and ends.
        max_lr: The rate at the peak of a cycle of full height.
        step_size_up: The epochs in which the rate rises.
        step_size_down: The epochs in which it falls. By default as many.
        mode: The height of the peaks stays, halves each cycle, or shrinks by ``gamma`` each epoch.
        gamma: The factor of each epoch, for ``"exp_range"``.
        scale_fn: Replaces ``mode``. It gives that height's factor, and is written as for
            ``LambdaLR``.
        scale_mode: Whether ``scale_fn`` takes the cycle, counted from 1, or the epoch.
        cycle_momentum: Whether momentum, or ``beta1``, falls as the rate rises.
        base_momentum: The momentum at the highest rate.
        max_momentum: The momentum at the lowest rate.
        last_epoch: The optimizer's first step is in epoch ``last_epoch + 1``.
        every: How many of the optimizer's steps there are in an epoch.
        max_epochs: As for ``LambdaLR``, in the units of ``scale_mode``.

    >>> scheduler = optim.lr_scheduler.CyclicLR(0.01, 0.1, step_size_up=500, mode="triangular2")
    """

    base_lr: float | Sequence[float]
    max_lr: float | Sequence[float]
    step_size_up: int = 2000
    step_size_down: int | None = None
    mode: Literal["triangular", "triangular2", "exp_range"] = "triangular"
    gamma: float = 1.0
    scale_fn: Schedule | None = None
    scale_mode: Literal["cycle", "iterations"] = "cycle"
    cycle_momentum: bool = True
    base_momentum: float | Sequence[float] = 0.8
    max_momentum: float | Sequence[float] = 0.9
    last_epoch: int = -1
    max_epochs: int | None = dataclasses.field(default=None, kw_only=True)

    _checks: ClassVar = {
        "base_lr": per_group(NOT_NEGATIVE),
        **_SHARED_CHECKS,
        "step_size_up": POSITIVE,
        "step_size_down": optional(NOT_NEGATIVE),
        "gamma": NOT_NEGATIVE,
        "scale_fn": optional(function),
        "scale_mode": one_of("cycle", "iterations"),
        "max_epochs": MAX_EPOCHS,
    }

    @property
    def _calls_a_function(self) -> bool:
        return self.scale_fn is not None

    def _check_together(self) -> None:
        if self.scale_fn is None:
            one_of("triangular", "triangular2", "exp_range")("mode", self.mode)

    def _between(self, low: str, high: str, epoch: Array, group: Group) -> Scalar:
        up = self.step_size_up
        down = up if self.step_size_down is None else self.step_size_down
        cycles, rest = divmod_epoch(epoch, up + down)
        height = as_float(rest) / float(up)
        if down:
            height = jnp.minimum(height, epochs_until(rest, up + down) / float(down))
        if self.scale_fn is not None:
            argument = cycles + 1 if self.scale_mode == "cycle" else epoch
            height *= value_at("scale_fn", self.scale_fn, argument, self.max_epochs)
        elif self.mode == "triangular2":
            height *= jnp.exp(log_power(0.5, cycles))
        elif self.mode == "exp_range":
            height *= jnp.exp(log_power(self.gamma, epoch))
        return self._own(low, group) + (self._own(high, group) - self._own(low, group)) * height

    def _rate(self, epoch: Array, group: Group) -> Scalar:
        return self._between("base_lr", "max_lr", epoch, group)

    def _momentum(self, epoch: Array, group: Group) -> Scalar | None:
        if not self.cycle_momentum:
            return None
        return self._between("max_momentum", "base_momentum", epoch, group)

    def _initial_lr(self, group: Group, is_first: bool) -> Scalar:
        return self._own("base_lr", group) if is_first else group.lr

    def _moves(self, epoch: Array, group: Group) -> list[Move]:
        # PyTorch's begins at the rate that an earlier scheduler recorded, and not at base_lr.
        return [Move.to(jnp.where(epoch == 0, group.lr, self._rate(epoch, group)))]


@dataclasses.dataclass(frozen=True)
class OneCycleLR(Curve):
    """Raises the rate from ``max_lr / div_factor`` to ``max_lr``, and then lowers it far below.

    The optimizer's own ``lr`` is not used. A rate or a momentum may be a list, one for each group.
    Past ``total_steps`` an eager step raises, and a traced one changes no parameter.

    Args:
        max_lr: The rate at the peak.
        total_steps: How often the scheduler advances. By default ``epochs * steps_per_epoch``.
        epochs: The passes over the data, in place of ``total_steps``.
        steps_per_epoch: The steps in each of those.
        pct_start: The share of the steps in which the rate rises.
        anneal_strategy: Whether each phase is half a cosine wave or a straight line.
        cycle_momentum: Whether momentum, or ``beta1``, falls as the rate rises.
        base_momentum: The momentum at the highest rate.
        max_momentum: The momentum at the lowest rate.
        div_factor: The peak over the first rate.
        final_div_factor: The first rate over the last.
        three_phase: Whether the rate returns to the first as fast as it rose, before it falls on.
        last_epoch: How often the scheduler has advanced before the first step, less 1.
        every: How many of the optimizer's steps there are to one of the scheduler's.

    >>> scheduler = optim.lr_scheduler.OneCycleLR(max_lr=0.1, total_steps=10_000)
    """

    max_lr: float | Sequence[float]
    total_steps: int | None = None
    epochs: int | None = None
    steps_per_epoch: int | None = None
    pct_start: float = 0.3
    anneal_strategy: Literal["cos", "linear"] = "cos"
    cycle_momentum: bool = True
    base_momentum: float | Sequence[float] = 0.85
    max_momentum: float | Sequence[float] = 0.95
    div_factor: float = 25.0
    final_div_factor: float = 1e4
    three_phase: bool = False
    last_epoch: int = -1

    _checks: ClassVar = {
        **_SHARED_CHECKS,
        **dict.fromkeys(("total_steps", "epochs", "steps_per_epoch"), optional(whole(1))),
        "pct_start": FRACTION,
        "anneal_strategy": one_of("cos", "linear"),
        "div_factor": POSITIVE,
        "final_div_factor": POSITIVE,
        "three_phase": one_of(True, False),
    }

    def _check_together(self) -> None:
        if not self._steps:
            raise ValueError("pass total_steps, or both epochs and steps_per_epoch")

    @property
    def _steps(self) -> int:
        return self.total_steps or (self.epochs or 0) * (self.steps_per_epoch or 0)

    @property
    def _epochs(self) -> float:
        return self._steps + 1  # A loop steps its scheduler once more after the last update.

    def _through(self, epoch: Array, first: Scalar, peak: Scalar, last: Scalar) -> Array:
        top = self.pct_start * self._steps - 1
        knots = [(0.0, first), (top, peak), *[(2 * top, first)] * self.three_phase]
        value = as_float(last)
        phases = list(itertools.pairwise([*knots, (self._steps - 1.0, last)]))
        for index, ((start, leaving), (end, arriving)) in reversed(list(enumerate(phases))):
            own = as_float(arriving)
            if end != start:
                to_come, past = (
                    epochs_until(epoch, a) / (a - b) for a, b in ((end, start), (start, end))
                )
                if self.anneal_strategy == "cos":
                    to_come, past = cosine_ramp(to_come), cosine_ramp(past)
                own = leaving * to_come + arriving * past
            is_last = index == len(phases) - 1
            value = own if is_last else jnp.where(epochs_until(epoch, end) >= 0, own, value)
        return value

    def _rate(self, epoch: Array, group: Group) -> Scalar:
        first = self._initial_lr(group, True)
        return self._through(
            epoch, first, self._own("max_lr", group), first / self.final_div_factor
        )

    def _momentum(self, epoch: Array, group: Group) -> Scalar | None:
        if not self.cycle_momentum:
            return None
        most = self._own("max_momentum", group)
        return self._through(epoch, most, self._own("base_momentum", group), most)

    def _initial_lr(self, group: Group, is_first: bool) -> Scalar:
        return self._own("max_lr", group) / self.div_factor

    def _group_keys(self, group: Group) -> dict[str, Scalar]:
        names = ["max_lr", *["max_momentum", "base_momentum"] * self.cycle_momentum]
        first = self._initial_lr(group, True)
        rates = {"initial_lr": first, "min_lr": first / self.final_div_factor}
        return rates | {name: self._own(name, group) for name in names}
