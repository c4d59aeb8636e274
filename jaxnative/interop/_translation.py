"""Finds jaxnative's equivalent of a live PyTorch scheduler."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from jaxnative.optim import lr_scheduler
from jaxnative.optim.lr_scheduler._base import Curve

_FROM_ATTRIBUTES = (
    "ConstantLR CosineAnnealingLR CosineAnnealingWarmRestarts ExponentialLR LinearLR PolynomialLR "
    "StepLR"
).split()


def translate(scheduler: Any, every: int) -> Curve | None:
    """None for a scheduler that calls a Python function, is of another class, or nests deeply."""
    name = _name(scheduler)
    if name in ("SequentialLR", "ChainedScheduler"):
        options = _combined_options(scheduler)
    elif name == "OneCycleLR":
        options = _one_cycle_options(scheduler)
    elif name == "CyclicLR":
        options = _cyclic_options(scheduler)
    else:
        options = _plain_options(scheduler)
    return None if options is None else getattr(lr_scheduler, name)(**options, every=every)


def first_part(scheduler: Any) -> Any:
    """A chain keeps no position or initial rates of its own."""
    return first_part(scheduler._schedulers[0]) if hasattr(scheduler, "_schedulers") else scheduler


def epoch_of(scheduler: Any) -> int:
    if hasattr(scheduler, "last_epoch"):
        return int(scheduler.last_epoch)
    return epoch_of(scheduler._schedulers[0])


def _name(scheduler: Any) -> str:
    kind = type(scheduler)
    return kind.__name__ if kind.__module__ == "torch.optim.lr_scheduler" else ""


def _plain_options(scheduler: Any) -> dict[str, Any] | None:
    name = _name(scheduler)
    if name == "MultiStepLR":
        return {"milestones": sorted(scheduler.milestones.elements()), "gamma": scheduler.gamma}
    if name not in _FROM_ATTRIBUTES:
        return None
    names = {field.name for field in dataclasses.fields(getattr(lr_scheduler, name))}
    return {name: getattr(scheduler, name) for name in names - {"every", "last_epoch"}}


def _combined_options(scheduler: Any) -> dict[str, Any] | None:
    """Cycles are left out: what they do together depends on the order in which they were made."""
    parts = scheduler._schedulers
    if any(_plain_options(own) is None or own.base_lrs != parts[0].base_lrs for own in parts):
        return None
    options = {"schedulers": [translate(part, 1) for part in parts]}
    if _name(scheduler) == "SequentialLR":
        return options | {"milestones": scheduler._milestones}
    return options if len({part.last_epoch for part in parts}) == 1 else None


def _floats(values: Any) -> list[float]:
    return [float(value) for value in values]


def _cyclic_options(scheduler: Any) -> dict[str, Any] | None:
    if scheduler._scale_fn_custom is not None:
        return None
    up = round(scheduler.total_size * scheduler.step_ratio, 6)
    lists = ["base_lr", "max_lr", *["base_momentum", "max_momentum"] * scheduler.cycle_momentum]
    return {
        "step_size_up": up,
        "step_size_down": scheduler.total_size - up,
        **{name: getattr(scheduler, name) for name in ("mode", "gamma", "cycle_momentum")},
        **{name: _floats(getattr(scheduler, f"{name}s")) for name in lists},
    }


def _one_cycle_options(scheduler: Any) -> dict[str, Any] | None:
    """PyTorch keeps the rates that the factors gave, in the groups, and not the factors."""
    groups, phases = scheduler.optimizer.param_groups, scheduler._schedule_phases

    def column(key: str) -> list[float]:
        return _floats(group[key] for group in groups)

    if any("max_lr" not in group for group in groups):
        raise ValueError(
            "a group was added after this OneCycleLR was made, which cannot step it in PyTorch "
            "either; make the scheduler anew"
        )
    rates = list(zip(column("max_lr"), column("initial_lr"), column("min_lr"), strict=True))
    peak, first, last = max(rates)
    if not last or not np.allclose(rates, np.outer(column("max_lr"), max(rates)) / peak, 1e-6, 0):
        return None
    lists = ["max_lr", *["base_momentum", "max_momentum"] * scheduler.cycle_momentum]
    return {
        "total_steps": scheduler.total_steps,
        "pct_start": (phases[0]["end_step"] + 1) / scheduler.total_steps,
        "anneal_strategy": scheduler._anneal_func_type,
        "cycle_momentum": scheduler.cycle_momentum,
        "div_factor": peak / first,
        "final_div_factor": first / last,
        "three_phase": len(phases) == 3,
        **{name: column(name) for name in lists},
    }
