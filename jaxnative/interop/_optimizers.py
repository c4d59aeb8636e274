"""Converts the ``state_dict`` of one of ``torch.optim``'s optimizers."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxnative._core.errors import entry_point
from jaxnative._core.types import Tree
from jaxnative.interop._entries import (
    build_state,
    check_transposes,
    moment_dtype_for,
    read_entry,
    stored_entry,
    write_entries,
)
from jaxnative.interop._matching import Link, Rename, TorchGroup, Transpose, link_groups
from jaxnative.interop._records import (
    Record,
    Rule,
    build_optimizer,
    check_decay,
    read_options,
    records_of,
    refuse_foreign_options,
    rule_of,
    write_record,
)
from jaxnative.interop._schedules import check_matches_checkpoint, has_scheduler, read_rates
from jaxnative.optim._adafactor import Adafactor
from jaxnative.optim._adam import Adam
from jaxnative.optim._base.optimizer import Optimizer, options_at, resolve_groups
from jaxnative.optim._options.checks import whole
from jaxnative.optim._schedules.functions import Schedule
from jaxnative.optim._schedules.scheduler import LAST_EPOCH, LRScheduler
from jaxnative.optim._state.parameters import Parameters
from jaxnative.optim._state.slots import Options, S
from jaxnative.optim.lr_scheduler._base import Curve, Group

_COUNT = whole(0, LAST_EPOCH)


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
    keep_lr: bool = False,
) -> tuple[Optimizer[Any], Any]:
    """The optimizer and state that continue a saved PyTorch optimizer's run on ``params``.

    Parameters are matched by dotted name, less what PyTorch's wrappers add, such as ``module.``.
    If the run had a scheduler, its counterpart must be given, and must give the checkpoint's rates.

    Args:
        state_dict: What the ``state_dict()`` of one of ``torch.optim``'s optimizers gave.
        params: The arrays that it trained, in any pytree.
        names: The checkpoint's parameter names in its own order, if it does not name them.
        rename: From a name in PyTorch to the leaf's, as a mapping or a function.
        transpose: The leaves that are stored transposed here: their names, a mapping from name
            to the axes for ``jnp.transpose``, or a function of ``(name, leaf)`` that returns
            either a bool or the axes.
        decoupled_weight_decay: True for AdamW and False for Adam, if the checkpoint does not say.
        schedule: As for ``LambdaLR``, the factor on each group's initial rate at a given count.
        scheduler: In place of that, one of ``optim.lr_scheduler``'s, as at the start of the run.
        count: How many steps the schedule has taken: PyTorch's ``last_epoch``, times ``every``.
        keep_lr: Drop the run's scheduler, so that each group keeps the rate that it has now.

    Returns:
        The optimizer of the same name, with the checkpoint's groups, and its state.

    >>> import torch
    >>> model = torch.nn.Linear(4, 2)
    >>> saved = torch.optim.AdamW(model.named_parameters(), lr=0.5).state_dict()
    >>> opt, state = interop.optimizer_from_torch(saved, interop.from_torch(model.state_dict()))
    >>> opt.lr, state.exp_avg["weight"].shape
    (0.5, (2, 4))
    """
    records, rule = records_of(state_dict), rule_of(state_dict)
    refuse_foreign_options(rule, records)
    choices = {"schedule": schedule, "scheduler": scheduler, "keep_lr": keep_lr or None}
    given = [name for name, choice in choices.items() if choice is not None]
    if len(given) > 1:
        raise ValueError(f"pass {given[0]} or {given[1]}, got both")
    if not given and has_scheduler(records):
        raise ValueError(
            "the checkpoint's run has a scheduler; pass schedule= or scheduler=, and count=, to "
            "continue it, or keep_lr=True to stay at the present rates"
        )
    if (is_scheduled := bool(given) and not keep_lr) and count is None:
        raise ValueError(f"{given[0]} needs count, the scheduler's last_epoch, but count is None")
    model, idle = Parameters(params), _without_state(state_dict)
    # Until some parameter has state, nothing shows which of them get no gradient.
    idle = idle if len(idle) < sum(len(record["params"]) for record in records) else []
    groups = link_groups(records, _by_name(model), names, rename, transpose, idle)
    rates = read_rates(records, schedule, scheduler, _COUNT("count", count or 0))
    options = [
        read_options(rule, record, decoupled_weight_decay) | {"lr": lr}
        for record, lr in zip(records, rates, strict=True)
    ]
    opt, state = read_optimizer(rule, state_dict["state"], model, groups, options, scheduler, count)
    if is_scheduled:
        current = options_at(opt, resolve_groups(opt, model).options, state.count)
        check_matches_checkpoint(records, current, int(state.count))
    return opt, state


def _without_state(state_dict: Record) -> list[int | str]:
    numbers = (number for record in records_of(state_dict) for number in record["params"])
    return [number for number in numbers if not stored_entry(state_dict["state"], number)]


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
    return optimizer, build_state(optimizer, model, entries, _COUNT("count", count))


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

    PyTorch loads by position, so the order of its parameters must be known. An optimizer from
    ``optimizer_from_torch`` or ``run_from_torch`` remembers it. For any other, pass ``like`` or
    ``names``.

    Args:
        optimizer: One of ``jaxnative.optim``'s.
        state: Its state.
        params: The parameters, in the dtypes that they have in PyTorch. Needed only if the run
            began in JAX and its state does not show them: with Adafactor, with SGD without
            momentum, or with float32 moments that a float16 parameter could not hold.
        like: The ``state_dict()`` of the optimizer that will load the result.
        names: The names of that optimizer's parameters in its own order, group by group.
        rename: From a name in ``like`` to the leaf's, as in ``optimizer_from_torch``.
        transpose: The leaves that are stored transposed here, likewise.

    Returns:
        A dict of ``state`` and ``param_groups``, with CPU tensors and each group's present rate.

    >>> opt = optim.AdamW()
    >>> state = opt.init({"w": jnp.ones(2), "b": jnp.ones(1)})
    >>> interop.optimizer_to_torch(opt, state, names=["w", "b"])["param_groups"][0]["params"]
    [0, 1]
    """
    check_state(optimizer, state)
    groups = [group.select for group in optimizer.groups if isinstance(group.select, TorchGroup)]
    model = (
        _parameters_from_state(optimizer, state, groups) if params is None else Parameters(params)
    )
    leaves = _by_name(model)
    dtypes = {name: leaf.dtype for name, leaf in leaves.items()}
    if params is None and groups:
        dtypes = {}  # The moments go back to the dtypes that they came from.
    elif params is None and _may_hide_dtypes(optimizer, model):
        dtypes = dict.fromkeys(leaves, jnp.float16)
    if like is not None:
        check_rule(optimizer, rule_of(like))
        groups = link_groups(
            records_of(like), leaves, names, rename, transpose, _without_state(like)
        )
    elif rename is not None:
        raise ValueError("rename says how to match like, but like is None")
    elif not groups or names is not None or transpose is not None:
        if names is None and len(leaves) > 1:
            raise ValueError(
                "PyTorch loads state by position, and the order of its optimizer's parameters is "
                "not known; pass like=optimizer.state_dict(), or names= in that order"
            )
        records = _own_records(optimizer, model, list(leaves if names is None else names))
        groups = link_groups(records, leaves, None, None, transpose)
    saved = write_optimizer(optimizer, state, model, groups, dtypes)
    if like is not None and isinstance(optimizer, Adam) and _may_be_adamw(like):
        check_decay(saved["param_groups"], "like, if it is an AdamW's,")
    return saved


