"""Converts the ``state_dict`` of one of ``torch.optim``'s optimizers."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
from jax import Array

from jaxnative._core.errors import entry_point
from jaxnative._core.types import Tree
from jaxnative.interop._entries import (
    build_state,
    check_transposes,
    moment_dtype_for,
    read_entry,
    write_entries,
)
from jaxnative.interop._matching import Link, Rename, TorchGroup, Transpose, link_groups
from jaxnative.interop._records import (
    Record,
    Rule,
    build_optimizer,
    foreign_options,
    read_options,
    records_of,
    rule_of,
    write_record,
)
from jaxnative.interop._schedules import Schedule, discrepancy, read_rate
from jaxnative.optim._adafactor import Adafactor
from jaxnative.optim._base import Optimizer, options_at, resolve_groups
from jaxnative.optim._scheduler import LRScheduler
from jaxnative.optim._slots import Options, S
from jaxnative.optim._state import Parameters
from jaxnative.optim.lr_scheduler._options import whole


@entry_point
def optimizer_from_torch(
    state_dict: Record,
    params: Tree,
    names: Iterable[str] | None = None,
    *,
    rename: Rename | None = None,
    transpose: Transpose | None = None,
    decoupled_weight_decay: bool | None = None,
    schedule: Schedule | None = None,
    scheduler: LRScheduler | None = None,
    count: int | None = None,
) -> tuple[Optimizer[Any], Any]:
    """The optimizer and state that continue a saved PyTorch optimizer's run on ``params``.

    Parameters are matched by dotted name, less what PyTorch's wrappers add, such as ``module.``.
    Warns if the learning rate will not go on as the checkpoint's was going.

    Args:
        names: The checkpoint's parameter names in its own order, if it does not name them.
        rename: From a name in PyTorch to the leaf's, as a mapping or a function.
        transpose: The leaves that are stored transposed here: their names, a mapping from name
            to the axes for ``jnp.transpose``, or a function of ``(name, leaf)`` that returns
            either a bool or the axes.
        decoupled_weight_decay: True for AdamW and False for Adam, if the checkpoint does not say.
        schedule: As for ``LambdaLR``, the factor on each group's initial rate at a given count.
        scheduler: In place of that, one of ``optim.lr_scheduler``'s, as at the start of the run.
            With neither, each group keeps the rate that it has now.
        count: How many steps the schedule has taken: PyTorch's ``last_epoch``, times ``every``.

    >>> import torch
    >>> model = torch.nn.Linear(4, 2)
    >>> saved = torch.optim.AdamW(model.named_parameters(), lr=0.5).state_dict()
    >>> opt, state = interop.optimizer_from_torch(saved, interop.from_torch(model.state_dict()))
    >>> opt.lr, state.exp_avg["weight"].shape
    (0.5, (2, 4))
    """
    records = records_of(state_dict)
    rule = rule_of(records)
    if schedule is not None and scheduler is not None:
        raise ValueError("pass schedule or scheduler, got both")
    if count is None and (schedule is not None or scheduler is not None):
        given = "scheduler" if schedule is None else "schedule"
        raise ValueError(f"{given} needs count, the scheduler's last_epoch, but count is None")
    model = Parameters(params)
    groups = link_groups(records, _by_name(model), names, rename, transpose)
    options = [
        read_options(rule, record, decoupled_weight_decay)
        | {"lr": read_rate(record, schedule, scheduler)}
        for record in records
    ]
    opt, state = read_optimizer(rule, state_dict["state"], model, groups, options, scheduler, count)
    if foreign := foreign_options(rule, records):
        warnings.warn(
            f"optimizer_from_torch: the checkpoint is read as {type(opt).__name__}'s, which "
            f"ignores its {foreign}",
            stacklevel=3,
        )
    if message := discrepancy(records, opt, state):
        warnings.warn(f"optimizer_from_torch: {message}", stacklevel=3)
    return opt, state


def read_optimizer(
    rule: Rule,
    stored: Mapping[Any, Record],
    model: Parameters,
    groups: Sequence[TorchGroup],
    options: Sequence[Options],
    scheduler: LRScheduler | None,
    count: int | None,
) -> tuple[Optimizer[Any], Any]:
    """The optimizer and its state, once the parameters are matched."""
    links = _links(groups, model)
    entries = [read_entry(rule, stored, *pair) for pair in zip(links, model.leaves, strict=True)]
    dtype, outline = moment_dtype_for(model, entries), model.build(model.map(_outline))
    groups = [dataclasses.replace(group, outline=outline) for group in groups]
    optimizer = build_optimizer(rule, groups, options, scheduler=scheduler, moment_dtype=dtype)
    check_transposes(optimizer, model, links)
    if count is None:
        count = max(entry.get("step", 0) for entry in entries)
    return optimizer, build_state(optimizer, model, entries, whole(0)("count", count))


def _outline(leaf: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)


def _links(groups: Sequence[TorchGroup], model: Parameters) -> list[Link]:
    """Each leaf's link."""
    links, names = {link.name: link for group in groups for link in group.links}, model.names()
    if unlinked := links.keys() ^ set(names):
        raise ValueError(f"only one of state and the optimizer's checkpoint has {min(unlinked)!r}")
    return [links[name] for name in names]


