"""Moves a live module, optimizer, scheduler and scaler together, matching tensors by identity."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
from jax import Array
from jax.tree_util import keystr

from jaxnative._core.errors import entry_point
from jaxnative.interop._matching import Link, TorchGroup
from jaxnative.interop._modules import (
    Tensors,
    check_fit,
    dtypes_of,
    module_tensors,
    overwrite,
    refuse_shared_memory,
)
from jaxnative.interop._optimizers import check_rule, check_state, read_optimizer, write_optimizer
from jaxnative.interop._plateaus import plateau_progress
from jaxnative.interop._records import RULES, Rule, check_decay, read_options
from jaxnative.interop._scalers import scaler_from_torch, scaler_to_torch
from jaxnative.interop._schedulers import (
    advance_to_epoch,
    check_scheduler,
    read_progress,
    read_scheduler,
)
from jaxnative.interop._schedules import has_scheduler
from jaxnative.interop._tables import trial_copy
from jaxnative.interop._tensors import from_torch
from jaxnative.optim import GradScaler, Optimizer
from jaxnative.optim._base.optimizer import is_scheduled
from jaxnative.optim._state.parameters import Parameters
from jaxnative.optim.lr_scheduler import ReduceLROnPlateau

if TYPE_CHECKING:
    import torch

_LEFT_OUT = (
    "{} has a schedule; pass scheduler= to continue it, or keep_lr=True to stay at the present "
    "rates"
)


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
    keep_lr: bool = False,
) -> Run:
    """Copies a PyTorch run as it stands between two steps, and leaves it unchanged.

    Args:
        module: Holds every parameter that ``optimizer`` trains. A ``ModuleDict`` can join several.
        optimizer: One of ``torch.optim``'s own, with no step hooks.
        scheduler: Its scheduler. Needed if it has one, but for a ``ReduceLROnPlateau``.
        scaler: The loss scaler, if there is one.
        steps: How many steps the run has in all, counting those made. A scheduler that calls a
            Python function, as Hugging Face's do, is tabulated that far.
        every: How many of the optimizer's steps there are to one of the scheduler's. Needed
            unless the optimizer's step counts show that it is 1; SGD and Muon keep none.
        count: How many steps have been made, skipped ones too. By default the run is at the start
            of the scheduler's epoch.
        keep_lr: Leave out the run's scheduler, so that each group keeps the rate that it has now.

    Returns:
        The run, with copies of the weights and of the optimizer's state.

    >>> import torch
    >>> net = torch.nn.Linear(4, 2)
    >>> run = interop.run_from_torch(net, torch.optim.SGD(net.parameters(), lr=0.5))
    >>> list(run.params), run.opt.get_last_lr(run.state)
    (['weight', 'bias'], [0.5])
    """
    rule, (trained, others) = _rule(module, optimizer, scaler), module_tensors(module)
    refuse_shared_memory(trained, others)
    _refuse_hooks(optimizer, trained)
    groups = _groups(optimizer, trained)
    options = [read_options(rule, group.record) for group in groups]
    ours = None
    if scheduler is not None:
        if keep_lr:
            raise ValueError("pass scheduler or keep_lr, got both")
        check_scheduler(scheduler, optimizer, has_plateau=False)
        trial = trial_copy(scheduler, optimizer, module)
        every, count = read_progress(trial, every, count)
        ours, rates = read_scheduler(rule, trial, every, steps)
        options = [own | {"lr": lr} for own, lr in zip(options, rates, strict=True)]
    elif has_scheduler(optimizer.param_groups) and not keep_lr:
        raise ValueError(_LEFT_OUT.format("the optimizer"))
    params, buffers = from_torch((trained, others), tied="copy")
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
    keep_lr: bool = False,
) -> None:
    """Writes a run into PyTorch's objects, which go on as if they had made its steps.

    They may be those that the run came from, or new ones. A refusal leaves them all unchanged.

    Args:
        run: The run as it is now.
        module: Gets ``run.params`` and ``run.buffers``, in its own dtypes and on its own devices.
        optimizer: The namesake of ``run.opt``. It gets that one's options and state.
        scheduler: Is stepped up to the run's count. Needed if either side has a schedule.
        scaler: Gets the state of ``run.scaler``.
        plateau: The counterpart of ``scheduler``, if that is a ``ReduceLROnPlateau``.
        keep_lr: Write the run's present rates, and leave any schedule behind.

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
    rule, (params, buffers) = _rule(module, optimizer, scaler), module_tensors(module)
    refuse_shared_memory(params, buffers)
    # A converted model keeps a parameter that it never uses among its buffers.
    held = run.buffers if isinstance(run.buffers, Mapping) else {}
    unused = {name: params.pop(name) for name in list(params) if name in held}
    groups, buffers = _groups(optimizer, params, unused), buffers | unused
    check_state(run.opt, run.state)
    check_rule(run.opt, rule)
    check_fit("run.params", run.params, params)
    check_fit("run.buffers", run.buffers, buffers)
    if scaler is not None and scaler.is_enabled() and not (run.scaler and run.scaler.enabled):
        raise ValueError("scaler is enabled, but the run has no enabled scaler to write to it")
    if scheduler is not None or plateau is not None:
        check_scheduler(scheduler, optimizer, has_plateau=plateau is not None)
    has_schedule = is_scheduled(run.opt) or has_scheduler(optimizer.param_groups)
    if has_schedule and (scheduler is None or plateau is not None) and not keep_lr:
        raise ValueError(_LEFT_OUT.format("the run or the optimizer"))

    saved = write_optimizer(run.opt, run.state, Parameters(run.params), groups, dtypes_of(params))
    if type(optimizer).__name__ == "AdamW":
        check_decay(saved["param_groups"], "AdamW")
    trained = {link.number for group in groups for link in group.links}
    saved["state"] |= {n: x for n, x in optimizer.state_dict()["state"].items() if n not in trained}
    records = saved["param_groups"]
    if scheduler is not None and plateau is not None:
        rates = [float(x) for x in plateau.get_last_lr([own["lr"] for own in records])]
        scheduler.load_state_dict(plateau_progress(plateau) | {"_last_lr": rates})
        records = [own | {"lr": lr} for own, lr in zip(records, rates, strict=True)]
    elif scheduler is not None:
        epoch = int(run.state.count) // getattr(run.opt.scheduler, "every", 1)
        stepped = [index for index, group in enumerate(groups) if group.links]
        records = advance_to_epoch(scheduler, optimizer, module, epoch, records, stepped)
    optimizer.load_state_dict(saved | {"param_groups": records})
    overwrite(params | buffers, {**run.params, **run.buffers})
    if scaler is not None and run.scaler is not None:
        scaler.load_state_dict(scaler_to_torch(run.scaler))


