"""Records what any PyTorch scheduler will do, by stepping a copy of it."""

from __future__ import annotations

import array
import copy
import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.types import Static, Tensor
from jaxnative._core.value_checks import require
from jaxnative.interop._records import Rule, shared_options
from jaxnative.optim._schedules.scheduler import LRScheduler
from jaxnative.optim.lr_scheduler._curves import as_float

_UNSCHEDULABLE = "the scheduler changes {}, but only lr and momentum can be scheduled"


@dataclasses.dataclass(frozen=True)
class TabulatedLR(LRScheduler):
    """The rates, and perhaps the momenta, of the epochs from ``first_epoch`` on.

    Attributes:
        table: Doubles, by group, option and epoch. As bytes they are hashed only once.
    """

    first_epoch: int
    epochs: int
    every: int
    options: tuple[str, ...]
    table: bytes = dataclasses.field(repr=False)

    def options_at(
        self, count: Array, base: Mapping[str, Any], group: int, groups: int
    ) -> dict[str, Any]:
        if groups != len(_unpacked(self)):
            raise ValueError(f"the table is for {len(_unpacked(self))} groups, got {groups}")
        return dict(zip(self.options, _look_up(count, self, group), strict=True))

    @property
    def _cycles_momentum(self) -> bool:
        return "momentum" in self.options


def _unpacked(scheduler: TabulatedLR) -> Any:
    return np.frombuffer(scheduler.table).reshape(-1, len(scheduler.options), scheduler.epochs)


@compiled(name="scheduler")
def _look_up(count: Tensor, scheduler: Static[TabulatedLR], group: int) -> list[Array]:
    index = count // scheduler.every - scheduler.first_epoch
    is_known = (index >= 0) & (index < scheduler.epochs)
    first = scheduler.first_epoch * scheduler.every
    last = first + scheduler.epochs * scheduler.every - 1
    message = f"run_from_torch tabulated the schedule for counts {first} to {last}, got {{count}}"
    require(is_known | (count == 0), message, count=count)  # init() asks about a count of 0.
    columns = _unpacked(scheduler)[group]
    return [jnp.where(is_known, as_float(column)[index], jnp.nan) for column in columns]


def trial_copy(scheduler: Any, optimizer: Any, module: Any) -> Any:
    """A copy of ``scheduler`` that can be stepped without changing the real optimizer.

    The module and its parameters, which may be large, are shared and not copied.
    """
    stand_in = object.__new__(type(optimizer))
    memo = {id(each): each for each in (*module.modules(), *module.parameters())}
    memo[id(optimizer)] = memo[id(scheduler.optimizer)] = stand_in  # The latter may be a wrapper.
    vars(stand_in).update(vars(optimizer), param_groups=copy.deepcopy(optimizer.param_groups, memo))
    return copy.deepcopy(scheduler, memo)


def advance(scheduler: Any, epochs: int, after_each: Callable[[], None] = lambda: None) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
        for _ in range(epochs):
            scheduler.step()
            after_each()


def tabulate(rule: Rule, scheduler: Any, first: int, last: int, every: int) -> TabulatedLR:
    """Steps ``scheduler`` from the epoch ``first``, where it is, to ``last``."""
    groups, values = scheduler.optimizer.param_groups, array.array("d")
    others = [key for key in shared_options(rule) if key not in ("lr", "momentum", "betas")]
    fixed = [{key: group.get(key) for key in others}.items() for group in groups]

    def note() -> None:
        for group, kept in zip(groups, fixed, strict=True):
            values.extend((group["lr"], *group.get("betas", (group.get("momentum", 0), 0))))
            if changed := [key for key, value in kept if group.get(key) != value]:
                raise ValueError(_UNSCHEDULABLE.format(changed[0]))

    note()
    advance(scheduler, last - first, note)
    table = np.reshape(values, (-1, len(groups), 3)).transpose(1, 2, 0)
    _, moves_momentum, moves_beta2 = np.ptp(table, 2).any(0)
    if moves_beta2:
        raise ValueError(_UNSCHEDULABLE.format("betas[1]"))
    options = ("lr", "momentum") if moves_momentum else ("lr",)
    return TabulatedLR(first, last - first + 1, every, options, table[:, : len(options)].tobytes())
