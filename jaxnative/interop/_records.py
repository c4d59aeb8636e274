"""Reads and writes the ``param_groups`` of a ``state_dict``: a record of options for each group."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from jaxnative import optim
from jaxnative.interop._matching import TorchGroup
from jaxnative.optim._base.optimizer import Optimizer, option_names
from jaxnative.optim._groups import GROUP_OPTIONS, ParamGroup
from jaxnative.optim._state.slots import Options

Record: TypeAlias = Mapping[str, Any]
Rule: TypeAlias = type[Optimizer[Any]]

RULES: Mapping[str, Rule] = {
    name: member
    for name, member in vars(optim).items()
    if isinstance(member, type) and Optimizer in member.__mro__[1:]
}
_KERNEL_CHOICES = ("foreach", "capturable", "differentiable", "fused")
_KEYS_OF_SCHEDULERS = ("initial_lr", "max_lr", "min_lr", "max_momentum", "base_momentum", "swa_lr")


def shared_options(rule: Rule) -> list[str]:
    """The options that PyTorch's optimizer has too."""
    return [name for name in option_names(rule) if name not in ("kahan_sum", "moment_dtype")]


def records_of(state_dict: Record) -> Sequence[Record]:
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"expected an optimizer's state_dict(), got a {type(state_dict).__name__}")
    if not {"state", "param_groups"} <= state_dict.keys():
        raise ValueError(f"expected an optimizer's state_dict(), got the keys {list(state_dict)}")
    records: Sequence[Record] = state_dict["param_groups"]
    return records


def _required_keys(rule: Rule) -> set[str]:
    """The keys that this optimizer's ``param_groups`` have in every version of PyTorch."""
    keys = {"params", *shared_options(rule)} - {"maximize"}
    # Adamax and RAdam need one extra key each, or they would match any optimizer with betas, such
    # as LAMB.
    if rule is optim.Adamax:
        return keys | {"foreach"}
    return keys if rule is optim.RAdam else keys - {"decoupled_weight_decay"}


def rule_of(state_dict: Record) -> Rule:
    """Infers the optimizer's class from a ``state_dict``'s options. AdamW counts as Adam."""
    records = records_of(state_dict)
    keys = [key for record in records[:1] for key in record if all(key in own for own in records)]
    fitting = [rule for rule in RULES.values() if _required_keys(rule) <= set(keys)]
    if not fitting:
        raise ValueError(
            f"the checkpoint is from none of {', '.join(RULES)}: its groups have {keys}"
        )
    rule = max(
        fitting, key=lambda rule: (len(_required_keys(rule) - {"foreach"}), rule is optim.Adam)
    )
    # An old RAdam has the same options as Adamax, so only the slots tell them apart. RAdam gained
    # decoupled_weight_decay before either gained capturable.
    if rule is optim.Adamax and "capturable" not in keys:
        slots = {key for entry in state_dict["state"].values() for key in entry}
        if not slots:
            raise ValueError(
                "the checkpoint has no state, and its options are those of both RAdam and Adamax; "
                "load it in PyTorch, and take state_dict() again"
            )
        return optim.RAdam if "exp_avg_sq" in slots else rule
    return optim.Adam if rule is optim.AdamW else rule


def refuse_foreign_options(rule: Rule, records: Sequence[Record]) -> None:
    """Refuses numbers and switches that neither the rule nor a scheduler reads."""
    known = {"params", *shared_options(rule), *_KERNEL_CHOICES, *_KEYS_OF_SCHEDULERS}
    keys = {key for own in records for key, value in own.items() if _is_numeric(value)}
    if foreign := sorted(keys - known):
        raise ValueError(
            f"the checkpoint looks like {rule.__name__}'s, but its groups also have {foreign}, so "
            "it may be from another optimizer; if these do not affect a step, delete them"
        )


def _is_numeric(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_is_numeric, value))
    return isinstance(value, int | float) or hasattr(value, "dtype")


def _plain(value: Any) -> Any:
    """An option's value, with tensors as Python numbers and lists as tuples."""
    if isinstance(value, tuple | list):
        return tuple(map(_plain, value))
    return value.item() if hasattr(value, "item") else value


def read_options(rule: Rule, record: Record, decoupled: bool | None = None) -> Options:
    options = {name: _plain(record.get(name, False)) for name in shared_options(rule)}
    if "decoupled_weight_decay" not in options:
        if decoupled is not None:
            raise ValueError(f"decoupled_weight_decay is {decoupled}, but {rule.__name__} has none")
        return options
    recorded = record.get("decoupled_weight_decay", decoupled)
    # An old checkpoint lacks this key. Its decay was then coupled in NAdam and RAdam, but an Adam
    # checkpoint may be from AdamW.
    if recorded is None and options["weight_decay"] and issubclass(rule, optim.Adam):
        raise ValueError(
            f"the checkpoint does not say how its weight_decay of {options['weight_decay']} "
            "applies; pass decoupled_weight_decay=True if it is as in AdamW, and False if in Adam"
        )
    if decoupled not in (None, recorded):
        raise ValueError(f"decoupled_weight_decay is {decoupled}, but {recorded} in the checkpoint")
    return options | {"decoupled_weight_decay": bool(recorded)}


def build_optimizer(
    rule: Rule, groups: Sequence[TorchGroup], options: Sequence[Options], **more: Any
) -> Optimizer[Any]:
    """The first group's hyperparameters are the optimizer's, and the others override them."""
    defaults = dict(options[0])

    def overrides(own: Options) -> Options:
        changed = {key: own[key] for key in GROUP_OPTIONS if own.get(key) != defaults.get(key)}
        if "adjust_lr_fn" in changed:  # In a ParamGroup, None would mean the optimizer's.
            changed["adjust_lr_fn"] = changed["adjust_lr_fn"] or "original"
        return changed

    overriding = [
        ParamGroup(group, **overrides(own), may_be_empty=True)
        for group, own in zip(groups, options, strict=True)
    ]
    if issubclass(rule, optim.Adam):
        rule = optim.AdamW if defaults.pop("decoupled_weight_decay") else optim.Adam
    return rule(**defaults, groups=overriding, **more)


def check_decay(records: Sequence[Record], target: str) -> None:
    """Refuses coupled weight decay for an optimizer that may be AdamW, which would decouple it."""
    for index, record in enumerate(records):
        if record["weight_decay"] and not record["decoupled_weight_decay"]:
            raise ValueError(
                f"group {index} adds its weight decay to the gradient, but {target} would decouple "
                "it; make a torch.optim.Adam"
            )


def write_record(rule: Rule, group: TorchGroup, members: Mapping[str, Options]) -> dict[str, Any]:
    """The group's ``param_groups`` entry. All of its parameters must have the same options."""
    names = shared_options(rule)
    written = {name: {key: _plain(own[key]) for key in names} for name, own in members.items()}
    first, shared = next(iter(written.items()), ("", {}))
    for name, own in written.items():
        if differing := [key for key in own if own[key] != shared[key]]:
            raise ValueError(
                f"{first!r} and {name!r} share a PyTorch group, but differ in {differing}"
            )
    choices = {name: getattr(rule, name) for name in _KERNEL_CHOICES if hasattr(rule, name)}
    return {**choices, **copy.deepcopy(group.record), **shared}
