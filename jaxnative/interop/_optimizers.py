"""Converts the state of ``torch.optim.Adam`` and ``AdamW``."""

import copy
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.dtypes import kind_of
from jaxnative._core.errors import entry_point
from jaxnative._core.types import Tree
from jaxnative._xla.host import to_host
from jaxnative.interop._matching import Link, Rename, TorchGroup, Transpose, link_groups
from jaxnative.interop._schedules import Schedule, discrepancy, read_rate
from jaxnative.interop._tensors import from_torch, to_torch
from jaxnative.ops._fused.adam_update import real_number
from jaxnative.optim._adam import Adam, AdamW
from jaxnative.optim._base import resolve_groups, zero_state
from jaxnative.optim._groups import ParamGroup
from jaxnative.optim._state import AdamState, Parameters

Record = Mapping[str, Any]

_MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")
# Of PyTorch's optimizers, only Adam and AdamW have all of these.
_ADAM_KEYS = ("lr", "betas", "eps", "weight_decay", "amsgrad", "params")
_KERNEL_CHOICES = {"foreach": None, "capturable": False, "differentiable": False, "fused": None}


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
    count: int | None = None,
) -> tuple[Adam, AdamState]:
    """The optimizer and state that continue a PyTorch Adam or AdamW run on ``params``.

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
            Without it, each group keeps the rate that it has now.
        count: How many steps the schedule has taken: the scheduler's ``last_epoch``.

    >>> import torch
    >>> model = torch.nn.Linear(4, 2)
    >>> saved = torch.optim.AdamW(model.named_parameters(), lr=0.5).state_dict()
    >>> opt, state = interop.optimizer_from_torch(saved, interop.from_torch(model.state_dict()))
    >>> opt.lr, state.exp_avg["weight"].shape
    (0.5, (2, 4))
    """
    records = _adam_records(state_dict)
    if schedule is not None and count is None:
        raise ValueError("schedule needs count, the scheduler's last_epoch, but count is None")
    model = Parameters(params)
    groups = link_groups(records, _by_name(model), names, rename, transpose)
    links = {link.name: link for group in groups for link in group.links}
    entries = [
        _read_entry(state_dict["state"], links[name], leaf)
        for name, leaf in _by_name(model).items()
    ]

    # Casting float32 moments down to half-precision parameters would lose them to underflow.
    wider = any(
        "exp_avg" in entry and leaf.itemsize < min(entry["exp_avg"].itemsize, 4)
        for entry, leaf in zip(entries, model.leaves, strict=True)
    )
    settings = [_read_settings(record, decoupled_weight_decay, schedule) for record in records]
    optimizer = _build_optimizer(groups, settings, jnp.float32 if wider else None)

    blank = zero_state(optimizer, model)
    steps = [entry.get("step", 0) for entry in entries]
    moments = (_fill(model, key, getattr(blank, key), entries) for key in _MOMENTS)
    count = max(steps) if count is None else count
    for index, record in enumerate(records):
        if record["params"] and (message := discrepancy(record, schedule, count)):
            warnings.warn(f"optimizer_from_torch: in group {index}, {message}", stacklevel=3)
            break
    return optimizer, AdamState(jnp.int32(count), jnp.array(steps, jnp.int32), *moments)


def _by_name(model: Parameters) -> dict[str, Array]:
    names = model.names()
    leaves = dict(zip(names, model.leaves, strict=True))
    if len(leaves) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"{model.name} has two leaves named {repeated!r}")
    return leaves


def _adam_records(state_dict: Record) -> Sequence[Record]:
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"expected an optimizer's state_dict(), got a {type(state_dict).__name__}")
    if not {"state", "param_groups"} <= state_dict.keys():
        raise ValueError(f"expected an optimizer's state_dict(), got the keys {list(state_dict)}")
    records: Sequence[Record] = state_dict["param_groups"]
    for index, record in enumerate(records):
        if missing := [key for key in _ADAM_KEYS if key not in record]:
            raise ValueError(
                f"the checkpoint is not from Adam or AdamW: group {index} has {list(record)} "
                f"and lacks {missing}"
            )
    return records


