"""Continues the learning rate of one of PyTorch's groups."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp

from jaxnative._core.types import Scalar
from jaxnative.optim._groups import LearningRate

# Stored pickles look for ScaledSchedule in this module, so it must stay imported here.
from jaxnative.optim._schedules.functions import ScaledSchedule, Schedule
from jaxnative.optim._schedules.scheduler import LRScheduler
from jaxnative.optim._state.slots import Options

Group: TypeAlias = Mapping[str, Any]
"""One of an optimizer's ``param_groups``."""

_RELATIVE_ERROR = 1e-4


def _rates(group: Group) -> tuple[float, float]:
    """The present and the initial rate. A scheduler records the latter."""
    return float(group["lr"]), float(group.get("initial_lr", group["lr"]))


def has_scheduler(groups: Sequence[Group]) -> bool:
    """Whether a scheduler was ever made for the optimizer, other than a ``ReduceLROnPlateau``."""
    return any("initial_lr" in group for group in groups)


def read_rates(
    groups: Sequence[Group], schedule: Schedule | None, scheduler: LRScheduler | None, count: int
) -> list[LearningRate]:
    """Each group's ``lr`` here: the rate that its schedule starts from, or else its present one."""
    if schedule is None and scheduler is None:
        return [_rates(group)[0] for group in groups]
    rates: list[LearningRate] = []
    for index, group in enumerate(groups):

        def rate_from(lr: float, index: int = index) -> float:
            if schedule is not None:
                return float(ScaledSchedule(lr, schedule)(jnp.int32(count)))
            assert scheduler is not None
            return scheduled_rate(scheduler, lr, count, index, len(groups))

        was_added = "initial_lr" not in group and has_scheduler(groups)
        lr = initial_rate_of_added_group(group, rate_from) if was_added else _rates(group)[1]
        rates.append(lr if schedule is None else ScaledSchedule(lr, schedule))
    return rates


def scheduled_rate(scheduler: LRScheduler, lr: float, count: int, index: int, groups: int) -> float:
    base = {"lr": lr, "momentum": 0.0}
    return float(scheduler.options_at(jnp.int32(count), base, index, groups)["lr"])


def initial_rate_of_added_group(group: Group, rate_from: Callable[[float], float]) -> float:
    """For a group added in mid run, the initial rate that leads to its present one.

    ``rate_from`` is the affine map from an initial rate to the present rate.
    """
    present, floor = float(group["lr"]), rate_from(0.0)
    slope = rate_from(1.0) - floor
    start = (present - floor) / slope if slope else present
    return start if 0 <= start < 1e30 else present


def is_rate_of(group: Group, rate: Scalar) -> bool:
    """Whether ``rate`` is the group's present one."""
    present, initial = _rates(group)
    # A schedule works in float32, whose error near a factor of 0 is an absolute one.
    return math.isclose(rate, present, rel_tol=_RELATIVE_ERROR, abs_tol=1e-7 * initial)


def check_matches_checkpoint(
    groups: Sequence[Group], options: Sequence[Options], count: int
) -> None:
    """Refuses a schedule whose ``options`` at ``count`` are not those that the checkpoint has."""
    for index, (group, own) in enumerate(zip(groups, options, strict=True)):
        if group["params"] and (message := _describe_mismatch(group, own)):
            raise ValueError(
                f"in group {index}, at a count of {count}, {message}. To change course on purpose, "
                "pass keep_lr=True, and then use dataclasses.replace(opt, scheduler=...)"
            )


def _describe_mismatch(group: Group, own: Options) -> str | None:
    (present, initial), rate = _rates(group), float(own["lr"])
    if not is_rate_of(group, rate):
        cause = "check count, and the schedule or the scheduler"
        if initial and is_rate_of(group, rate / initial):
            cause = "a schedule must return a factor on the initial rate, and not the rate"
        return f"lr is {present:.5g} in the checkpoint, but will be {rate:.5g}; {cause}"
    saved, momentum = (
        x["betas"][0] if "betas" in x else x.get("momentum", 0) for x in (group, own)
    )
    if "max_momentum" in group and "momentum" not in own["varying"]:
        return "the checkpoint's scheduler cycles the momentum, but the one given does not"
    if not math.isclose(saved, momentum, rel_tol=_RELATIVE_ERROR):
        return (
            f"the momentum is {float(saved):.5g} in the checkpoint, but will be {momentum:.5g}; "
            "check the scheduler"
        )
    return None
