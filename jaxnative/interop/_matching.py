"""Pairs the numbered parameters of a PyTorch optimizer with the leaves of a pytree, by name."""

import dataclasses
import difflib
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from jax import Array

from jaxnative._core.types import Tree

Rename: TypeAlias = Mapping[str, str] | Callable[[str], str]
Transpose: TypeAlias = (
    Collection[str] | Mapping[str, Sequence[int]] | Callable[[str, Array], bool | Sequence[int]]
)

# What torch.compile, activation checkpointing and FSDP put anywhere in a parameter's name.
_INFIX = r"(?:_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\."
# DDP's "module" is a common name for a submodule too, so it counts only in front.
_WRAPPERS = re.compile(rf"^(?:module\.|{_INFIX})+|(?<=\.){_INFIX}")


class Link(NamedTuple):
    """One entry of a group's ``params``, and the leaf that it is."""

    number: int | str
    """Its key in the state, which ``torch.distributed.checkpoint`` makes its name."""
    torch_name: str
    name: str
    axes: tuple[int, ...]
    """The permutation that turns PyTorch's tensor into the leaf."""


@dataclasses.dataclass(frozen=True)
class TorchGroup:
    """Selects the parameters of one of PyTorch's groups, and remembers how it was laid out."""

    links: tuple[Link, ...] = dataclasses.field(repr=False)
    record: Mapping[str, Any] = dataclasses.field(repr=False, compare=False)
    names: frozenset[str]
    outline: Tree = dataclasses.field(default=None, repr=False, compare=False)
    """The tree of the parameters' shapes, which not every optimizer's state shows."""

    def __call__(self, name: str, leaf: Array) -> bool:
        return name in self.names


def link_groups(
    records: Sequence[Mapping[str, Any]],
    leaves: Mapping[str, Array],
    names: Iterable[str] | None,
    rename: Rename | None,
    transpose: Transpose | None,
    idle: Collection[int | str] = (),
) -> list[TorchGroup]:
    """Finds the leaf for each entry of ``records``, which must account for every leaf.

    The entries in ``idle`` have never had a gradient, and need no leaf.
    """
    numbers = [number for record in records for number in record["params"]]
    torch_names = _torch_names(records, names, len(numbers))
    if isinstance(rename, Mapping):
        _check_known("rename", rename, {*torch_names, *map(_unwrapped, torch_names)})
    if isinstance(transpose, Collection):
        _check_known("transpose", transpose, leaves)

    found = _leaf_names(numbers, torch_names, leaves, rename, idle)
    links = iter(
        Link(number, torch_name, found[number], _axes(found[number], leaves, transpose))
        for number, torch_name in zip(numbers, torch_names, strict=True)
        if number in found
    )
    members = [tuple(next(links) for x in record["params"] if x in found) for record in records]
    return [
        TorchGroup(own, dict(record), frozenset(link.name for link in own))
        for own, record in zip(members, records, strict=True)
    ]


def _torch_names(
    records: Sequence[Mapping[str, Any]], names: Iterable[str] | None, count: int
) -> list[str]:
    own = _recorded_names(records)
    if names is None:
        if own is None:
            raise ValueError(
                "the checkpoint has no param_names; pass names=, listing its "
                f"{count} parameters group by group, in the order that the optimizer was given them"
            )
        return own
    listed = list(names)
    if len(listed) != count:
        raise ValueError(
            f"names has {len(listed)} items, but the checkpoint has {count} parameters"
        )
    known = set(map(_unwrapped, own or ()))
    for index, (given, recorded) in enumerate(zip(listed, own or (), strict=False)):
        if _unwrapped(given) in known and _unwrapped(given) != _unwrapped(recorded):
            raise ValueError(
                f"names[{index}] is {given!r}, but the checkpoint names that parameter "
                f"{recorded!r}; leave out names="
            )
    return listed


def _recorded_names(records: Sequence[Mapping[str, Any]]) -> list[str] | None:
    keys = [key for record in records for key in record["params"]]
    if all(isinstance(key, str) for key in keys):
        return keys
    if all("param_names" in record for record in records if record["params"]):
        return [name for record in records for name in record.get("param_names", ())]
    return None


def _unwrapped(name: str) -> str:
    return _WRAPPERS.sub("", name)


def _leaf_names(
    numbers: list[int | str],
    torch_names: list[str],
    leaves: Collection[str],
    rename: Rename | None,
    idle: Collection[int | str],
) -> dict[int | str, str]:
    """The leaf for each number. A tied weight has one number, under one name or several."""
    unwrapped: dict[str, list[str]] = {}
    for leaf in leaves:
        unwrapped.setdefault(_unwrapped(leaf), []).append(leaf)

    def find(torch_name: str) -> str | None:
        wanted = _renamed(torch_name, rename)
        if wanted in leaves:
            return wanted
        candidates = unwrapped.get(_unwrapped(wanted), [])
        return candidates[0] if len(candidates) == 1 else None

    found: dict[int | str, str] = {}
    owners: dict[str, int | str] = {}
    for number, torch_name in zip(numbers, torch_names, strict=True):
        if (name := find(torch_name)) is None:
            continue
        if owners.setdefault(name, number) != number:
            raise ValueError(f"two parameters of the checkpoint are both matched to {name!r}")
        if found.setdefault(number, name) != name:
            raise ValueError(f"{found[number]!r} and {name!r} are tied; keep just one of them")
    for number, torch_name in zip(numbers, torch_names, strict=True):
        if number not in found and (number not in idle or len(owners) < len(leaves)):
            wanted = _unwrapped(_renamed(torch_name, rename))
            raise ValueError(
                f"no leaf is named {wanted!r}, for the checkpoint's {torch_name!r}"
                f"{_suggestion(wanted, set(leaves) - set(owners))}; pass rename= if it differs here"
            )
    for name in leaves:
        if name not in owners:
            raise ValueError(
                f"the checkpoint has no parameter for {name!r}; leave out buffers, frozen "
                "parameters, and the second name of a tied weight"
            )
    return found


def _renamed(torch_name: str, rename: Rename | None) -> str:
    if callable(rename):
        return rename(_unwrapped(torch_name))
    table = rename or {}
    return table.get(torch_name, table.get(_unwrapped(torch_name), torch_name))


def _axes(name: str, leaves: Mapping[str, Array], transpose: Transpose | None) -> tuple[int, ...]:
    choice: bool | Sequence[int]
    if callable(transpose):
        choice = transpose(name, leaves[name])
    elif isinstance(transpose, Mapping):
        choice = transpose.get(name, False)
    else:
        choice = name in (transpose or ())
    identity = tuple(range(leaves[name].ndim))
    if not isinstance(choice, Sequence):
        return identity[::-1] if choice else identity
    if tuple(sorted(choice)) != identity:
        raise ValueError(
            f"transpose for {name!r} must be a permutation of {identity}, got {choice}"
        )
    return tuple(choice)


def _check_known(argument: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"{argument} has the unknown name {name!r}{_suggestion(name, known)}")


def _suggestion(name: str, known: Collection[str]) -> str:
    nearest = difflib.get_close_matches(name, sorted(known), n=1, cutoff=0.5)
    return f" (the nearest is {nearest[0]!r})" if nearest else ""