def _read_entry(state: Mapping[Any, Record], link: Link, leaf: Array) -> dict[str, Any]:
    """A parameter's step count and moments. Empty if it has never had a gradient."""
    # torch.distributed.checkpoint's files turn the keys of a plain state_dict into strings.
    entry = state.get(link.number, state.get(str(link.number)))
    if not entry:
        return {}
    if not {"step", *_MOMENTS[:2]} <= entry.keys() <= {"step", *_MOMENTS}:
        raise ValueError(f"the state of {link.torch_name!r} is not Adam's: it has {list(entry)}")
    moments = from_torch({key: entry[key] for key in _MOMENTS if key in entry})
    shape = tuple(leaf.shape[axis] for axis in np.argsort(link.axes))
    for key, moment in moments.items():
        if moment.shape != shape or kind_of(moment.dtype) != kind_of(leaf.dtype):
            is_transposed = moment.shape != shape and sorted(moment.shape) == sorted(shape)
            raise ValueError(
                f"{key} of {link.torch_name!r} is {moment.dtype}{list(moment.shape)}, but "
                f"{link.name!r} is {leaf.dtype}{list(leaf.shape)}"
                f"{'; check transpose=' if is_transposed else ''}"
            )
    return {"step": int(entry["step"])} | {
        k: jnp.transpose(v, link.axes) for k, v in moments.items()
    }


def _read_settings(
    record: Record, decoupled: bool | None, schedule: Schedule | None
) -> dict[str, Any]:
    weight_decay = float(record["weight_decay"])
    recorded = record.get("decoupled_weight_decay", decoupled)
    if recorded is None and weight_decay:
        raise ValueError(
            f"the checkpoint does not say how its weight_decay of {weight_decay} applies; pass "
            "decoupled_weight_decay=True if it is from AdamW, and False if it is from Adam"
        )
    if decoupled not in (None, recorded):
        raise ValueError(f"decoupled_weight_decay is {decoupled}, but {recorded} in the checkpoint")
    return {
        "lr": read_rate(record, schedule),
        "betas": tuple(map(float, record["betas"])),
        "eps": float(record["eps"]),
        "weight_decay": weight_decay,
        "amsgrad": bool(record["amsgrad"]),
        "maximize": bool(record.get("maximize", False)),
        "decoupled_weight_decay": bool(recorded),
    }


def _build_optimizer(
    groups: list[TorchGroup], settings: list[dict[str, Any]], moment_dtype: Any
) -> Adam:
    """The first group's hyperparameters are the optimizer's, and the others override them."""
    defaults = dict(settings[0])
    overriding = [
        ParamGroup(group, **{key: value for key, value in own.items() if value != defaults[key]})
        for group, own in zip(groups, settings, strict=True)
    ]
    kind = AdamW if defaults.pop("decoupled_weight_decay") else Adam
    return kind(**defaults, groups=overriding, moment_dtype=moment_dtype)


def _fill(model: Parameters, key: str, zeros: Tree, entries: list[dict[str, Any]]) -> Tree:
    """The checkpoint's moments, with the dtype and the placement of ``zeros``."""

    def fill(_: Array, zero: Array | None, entry: dict[str, Any]) -> Array | None:
        if zero is None or not entry:
            return zero
        if key not in entry:
            raise ValueError(f"amsgrad is on, but the checkpoint has no {key}")
        place = zero.sharding if zero.committed else None
        moment: Array = jax.device_put(entry[key].astype(zero.dtype), place)
        return moment

    if zeros is None:
        return None
    return model.build(model.map(fill, model.match(key, zeros, allow_none=True), entries))


