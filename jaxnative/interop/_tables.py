"""Records what any PyTorch scheduler will do, by stepping a copy of it."""

from __future__ import annotations

import copy
import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.types import Static, Tensor
from jaxnative._core.value_checks import require
from jaxnative.interop._records import Rule, read_options
from jaxnative.optim._scheduler import LRScheduler
from jaxnative.optim.lr_scheduler._curves import as_float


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


def rehearsal(scheduler: Any, optimizer: Any, module: Any) -> Any:
    """A copy that drives a stand-in for the optimizer. It shares the module, which may be large."""
    stand_in = object.__new__(type(optimizer))
    memo = {id(each): each for each in (*module.modules(), *module.parameters())}
    memo[id(optimizer)] = memo[id(scheduler.optimizer)] = stand_in  # The latter may be a wrapper.
    vars(stand_in).update(vars(optimizer), param_groups=copy.deepcopy(optimizer.param_groups, memo))
    return copy.deepcopy(scheduler, memo)


def advance(scheduler: Any, epochs: int) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
        for _ in range(epochs):
            scheduler.step()


def tabulate(rule: Rule, scheduler: Any, first: int, last: int, every: int) -> TabulatedLR:
    """Steps ``scheduler`` from the epoch ``first``, where it is, to ``last``."""

    def read() -> list[dict[str, Any]]:
        groups = [read_options(rule, group) for group in scheduler.optimizer.param_groups]
        for own in groups:
            if "betas" in own:
                own["momentum"], own["betas[1]"] = own.pop("betas")
        return groups

    start, rows, moved = read(), [], {"lr"}
    for epoch in range(first, last + 1):
        advance(scheduler, int(epoch > first))
        groups = read()
        rows.append([(own["lr"], own.get("momentum", 0.0)) for own in groups])
        for own, before in zip(groups, start, strict=True):
            moved |= {key for key in own if own[key] != before[key]}
    if others := moved - {"lr", "momentum"}:
        raise ValueError(f"the scheduler changes {min(others)}; only lr and momentum can follow it")
    table = np.array(rows, float).transpose(1, 2, 0)[:, : len(moved)]
    return TabulatedLR(first, len(rows), every, tuple(sorted(moved)), table.tobytes())
