"""The schedulers that multiply each group's own rate by a factor."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxnative._core.types import Scalar
from jaxnative.optim._options.checks import (
    FRACTION,
    NOT_NEGATIVE,
    each,
    function,
    number,
    per_group,
    whole,
)
from jaxnative.optim._schedules.functions import MAX_EPOCHS, Schedule, constant_of, value_at
from jaxnative.optim._schedules.scheduler import LAST_EPOCH
from jaxnative.optim.lr_scheduler._base import Curve, Group, Move, replay
from jaxnative.optim.lr_scheduler._curves import (
    as_float,
    divmod_epoch,
    epochs_until,
    log_power,
    log_ratio,
    reached,
)


class Factor(Curve):
    """Each step multiplies the rate, so that in a chain the factors multiply."""

    @abc.abstractmethod
    def _factor(self, epoch: Array, group: Group) -> Scalar: ...

    def _log_step(self, epoch: Array, group: Group) -> Scalar:
        """The logarithm of what the step into ``epoch`` multiplies by."""
        before = jnp.where(epoch == 0, 1.0, self._factor(epoch - 1, group))
        return log_ratio(self._factor(epoch, group), before)

    def _rate(self, epoch: Array, group: Group) -> Scalar:
        return group.lr * self._factor(epoch, group)

    @property
    def _overwrites(self) -> bool:
        return False

    def _moves(self, epoch: Array, group: Group) -> list[Move]:
        return [Move(self._log_step(epoch, group))]


class _Decay(Factor):
    """The factor is a power of the subclass's ``gamma``."""

    @abc.abstractmethod
    def _decays(self, epoch: Array) -> Array: ...

    def _factor(self, epoch: Array, group: Group) -> Scalar:
        return jnp.exp(log_power(self._own("gamma", group), self._decays(epoch)))

    def _log_step(self, epoch: Array, group: Group) -> Scalar:
        before = jnp.where(epoch == 0, 0, self._decays(epoch - 1))
        return log_power(self._own("gamma", group), self._decays(epoch) - before)


@dataclasses.dataclass(frozen=True)
class StepLR(_Decay):
    """Multiplies the rate by ``gamma`` every ``step_size`` epochs.

    Args:
        step_size: The epochs between two changes.
        gamma: The factor of each change.
        last_epoch: The optimizer's first step is in epoch ``last_epoch + 1``.
        every: How many of the optimizer's steps there are in an epoch.

    >>> scheduler = optim.lr_scheduler.StepLR(step_size=30, gamma=0.1, every=5005)
    """

    step_size: int
    gamma: float = 0.1
    last_epoch: int = -1

    _checks: ClassVar = {"step_size": whole(1), "gamma": NOT_NEGATIVE}

    def _decays(self, epoch: Array) -> Array:
        return divmod_epoch(epoch, self.step_size)[0]


@dataclasses.dataclass(frozen=True)
class MultiStepLR(_Decay):
    """Multiplies the rate by ``gamma`` at each of the epochs in ``milestones``.

    Args:
        milestones: Epochs, in any order. One that is listed twice counts twice.
        gamma: The factor of each change.
        last_epoch: The optimizer's first step is in epoch ``last_epoch + 1``.
        every: How many of the optimizer's steps there are in an epoch.

    >>> scheduler = optim.lr_scheduler.MultiStepLR([30, 60, 80], every=5005)
    """

    milestones: Iterable[int]
    gamma: float = 0.1
    last_epoch: int = -1

    _checks: ClassVar = {"milestones": each(whole(0)), "gamma": NOT_NEGATIVE}

    def _decays(self, epoch: Array) -> Array:
        points = jnp.array([point for point in self.milestones if point <= LAST_EPOCH], jnp.int32)
        return jnp.sum(points <= epoch)


@dataclasses.dataclass(frozen=True)
class ExponentialLR(_Decay):
    """Multiplies the rate by ``gamma`` every epoch.

    Args:
        gamma: The factor of each epoch.
        last_epoch: The optimizer's first step is in epoch ``last_epoch + 1``.
        every: How many of the optimizer's steps there are in an epoch.

    >>> scheduler = optim.lr_scheduler.ExponentialLR(gamma=0.9999)
    """

    gamma: float
    last_epoch: int = -1

    _checks: ClassVar = {"gamma": NOT_NEGATIVE}

    def _decays(self, epoch: Array) -> Array:
        return epoch


@dataclasses.dataclass(frozen=True)
class ConstantLR(Factor):
    """Multiplies the rate by ``factor`` until epoch ``total_iters``, or for good if that is 0.

    Args:
        factor: From 0 to 1.
        total_iters: The first epoch that has the full rate.
        last_epoch: The optimizer's first step is in epoch ``last_epoch + 1``.
        every: How many of the optimizer's steps there are in an epoch.

    >>> scheduler = optim.lr_scheduler.ConstantLR(factor=0.1, total_iters=500)
    """

    factor: float = 1 / 3
    total_iters: int = 5
    last_epoch: int = -1

    _checks: ClassVar = {"factor": FRACTION, "total_iters": whole(0)}

    def _factor(self, epoch: Array, group: Group) -> Scalar:
        is_over = reached(epoch, self.total_iters) & (self.total_iters > 0)
        return jnp.where(is_over, 1, as_float(self.factor))