@entry_point
def optimizer_to_torch(
    optimizer: Adam,
    state: AdamState,
    *,
    like: Record | None = None,
    names: Iterable[str] | None = None,
    rename: Rename | None = None,
    transpose: Transpose | None = None,
) -> dict[str, Any]:
    """A ``state_dict`` for the ``load_state_dict`` of a PyTorch Adam or AdamW.

    PyTorch loads by position, so the order matters. An optimizer from ``optimizer_from_torch``
    remembers its checkpoint's. For any other, pass ``like``; or else build PyTorch's optimizer in
    the order of the result's ``param_names``.

    Args:
        like: The ``state_dict()`` of the optimizer that will load the result.
        names, rename, transpose: How ``like`` is matched, as in ``optimizer_from_torch``.

    >>> opt = optim.AdamW()
    >>> saved = interop.optimizer_to_torch(opt, opt.init({"w": jnp.ones(2), "b": jnp.ones(1)}))
    >>> saved["param_groups"][0]["param_names"]
    ['b', 'w']
    """
    import torch

    model = Parameters(state.exp_avg, "state.exp_avg")
    leaves = _by_name(model)
    membership, settings = resolve_groups(optimizer, model)
    groups = [group.select for group in optimizer.groups if isinstance(group.select, TorchGroup)]
    if like is not None:
        groups = link_groups(_adam_records(like), leaves, names, rename, transpose)
    elif names is not None or rename is not None:
        raise ValueError("names and rename say how to match like, but like is None")
    elif not groups or transpose is not None:
        groups = link_groups(_own_records(list(leaves), membership), leaves, None, None, transpose)
    if unlinked := leaves.keys() ^ {name for group in groups for name in group.names}:
        raise ValueError(f"only one of state and the optimizer's checkpoint has {min(unlinked)!r}")

    position = {name: index for index, name in enumerate(leaves)}
    moments = {key: model.match(key, getattr(state, key), allow_none=True) for key in _MOMENTS}
    steps = to_host(state.steps)
    entries: dict[int | str, dict[str, Any]] = {}
    for link in (link for group in groups for link in group.links):
        index = position[link.name]
        if steps[index]:
            own = {
                key: arrays[index] for key, arrays in moments.items() if arrays[index] is not None
            }
            restored = {
                key: np.transpose(to_host(x), np.argsort(link.axes)) for key, x in own.items()
            }
            entries[link.number] = {"step": torch.tensor(float(steps[index])), **to_torch(restored)}

    written = [_write_settings(own, state.count) for own in settings]
    records = [
        _write_record(
            group, {name: written[membership[position[name]]] for name in sorted(group.names)}
        )
        for group in groups
    ]
    return {"state": entries, "param_groups": records}


def _own_records(names: list[str], membership: tuple[int, ...]) -> list[Record]:
    """A record for each group that has members, which are numbered as PyTorch would."""
    records: list[Record] = []
    start = 0
    for group in sorted(set(membership)):
        members = [name for name, own in zip(names, membership, strict=True) if own == group]
        records.append({"params": list(range(start, start + len(members))), "param_names": members})
        start += len(members)
    return records


def _write_settings(settings: dict[str, Any], count: Array) -> dict[str, Any]:
    lr = settings["lr"]
    return {
        "lr": real_number("lr", lr(count) if callable(lr) else lr),
        "betas": tuple(map(float, settings["betas"])),
        **{key: float(settings[key]) for key in ("eps", "weight_decay")},
        **{key: settings[key] for key in ("amsgrad", "maximize", "decoupled_weight_decay")},
    }


def _write_record(group: TorchGroup, settings: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The group's record with its members' settings, on which they must agree."""
    first, shared = next(iter(settings.items()), ("", {}))
    for name, own in settings.items():
        if differing := [key for key in own if own[key] != shared[key]]:
            raise ValueError(
                f"{first!r} and {name!r} share a PyTorch group, but differ in {differing}"
            )
    return {**_KERNEL_CHOICES, **copy.deepcopy(group.record), **shared}
