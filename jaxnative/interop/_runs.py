"""Moves a live module, optimizer, scheduler and scaler together, matching tensors by identity."""

from __future__ import annotations

import copy
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
from jax import Array
from jax.tree_util import keystr

from jaxnative._core.errors import entry_point
from jaxnative.interop._matching import Link, TorchGroup
from jaxnative.interop._modules import Tensors, check_fit, module_tensors, overwrite
from jaxnative.interop._optimizers import check_rule, check_state, read_optimizer, write_optimizer
from jaxnative.interop._plateaus import plateau_progress
from jaxnative.interop._records import RULES, Rule, read_options
from jaxnative.interop._scalers import scaler_from_torch, scaler_to_torch
from jaxnative.interop._schedulers import catch_up, check_scheduler, position, read_scheduler
from jaxnative.interop._schedules import is_initial
from jaxnative.interop._tables import rehearsal
from jaxnative.interop._tensors import from_torch
from jaxnative.optim import GradScaler, Optimizer
from jaxnative.optim._state import Parameters
from jaxnative.optim.lr_scheduler import ReduceLROnPlateau

if TYPE_CHECKING:
    import torch


class Run(NamedTuple):
    """All that a training run needs. ``run._replace(params=...)`` gives a later one.

    Attributes:
        params: The parameters that require a gradient, as in ``export.from_torch``'s model.
        buffers: The buffers and the frozen parameters, likewise.
        opt: The optimizer, with its scheduler.
        state: The optimizer's state.
        scaler: The loss scaler, or None.
    """

    params: dict[str, Array]
    buffers: dict[str, Array]
    opt: Optimizer[Any]
    state: Any
    scaler: GradScaler | None = None


@entry_point
def run_from_torch(
    module: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    scheduler: torch.optim.lr_scheduler.LRScheduler | None = None,
    scaler: torch.amp.GradScaler | None = None,
    steps: int | None = None,
    *,
    every: int | None = None,
    count: int | None = None,
) -> Run:
    """Copies a PyTorch run as it stands between two steps, and leaves it unchanged.

    Args:
        steps: How many steps the run has in all, counting those made. A scheduler that calls a
            Python function, as Hugging Face's do, is tabulated that far.
        every: How many of the optimizer's steps there are to one of the scheduler's. By default 1.
        count: How many steps have been made, skipped ones too. By default the run is at the start
            of the scheduler's epoch.

    >>> import torch
    >>> net = torch.nn.Linear(4, 2)
    >>> run = interop.run_from_torch(net, torch.optim.SGD(net.parameters(), lr=0.5))
    >>> list(run.params), run.opt.get_last_lr(run.state)
    (['weight', 'bias'], [0.5])
    """
    rule, tensors, groups = _inspect(module, optimizer, scaler)
    options = [read_options(rule, group.record) for group in groups]
    ours = None
    if scheduler is not None:
        check_scheduler(scheduler, optimizer, has_plateau=False)
        trial = rehearsal(scheduler, optimizer, module)
        every, count = position(trial, every, count)
        ours, rates = read_scheduler(rule, trial, every, steps)
        options = [own | {"lr": lr} for own, lr in zip(options, rates, strict=True)]
    elif moved := [own for own in optimizer.param_groups if not is_initial(own)]:
        warnings.warn(
            f"run_from_torch: a scheduler has moved lr to {moved[0]['lr']:.4g}, where it will now "
            "stay; pass scheduler= to continue it",
            stacklevel=3,
        )
    params, buffers = from_torch(tensors)
    stored = optimizer.state_dict()["state"]
    opt, state = read_optimizer(rule, stored, Parameters(params), groups, options, ours, count)
    scaling = None if scaler is None else scaler_from_torch(scaler.state_dict())
    return Run(params, buffers, opt, state, scaling)