def _rule(module: Any, optimizer: Any, scaler: Any) -> Rule:
    """The class here that matches ``optimizer``. Refuses arguments that are not PyTorch's."""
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
    return RULES[kind.__name__]


def _refuse_hooks(optimizer: torch.optim.Optimizer, params: Tensors) -> None:
    """Refuses Python code that PyTorch runs around a step, and JAX would not."""
    from torch.optim import optimizer as registry

    step = vars(optimizer).get("step")  # A scheduler puts a wrapper of its own here.
    hooks = {
        "a step hook": optimizer._optimizer_step_pre_hooks | optimizer._optimizer_step_post_hooks,
        "a global step hook": (
            registry._global_optimizer_pre_hooks | registry._global_optimizer_post_hooks
        ),
        "a hook in place of its step method": (
            step is not None and getattr(step, "__wrapped__", None) is not type(optimizer).step
        ),
    } | {
        f"a post-accumulate hook on {name!r}": tensor._post_accumulate_grad_hooks
        for name, tensor in params.items()
    }
    if found := [kind for kind, present in hooks.items() if present]:
        raise ValueError(
            f"the optimizer has {found[0]}, which cannot move; remove it, and do its work in your "
            "JAX step"
        )


def _groups(
    optimizer: torch.optim.Optimizer, params: Tensors, unused: Tensors | None = None
) -> list[TorchGroup]:
    """The optimizer's groups, less their frozen and unused parameters, which no step changes."""
    if not params:
        raise ValueError("the module has no parameter that requires a gradient")
    waiting = {id(tensor): name for name, tensor in params.items()}
    idle, groups = set(map(id, (unused or {}).values())), []
    for index, record in enumerate(optimizer.state_dict()["param_groups"]):
        links = []
        for number, x in zip(
            record["params"], optimizer.param_groups[index]["params"], strict=True
        ):
            if not x.requires_grad or id(x) in idle:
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
