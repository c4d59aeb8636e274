"""The schedulers that follow a cosine from each group's own rate down to ``eta_min``."""

from __future__ import annotations

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxnative._core.types import Scalar
from jaxnative.optim._options.checks import NOT_NEGATIVE, POSITIVE, whole
from jaxnative.optim._schedules.scheduler import LAST_EPOCH
from jaxnative.optim.lr_scheduler._base import Curve, Group, Move
from jaxnative.optim.lr_scheduler._curves import (
    as_float,
    cosine_ramp,
    divmod_epoch,
    epochs_until,
    log_ratio,
)


@dataclasses.dataclass(frozen=True)
class CosineAnnealingLR(Curve):
    """Takes the rate down to ``eta_min`` in ``T_max`` epochs along a cosine, which then rises.

    Args:
        T_max: The epoch with the lowest rate.
        eta_min: That rate, for every group.
        last_epoch: The optimizer's first step is in epoch ``last_epoch + 1``.
        every: How many of the optimizer's steps there are in an epoch.

    >>> scheduler = optim.lr_scheduler.CosineAnnealingLR(T_max=90, every=5005)
    """

    T_max: int
    eta_min: float = 0.0
    last_epoch: int = -1

    _checks: ClassVar = {"T_max": POSITIVE, "eta_min": NOT_NEGATIVE}

    def _height(self, epoch: Array) -> Array:
        periods, (length, fraction) = (
            divmod_epoch(epoch, 2 * self.T_max)[0],
            divmod(2 * self.T_max, 1),
        )
        to_trough = epochs_until(epoch - periods * min(int(length), LAST_EPOCH), self.T_max)
        return cosine_ramp((to_trough + as_float(periods) * fraction) / float(self.T_max))

    def _rate(self, epoch: Array, group: Group) -> Scalar:
        return self.eta_min + (group.lr - self.eta_min) * self._height(epoch)

    @property
    def _overwrites(self) -> bool:
        return False

    def _moves(self, epoch: Array, group: Group) -> list[Move]:
        height, before = self._height(epoch), self._height(jnp.maximum(epoch - 1, 0))
        lift = jnp.where(before == 0, (group.lr - self.eta_min) * height, 0)
        return [Move(log_ratio(height, before), self.eta_min, lift)]


@dataclasses.dataclass(frozen=True)
class CosineAnnealingWarmRestarts(Curve):
    """Takes the rate toward ``eta_min`` along a cosine, again and again.

    Args:
        T_0: The epochs until the first restart.
        T_mult: How many times longer each descent is than the one before.
        eta_min: The rate that each descent approaches, for every group.
        last_epoch: The optimizer's first step is in epoch ``last_epoch + 1``.
        every: How many of the optimizer's steps there are in an epoch.

    >>> scheduler = optim.lr_scheduler.CosineAnnealingWarmRestarts(T_0=1000, T_mult=2)
    """

    T_0: int
    T_mult: int = 1
    eta_min: float = 0.0
    last_epoch: int = -1

    _checks: ClassVar = {"T_0": whole(1), "T_mult": whole(1), "eta_min": NOT_NEGATIVE}

    def _share_left(self, epoch: Array) -> Array:
        if self.T_mult == 1:
            return epochs_until(divmod_epoch(epoch, self.T_0)[1], self.T_0) / float(self.T_0)
        starts, lengths = [0], [self.T_0]
        while (start := starts[-1] + lengths[-1]) <= LAST_EPOCH:
            starts.append(start)
            lengths.append(lengths[-1] * self.T_mult)
        points = jnp.array(starts, jnp.int32)
        index = jnp.sum(points <= epoch) - 1
        length = as_float(list(map(float, lengths)))[index]
        return (length - as_float(epoch - points[index])) / length

    def _rate(self, epoch: Array, group: Group) -> Scalar:
        return self.eta_min + (group.lr - self.eta_min) * cosine_ramp(self._share_left(epoch))