def _by_name(model: Parameters) -> dict[str, Array]:
    names = model.names()
    leaves = dict(zip(names, model.leaves, strict=True))
    if len(leaves) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"{model.name} has two leaves named {repeated!r}")
    return leaves


@entry_point
def optimizer_to_torch(
    optimizer: Optimizer[S],
    state: S,
    *,
    params: Tree = None,
    like: Record | None = None,
    names: Iterable[str] | None = None,
    rename: Rename | None = None,
    transpose: Transpose | None = None,
) -> dict[str, Any]:
    """A ``state_dict`` for the ``load_state_dict`` of the optimizer's namesake in PyTorch.

    PyTorch loads by position, so the order matters. An optimizer from ``optimizer_from_torch``
    remembers its checkpoint's. For any other, pass ``like``; or else build PyTorch's optimizer in
    the order of the result's ``param_names``.

    Args:
        params: Needed only if the run began in JAX and its state does not mirror them, as with
            Adafactor, or SGD without momentum.
        like: The ``state_dict()`` of the optimizer that will load the result.
        names, rename, transpose: How ``like`` is matched, as in ``optimizer_from_torch``.

    >>> opt = optim.AdamW()
    >>> saved = interop.optimizer_to_torch(opt, opt.init({"w": jnp.ones(2), "b": jnp.ones(1)}))
    >>> saved["param_groups"][0]["param_names"]
    ['b', 'w']
    """
    check_state(optimizer, state)
    groups = [group.select for group in optimizer.groups if isinstance(group.select, TorchGroup)]
    model = _mirrored(optimizer, state, groups) if params is None else Parameters(params)
    leaves = _by_name(model)
    if like is not None:
        records = records_of(like)
        check_rule(optimizer, rule_of(records))
        groups = link_groups(records, leaves, names, rename, transpose)
    elif names is not None or rename is not None:
        raise ValueError("names and rename say how to match like, but like is None")
    elif not groups or transpose is not None:
        records = _own_records(list(leaves), resolve_groups(optimizer, model).membership)
        groups = link_groups(records, leaves, None, None, transpose)
    return write_optimizer(optimizer, state, model, groups)


def check_state(optimizer: Optimizer[Any], state: Any) -> None:
    if not isinstance(optimizer, Optimizer):
        kind = type(optimizer)
        raise TypeError(f"expected jaxnative's optimizer, got a {kind.__module__}.{kind.__name__}")
    optimizer._slots.check_type(state)


def check_rule(optimizer: Optimizer[Any], rule: Rule) -> None:
    if optimizer._slots is not rule._slots:
        raise ValueError(
            f"the optimizer is {type(optimizer).__name__}, but PyTorch's is {rule.__name__}"
        )


def write_optimizer(
    optimizer: Optimizer[Any], state: Any, model: Parameters, groups: Sequence[TorchGroup]
) -> dict[str, Any]:
    """The ``state_dict``, once the parameters are matched."""
    rule, links = type(optimizer), _links(groups, model)
    check_transposes(optimizer, model, links)
    membership, options = resolve_groups(optimizer, model)
    options = options_at(optimizer, options, state.count)
    own = {name: options[group] for name, group in zip(model.names(), membership, strict=True)}
    records = [
        write_record(rule, group, {name: own[name] for name in sorted(group.names)})
        for group in groups
    ]
    return {"state": write_entries(rule, model, state, links), "param_groups": records}


def _mirrored(optimizer: Optimizer[Any], state: Any, groups: Sequence[TorchGroup]) -> Parameters:
    """A tree with the names and shapes of the parameters."""
    slot = optimizer._slots.trees[0]
    model = Parameters(getattr(state, slot), f"state.{slot}")
    if len(model.leaves) == len(state.steps) and not isinstance(optimizer, Adafactor):
        return model
    if not groups:
        raise ValueError(
            f"this {type(state).__name__} does not mirror the parameters; pass params="
        )
    return Parameters(groups[0].outline)


def _own_records(names: list[str], membership: tuple[int, ...]) -> list[Record]:
    """A record for each group that has members, which are numbered as PyTorch would."""
    records: list[Record] = []
    start = 0
    for group in sorted(set(membership)):
        members = [name for name, own in zip(names, membership, strict=True) if own == group]
        records.append({"params": list(range(start, start + len(members))), "param_names": members})
        start += len(members)
    return records