def _progress(epoch: Array, total: float) -> tuple[Array, Array]:
    """The elapsed and remaining fractions of ``total``. As in PyTorch, stops at its floor."""
    if total < 1:
        return as_float(0), as_float(1)
    epoch = jnp.minimum(epoch, min(math.floor(total), LAST_EPOCH))
    return as_float(epoch) / float(total), epochs_until(epoch, total) / float(total)


@dataclasses.dataclass(frozen=True)
class LinearLR(Factor):
    """Moves a factor on the rate from ``start_factor`` to ``end_factor`` in ``total_iters`` epochs.

    Args:
        start_factor: The factor in epoch 0, above 0 and at most 1.
        end_factor: The factor at which it stays, from 0 to 1.
        total_iters: The first epoch that has ``end_factor``.
        last_epoch: The optimizer's first step is in epoch ``last_epoch + 1``.
        every: How many of the optimizer's steps there are in an epoch.

    >>> warm_up = optim.lr_scheduler.LinearLR(start_factor=0.01, total_iters=500)
    """

    start_factor: float = 1 / 3
    end_factor: float = 1.0
    total_iters: int = 5
    last_epoch: int = -1

    _checks: ClassVar = {
        "start_factor": number(0, 1, excluding=(0,)),
        "end_factor": FRACTION,
        "total_iters": NOT_NEGATIVE,
    }

    def _factor(self, epoch: Array, group: Group) -> Scalar:
        past, to_come = _progress(epoch, self.total_iters)
        return self.start_factor * to_come + self.end_factor * past


@dataclasses.dataclass(frozen=True)
class PolynomialLR(Factor):
    """Takes the rate to 0 in ``total_iters`` epochs, as a ``power`` of the share that is left.

    Args:
        total_iters: The first epoch whose rate is 0.
        power: The exponent. With 1, the rate falls in a straight line.
        last_epoch: The optimizer's first step is in epoch ``last_epoch + 1``.
        every: How many of the optimizer's steps there are in an epoch.

    >>> scheduler = optim.lr_scheduler.PolynomialLR(total_iters=10_000, power=0.9)
    """

    total_iters: int = 5
    power: float = 1.0
    last_epoch: int = -1

    _checks: ClassVar = {"total_iters": NOT_NEGATIVE, "power": NOT_NEGATIVE}

    def _factor(self, epoch: Array, group: Group) -> Scalar:
        return _progress(epoch, self.total_iters)[1] ** self.power


@dataclasses.dataclass(frozen=True)
class _WithFunction(Curve):
    lr_lambda: Schedule | Sequence[Schedule]
    last_epoch: int = -1
    max_epochs: int | None = dataclasses.field(default=None, kw_only=True)

    _checks: ClassVar = {"lr_lambda": per_group(function), "max_epochs": MAX_EPOCHS}

    @property
    def _calls_a_function(self) -> bool:
        return True

    def _multiplier(self, epoch: Array, group: Group, *, log: bool = False) -> Array:
        own = self._own("lr_lambda", group)
        return value_at("lr_lambda", own, epoch, self.max_epochs, log=log)


@dataclasses.dataclass(frozen=True)
class LambdaLR(_WithFunction):
    """Multiplies each group's own rate by ``lr_lambda(epoch)``.

    Args:
        lr_lambda: A function of the epoch alone, or a list with one for each group. It gives what
            it gives for a Python int, and may use ``if``, ``min`` and ``math``, or ``jax.numpy``.
        last_epoch: The optimizer's first step is in epoch ``last_epoch + 1``.
        every: How many of the optimizer's steps there are in an epoch.
        max_epochs: If the function cannot be traced, tabulate just this many epochs, each exactly.
            By default the first 2^20 are exact, and later ones are sampled.

    >>> warm_up = optim.lr_scheduler.LambdaLR(lambda epoch: min(1, epoch / 500))
    """

    def _rate(self, epoch: Array, group: Group) -> Scalar:
        return group.lr * self._multiplier(epoch, group)


@dataclasses.dataclass(frozen=True)
class MultiplicativeLR(_WithFunction, Factor):
    """Multiplies the rate by ``lr_lambda(epoch)`` on entering each epoch after the first.

    Unless the function ignores its argument, each step takes time in proportion to the epoch.

    Args:
        lr_lambda: A function of the epoch alone, or a list with one for each group. It gives what
            it gives for a Python int, and may use ``if``, ``min`` and ``math``, or ``jax.numpy``.
        last_epoch: The optimizer's first step is in epoch ``last_epoch + 1``.
        every: How many of the optimizer's steps there are in an epoch.
        max_epochs: If the function cannot be traced, tabulate just this many epochs, each exactly.
            By default the first 2^20 are exact, and later ones are sampled.

    >>> scheduler = optim.lr_scheduler.MultiplicativeLR(lambda epoch: 0.95, every=1000)
    """

    def _log_step(self, epoch: Array, group: Group) -> Scalar:
        return jnp.where(epoch == 0, 0, self._multiplier(epoch, group, log=True))

    def _factor(self, epoch: Array, group: Group) -> Scalar:
        if (constant := constant_of("lr_lambda", self._own("lr_lambda", group), epoch)) is not None:
            return jnp.exp(log_power(NOT_NEGATIVE("the result of lr_lambda", constant), epoch))
        return replay(lambda epoch: self._moves(epoch, group), 1.0, jnp.int32(0), epoch)