def _may_be_adamw(state_dict: Record) -> bool:
    return all(record.get("decoupled_weight_decay") for record in records_of(state_dict))


def _may_hide_dtypes(optimizer: Optimizer[Any], model: Parameters) -> bool:
    """Whether the slots may be wider than their parameters."""
    options = resolve_groups(optimizer, model).options
    return any(own["kahan_sum"] or own["moment_dtype"] is not None for own in options)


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
    optimizer: Optimizer[Any],
    state: Any,
    model: Parameters,
    groups: Sequence[TorchGroup],
    dtypes: Mapping[str, Any],
) -> dict[str, Any]:
    """The ``state_dict``, once the parameters are matched.

    ``dtypes`` has each parameter's dtype in PyTorch, by name.
    """
    rule, links = type(optimizer), _links(groups, model)
    check_transposes(optimizer, model, links)
    membership, options = resolve_groups(optimizer, model)
    options = options_at(optimizer, options, state.count)
    own = {name: options[group] for name, group in zip(model.names(), membership, strict=True)}
    records = [
        write_record(rule, group, {name: own[name] for name in sorted(group.names)})
        for group in groups
    ]
    return {"state": write_entries(rule, model, state, links, dtypes), "param_groups": records}


def _parameters_from_state(
    optimizer: Optimizer[Any], state: Any, groups: Sequence[TorchGroup]
) -> Parameters:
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


def _own_records(optimizer: Optimizer[Any], model: Parameters, names: list[str]) -> list[Record]:
    """A record for each run of ``names`` that share a group, numbered as PyTorch would."""
    membership, options = resolve_groups(optimizer, model)
    group_of = dict(zip(model.names(), membership, strict=True))
    records: list[Record] = []
    numbers = itertools.count()
    for group, run in itertools.groupby(names, lambda name: group_of.get(name, 0)):
        members, lr = list(run), options[group]["lr"]
        record = {"params": [next(numbers) for _ in members], "param_names": members}
        # load_state_dict replaces the param_groups, so they must hold the keys that PyTorch's
        # scheduler keeps there, such as initial_lr.
        if isinstance(optimizer.scheduler, Curve) and not callable(lr):
            record |= optimizer.scheduler._group_keys(Group(lr, group, len(options)))
        records.append(record)
    return records
