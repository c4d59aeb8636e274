"""Takes over from a live PyTorch scheduler, and hands back to one."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

from jaxnative.interop._records import Record, Rule
from jaxnative.interop._schedules import initial_rate_of_added_group, is_rate_of, scheduled_rate
from jaxnative.interop._tables import advance, tabulate, trial_copy
from jaxnative.interop._translation import epoch_of, first_part, translate
from jaxnative.optim._options.checks import whole
from jaxnative.optim._schedules.scheduler import LAST_EPOCH, LRScheduler
from jaxnative.optim.lr_scheduler._base import Curve

_MOST_TABULATED = 2**22
"""Stepping PyTorch's scheduler so often takes about a minute."""


def check_scheduler(scheduler: Any, optimizer: Any, *, has_plateau: bool) -> None:
    from torch.optim import lr_scheduler

    kind = type(scheduler)
    if has_plateau != isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
        raise TypeError(
            f"scheduler is a {kind.__name__}. A ReduceLROnPlateau has state of its own: convert it "
            "with plateau_from_torch, and give run_to_torch both, as scheduler= and plateau="
        )
    if not isinstance(scheduler, lr_scheduler.LRScheduler):
        hint = "; if it only wraps one, pass its .scheduler" * hasattr(scheduler, "scheduler")
        raise TypeError(
            "scheduler must be a torch.optim.lr_scheduler.LRScheduler, "
            f"got a {kind.__module__}.{kind.__name__}{hint}"
        )
    if scheduler.optimizer.param_groups is not optimizer.param_groups:
        raise ValueError("scheduler drives another optimizer than the one given")


def read_progress(scheduler: Any, every: int | None, count: int | None) -> tuple[int, int]:
    """``every`` and ``count``: the optimizer's steps in an epoch, and the steps made so far.

    PyTorch's optimizer does not count skipped steps, so its counts are only a lower bound.
    """
    entries, epoch = scheduler.optimizer.state.values(), epoch_of(scheduler)
    updates = max((int(entry.get("step", 0)) for entry in entries), default=0)
    if every is None and updates > epoch:
        raise ValueError(
            f"the optimizer has made {updates} steps, but the scheduler {epoch}; pass every=, the "
            "steps in an epoch, or 1 if the scheduler only began later"
        )
    # A small shortfall is put down to skipped steps. At half or more, the scheduler may instead be
    # advancing more often than the optimizer.
    if every is None and 2 * updates <= epoch:
        raise ValueError(
            f"the optimizer has counted {updates} steps and the scheduler {epoch}, which does not "
            f"show how often this {type(scheduler).__name__} advances; pass every=1 if it does at "
            "each step, or else the steps in an epoch"
        )
    period = whole(1)("every", 1 if every is None else every)
    first, last = epoch * period, (epoch + 1) * period - 1
    if count is None and (period == 1 or updates <= first):
        return period, first
    if count is None or not first <= whole(0)("count", count) <= last:
        raise ValueError(
            f"the scheduler is in epoch {epoch}, so count, the steps made, must be from {first} to "
            f"{last}, got {count}"
        )
    return period, int(count)


def read_scheduler(
    rule: Rule, scheduler: Any, every: int, steps: int | None
) -> tuple[LRScheduler, list[float]]:
    """The equivalent scheduler here, and each group's initial rate. May step ``scheduler``."""
    groups, epoch = scheduler.optimizer.param_groups, epoch_of(scheduler)
    # A group that was just added has no last rate.
    for index, (group, rate) in enumerate(zip(groups, scheduler.get_last_lr(), strict=False)):
        if not is_rate_of(group, float(rate)):
            raise ValueError(
                f"in group {index}, lr is {group['lr']:.4g}, but the scheduler last gave "
                f"{rate:.4g}; load the state of both after making both, and join several "
                "schedulers in a ChainedScheduler"
            )
    last = None if steps is None else whole(epoch * every, LAST_EPOCH)("steps", steps) // every
    ours = translate(scheduler, every)
    if ours is not None and (rates := _initial_rates(ours, scheduler, epoch * every)):
        return ours, rates
    if last is None:
        reason = "has no formula here" if ours is None else "has left its formula's course"
        raise ValueError(
            f"this {type(scheduler).__name__} {reason}, and must be tabulated; pass steps=, the "
            "number of steps that the run has in all"
        )
    if last - epoch > _MOST_TABULATED:
        raise ValueError(
            f"steps is {steps}, which leaves {last - epoch} epochs to tabulate, and the limit is "
            f"{_MOST_TABULATED}; for a longer run give optimizer_from_torch a scheduler"
        )
    rates = [float(group.get("initial_lr", group["lr"])) for group in groups]
    return tabulate(rule, scheduler, epoch, last, every), rates


def _initial_rates(ours: Curve, scheduler: Any, count: int) -> list[float] | None:
    """The initial rates with which ``ours`` gives each group's present rate, or None."""
    groups = scheduler.optimizer.param_groups
    rates = [float(rate) for rate in first_part(scheduler).base_lrs]
    if len(rates) < len(groups) and ours._overwrites:
        raise ValueError(
            f"group {len(rates)} was added after this {type(scheduler).__name__} was made, which "
            "cannot step it in PyTorch either; make the scheduler anew"
        )
    for index, group in enumerate(groups):
        rate_from = functools.partial(
            scheduled_rate, ours, count=count, index=index, groups=len(groups)
        )
        if index == len(rates):
            rates.append(initial_rate_of_added_group(group, rate_from))
        if not is_rate_of(group, rate_from(rates[index])):
            return None
    return rates


def advance_to_epoch(
    scheduler: Any,
    optimizer: Any,
    module: Any,
    epoch: int,
    records: Sequence[Record],
    trained: Collection[int],
) -> list[Record]:
    """Steps ``scheduler`` to ``epoch``, if it then gives the rates in ``records``.

    Setting ``last_epoch`` would not do, since most schedulers work from the rate before. Returns
    the records with the scheduler's rates, which are in double precision. ``trained`` lists the
    groups that the run has stepped.
    """
    if (behind := epoch - epoch_of(scheduler)) < 0:
        raise ValueError(
            f"the scheduler is at epoch {epoch_of(scheduler)}, past the run's {epoch}; "
            "make a new optimizer and scheduler"
        )
    advance(trial := trial_copy(scheduler, optimizer, module), behind)
    for index, (group, own) in enumerate(zip(trial.optimizer.param_groups, records, strict=True)):
        if index in trained and not is_rate_of(group, own["lr"]):
            raise ValueError(
                f"in group {index}, the run's lr is {own['lr']:.4g}, but at epoch {epoch} the "
                f"scheduler's is {group['lr']:.4g}; make it as the run's was made, or leave it out "
                "and pass keep_lr=True"
            )
    advance(scheduler, behind)
    groups = optimizer.param_groups
    return [{**own, "lr": group["lr"]} for own, group in zip(records, groups, strict=True)]
