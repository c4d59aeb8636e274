"""Continues the learning rate of one of PyTorch's groups."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from jax import Array

from jaxnative._core.types import Scalar
from jaxnative.optim._base import Optimizer
from jaxnative.optim._groups import LearningRate
from jaxnative.optim._scheduler import LRScheduler

Schedule: TypeAlias = Callable[[Array], Scalar]
"""From the count of earlier steps to the factor on a group's initial rate."""


@dataclasses.dataclass(frozen=True)
class ScaledSchedule:
    initial_lr: float
    factor: Schedule

    def __call__(self, count: Array) -> Scalar:
        return self.initial_lr * self.factor(count)


def _rates(record: Mapping[str, Any]) -> tuple[float, float]:
    """The present and the initial rate. A scheduler records the latter."""
    return float(record["lr"]), float(record.get("initial_lr", record["lr"]))


def read_rate(
    record: Mapping[str, Any], schedule: Schedule | None, scheduler: LRScheduler | None
) -> LearningRate:
    present, initial = _rates(record)
    if schedule is not None:
        return ScaledSchedule(initial, schedule)
    return present if scheduler is None else initial


def is_rate_of(record: Mapping[str, Any], rate: Scalar, within: float = 1e-3) -> bool:
    """Whether ``rate`` is the group's present one."""
    present, initial = _rates(record)
    # A schedule works in float32, whose error near a factor of 0 is an absolute one.
    return math.isclose(rate, present, rel_tol=within, abs_tol=1e-6 * initial)


def is_initial(record: Mapping[str, Any]) -> bool:
    """Whether no scheduler has moved the group's rate."""
    return is_rate_of(record, _rates(record)[1])


def discrepancy(
    records: Sequence[Mapping[str, Any]], optimizer: Optimizer[Any], state: Any
) -> str | None:
    """How a rate would depart from the course that the checkpoint was on, if one would."""
    for index, (record, rate) in enumerate(zip(records, optimizer.get_last_lr(state), strict=True)):
        if record["params"] and (message := _departure(record, rate, optimizer, int(state.count))):
            return f"in group {index}, {message}"
    return None


def _departure(
    record: Mapping[str, Any], rate: Scalar, optimizer: Optimizer[Any], count: int
) -> str | None:
    present, initial = _rates(record)
    if optimizer.scheduler is None and not callable(vars(optimizer)["lr"]):
        if is_initial(record):
            return None
        return (
            f"a scheduler has moved lr from {initial:.4g} to {present:.4g}, where it will now "
            "stay; pass schedule= or scheduler=, and count=, to continue it"
        )
    if is_rate_of(record, rate):
        return None
    change = f"lr is {present:.4g} in the checkpoint, but will be {rate:.4g}"
    if optimizer.scheduler is not None:
        return f"{change} at a count of {count}; check scheduler and count"
    cause = "check schedule and count"
    if initial and is_rate_of(record, rate / initial):
        cause = "schedule must return a factor on the initial rate, and not the rate"
    return f"{change}, which is the initial {initial:.4g} times schedule({count}); {cause}"