@entry_point
def run_to_torch(
    run: Run,
    module: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    scheduler: torch.optim.lr_scheduler.LRScheduler | None = None,
    scaler: torch.amp.GradScaler | None = None,
    *,
    plateau: ReduceLROnPlateau | None = None,
) -> None:
    """Writes a run into PyTorch's objects, which go on as if they had made its steps.

    They may be those that the run came from, or new ones. A refusal leaves them all unchanged.

    Args:
        plateau: The counterpart of ``scheduler``, if that is a ``ReduceLROnPlateau``.

    >>> import torch
    >>> net = torch.nn.Linear(1, 1, bias=False)
    >>> optimizer = torch.optim.SGD(net.parameters())
    >>> run = interop.run_from_torch(net, optimizer)
    >>> interop.run_to_torch(run._replace(params={"weight": jnp.ones((1, 1))}), net, optimizer)
    >>> net.weight.item()
    1.0
    """
    if not isinstance(run, Run):
        raise TypeError(f"run must be an interop.Run, got a {type(run).__name__}")
    for path, leaf in jax.tree.leaves_with_path(run):
        if isinstance(leaf, Array) and leaf.is_deleted():
            raise ValueError(f"run{keystr(path)} was donated; put in the new arrays with _replace")
    rule, (params, buffers), groups = _inspect(module, optimizer, scaler)
    check_state(run.opt, run.state)
    check_rule(run.opt, rule)
    check_fit("run.params", run.params, params)
    check_fit("run.buffers", run.buffers, buffers)
    if scaler is not None and scaler.is_enabled() and not (run.scaler and run.scaler.enabled):
        raise ValueError("scaler is enabled, but the run has no enabled scaler to write to it")
    if scheduler is not None or plateau is not None:
        check_scheduler(scheduler, optimizer, has_plateau=plateau is not None)

    saved = write_optimizer(run.opt, run.state, Parameters(run.params), groups)
    trained = {link.number for group in groups for link in group.links}
    saved["state"] |= {n: x for n, x in optimizer.state_dict()["state"].items() if n not in trained}
    records = saved["param_groups"]
    if scheduler is not None and plateau is not None:
        rates = [float(x) for x in plateau.get_last_lr([own["lr"] for own in records])]
        scheduler.load_state_dict(plateau_progress(plateau) | {"_last_lr": rates})
        records = [own | {"lr": lr} for own, lr in zip(records, rates, strict=True)]
    elif scheduler is not None:
        epoch = int(run.state.count) // getattr(run.opt.scheduler, "every", 1)
        records = catch_up(scheduler, optimizer, module, epoch, records)
    optimizer.load_state_dict(saved | {"param_groups": records})
    overwrite(params | buffers, {**run.params, **run.buffers})
    if scaler is not None and run.scaler is not None:
        scaler.load_state_dict(scaler_to_torch(run.scaler))


def _inspect(
    module: Any, optimizer: Any, scaler: Any
) -> tuple[Rule, tuple[Tensors, Tensors], list[TorchGroup]]:
    import torch

    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got a {type(module).__name__}")
    if not isinstance(scaler, torch.amp.GradScaler | None):
        kind = type(scaler)
        raise TypeError(f"scaler must be PyTorch's, got a {kind.__module__}.{kind.__name__}")
    kind = type(optimizer)  # A subclass may have another rule.
    if kind.__name__ not in RULES or kind is not getattr(torch.optim, kind.__name__):
        hint = "; if it only wraps one, pass its .optimizer" * hasattr(optimizer, "optimizer")
        raise TypeError(
            f"optimizer must be one of torch.optim's {', '.join(RULES)}, "
            f"got a {kind.__module__}.{kind.__name__}{hint}"
        )
    params, buffers = module_tensors(module)
    return RULES[kind.__name__], (params, buffers), _groups(optimizer, params)


def _groups(optimizer: torch.optim.Optimizer, params: Tensors) -> list[TorchGroup]:
    """The optimizer's groups, less their frozen parameters, which no step changes."""
    if not params:
        raise ValueError("the module has no parameter that requires a gradient")
    waiting = {id(tensor): name for name, tensor in params.items()}
    groups = []
    for index, record in enumerate(optimizer.state_dict()["param_groups"]):
        links = []
        for number, x in zip(
            record["params"], optimizer.param_groups[index]["params"], strict=True
        ):
            if not x.requires_grad:
                continue
            if (name := waiting.pop(id(x), None)) is None:
                raise ValueError(
                    f"the optimizer's group {index} has a parameter of shape {tuple(x.shape)} that "
                    "is listed twice, or is not the module's; a ModuleDict can join several modules"
                )
            links.append(Link(number, name, name, tuple(range(x.ndim))))
        names = frozenset(link.name for link in links)
        groups.append(TorchGroup(tuple(links), copy.deepcopy(record), names))
    if waiting:
        raise ValueError(
            f"the optimizer lacks {min(waiting.values())!r}, which requires a gradient; freeze it "
            "with requires_grad_(False), or move each optimizer with optimizer_from_torch"
        )
    return groups
