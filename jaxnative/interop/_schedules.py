"""Continues the learning rate of one of PyTorch's groups."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array

from jaxnative._core.types import Scalar
from jaxnative.ops._fused.adam_update import real_number
from jaxnative.optim._groups import LearningRate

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


def read_rate(record: Mapping[str, Any], schedule: Schedule | None) -> LearningRate:
    present, initial = _rates(record)
    return present if schedule is None else ScaledSchedule(initial, schedule)


def discrepancy(record: Mapping[str, Any], schedule: Schedule | None, count: int) -> str | None:
    """How the rate would depart from the course that the checkpoint was on, if it would."""
    present, initial = _rates(record)

    def is_present(rate: float) -> bool:
        # A schedule works in float32, whose error near a factor of 0 is an absolute one.
        return math.isclose(rate, present, rel_tol=1e-3, abs_tol=1e-6 * initial)

    if schedule is None:
        if is_present(initial):
            return None
        return (
            f"a scheduler has moved lr from {initial:.4g} to {present:.4g}, where it will now "
            "stay; pass schedule= and count= to continue it"
        )
    factor = float(real_number("the result of schedule", schedule(jnp.int32(count))))
    if is_present(initial * factor):
        return None
    cause = "check schedule and count"
    if is_present(factor):
        cause = "schedule must return a factor on the initial rate, and not the rate"
    return (
        f"lr is {present:.4g} in the checkpoint, but will be {initial * factor:.4g}, which is "
        f"the initial {initial:.4g} times schedule({count}); {cause}"
    )
