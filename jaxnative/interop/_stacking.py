"""Converts weights and runs between an array for each layer and one array for all layers."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._xla.host import to_host
from jaxnative.interop._optimizers import check_state
from jaxnative.interop._runs import Run
from jaxnative.optim import Adafactor, Muon, Optimizer
from jaxnative.optim._base.optimizer import resolve_groups
from jaxnative.optim._state.order import write_vectors
from jaxnative.optim._state.parameters import Parameters

Stacks: TypeAlias = Mapping[str, Sequence[str]]
"""For the name of each stacked array, the names of its rows."""

Select: TypeAlias = Callable[[str, Array], bool]
Item = TypeVar("Item", Run, dict[str, Any])


def stack(item: Item, stacks: Stacks) -> Item:
    """A dict of arrays by name, or a run, with the rows of each stack joined on a new first axis.

    A stack takes the place of whichever row comes first. One with no row present is passed over.
    """
    if isinstance(item, Run):
        return _convert_run(item, stacks, _stack_dict, stacks)
    return _stack_dict("the dict", item, stacks)


def unstack(item: Item, stacks: Stacks) -> Item:
    """The inverse of ``stack``. The rows take their stack's place."""
    if isinstance(item, Run):
        sources = {row: (name,) for name, rows in stacks.items() for row in rows}
        return _convert_run(item, stacks, _unstack_dict, sources)
    return _unstack_dict("the dict", item, stacks)


def _stack_dict(where: str, arrays: Mapping[str, Any], stacks: Stacks) -> dict[str, Any]:
    _check_dict(where, arrays, stacks)
    owners = {row: name for name, rows in stacks.items() for row in rows}
    stacked: dict[str, Any] = {}
    for key, array in arrays.items():
        if (name := owners.get(key)) is None:
            stacked[key] = array
        elif name not in stacked:
            if missing := [row for row in stacks[name] if row not in arrays]:
                raise ValueError(
                    f"{where} has {key!r} but not {missing[0]!r}, and {name!r} needs all its rows"
                )
            stacked[name] = _join({row: arrays[row] for row in stacks[name]})
    return stacked


def _unstack_dict(where: str, arrays: Mapping[str, Any], stacks: Stacks) -> dict[str, Any]:
    _check_dict(where, arrays, stacks)
    rows: dict[str, Any] = {}
    for name, array in arrays.items():
        rows |= _split(name, array, stacks[name]) if name in stacks else {name: array}
    return rows


def _check_dict(where: str, arrays: Any, stacks: Stacks) -> None:
    if not isinstance(arrays, Mapping):
        raise TypeError(
            f"expected an interop.Run or a dict of arrays by name, got a {type(arrays).__name__}"
        )
    for name, rows in stacks.items():
        present = [key for key in (name, *rows) if key in arrays]
        if name in present and len(present) > 1:
            raise ValueError(f"{where} has both {name!r} and its row {present[1]!r}")
        for key in present:
            if not isinstance(arrays[key], Array | np.ndarray | np.generic | None):
                kind = type(arrays[key])
                raise TypeError(
                    f"{key!r} must be a JAX or NumPy array, got a {kind.__module__}."
                    f"{kind.__name__}; interop.from_torch converts a dict of tensors"
                )


def _join(rows: Mapping[str, Any]) -> Any:
    """The rows as one array. None, as for a gradient or a slot, must stand for all or for none."""
    kinds = {name: x if x is None else f"{x.dtype}{list(x.shape)}" for name, x in rows.items()}
    _require_equal(kinds, "their dtype or shape")
    arrays = list(rows.values())
    if arrays[0] is None:
        return None
    if not any(isinstance(x, Array) for x in arrays):
        return np.stack(arrays)
    with jax.enable_x64(True):  # A model may hold 64-bit buffers even with x64 off.
        return jnp.stack(arrays)


def _split(name: str, array: Any, rows: Sequence[str]) -> dict[str, Any]:
    if array is None:
        return dict.fromkeys(rows)
    if array.shape[:1] != (len(rows),):
        raise ValueError(f"{name!r} must have {len(rows)} rows, got the shape {array.shape}")
    if not isinstance(array, Array):
        return {row: np.array(x) for row, x in zip(rows, array, strict=True)}
    with jax.enable_x64(True):
        return dict(zip(rows, jnp.unstack(array), strict=True))


def _require_equal(values: Mapping[str, Any], what: str) -> None:
    (first, expected), *others = values.items()
    for name, value in others:
        if value != expected:
            raise ValueError(
                f"{first!r} and {name!r} cannot be rows of one array, as they differ in {what}: "
                f"{expected} and {value}"
            )


def _convert_run(
    run: Run,
    stacks: Stacks,
    convert: Callable[[str, Mapping[str, Any], Stacks], dict[str, Any]],
    sources: Stacks,
) -> Run:
    """``sources`` has, for each name that ``convert`` makes, the names that it is made from."""
    check_state(run.opt, run.state)
    params = convert("run.params", run.params, stacks)
    run_with_buffers = run._replace(buffers=convert("run.buffers", run.buffers, stacks))
    if params.keys() == run.params.keys():
        return run_with_buffers
    if isinstance(run.opt, Adafactor | Muon):
        raise ValueError(
            f"{type(run.opt).__name__} mixes the elements of a parameter, so it steps a stack of "
            "layers otherwise than it steps each; keep the layers as they are for this run"
        )
    old, new, slots = Parameters(run.params), Parameters(params), run.opt._slots
    positions = {name: index for index, name in enumerate(old.names())}

    def carried(values: Any, what: str) -> list[Any]:
        """A value for each new parameter, from the values of the old ones that it is made from."""
        found = []
        for name in new.names():
            origins = (name,) if name in positions else sources[name]
            _require_equal({origin: values[positions[origin]] for origin in origins}, what)
            found.append(values[positions[origins[0]]])
        return found

    membership = carried(resolve_groups(run.opt, old).membership, "their parameter group")
    vectors = {
        key: jnp.array(carried(to_host(vector).tolist(), f"state.{key}"), vector.dtype)
        for key, vector in slots.vectors(old, run.state).items()
    }
    fields: dict[str, Any] = dict(write_vectors(new, vectors))
    for key in slots.trees:
        if (tree := getattr(run.state, key, None)) is not None:
            fields[key] = convert(f"run.state.{key}", tree, stacks)
    if hasattr(run.state, "group_sizes"):
        sizes = np.bincount(membership, minlength=len(run.state.group_sizes))
        fields["group_sizes"] = jnp.asarray(sizes, jnp.int32)
    opt = _regrouped(run.opt, frozenset(positions), dict(zip(new.names(), membership, strict=True)))
    return run_with_buffers._replace(params=params, opt=opt, state=run.state._replace(**fields))


@dataclasses.dataclass(frozen=True)
class _Members:
    """Selects a group by name, since stacking changes the names and shapes that its test reads.

    ``original`` is that test, and ``original_names`` are all the parameters that it was given.
    """

    names: frozenset[str]
    original: Select = dataclasses.field(repr=False)
    original_names: frozenset[str] = dataclasses.field(repr=False)

    def __call__(self, name: str, leaf: Array) -> bool:
        return name in self.names


def _regrouped(
    optimizer: Optimizer[Any], old_names: frozenset[str], membership: Mapping[str, int]
) -> Optimizer[Any]:
    """The optimizer whose groups have these members. Converting back restores their selections."""

    def converted(index: int, select: Select) -> Select:
        names = frozenset(name for name, group in membership.items() if group == index)
        if not isinstance(select, _Members):
            return _Members(names, select, old_names)
        if select.original_names == membership.keys():
            return select.original
        return dataclasses.replace(select, names=names)

    groups = [
        dataclasses.replace(group, select=converted(index, group.select))
        for index, group in enumerate(optimizer.groups)
    ]
    return dataclasses.replace(optimizer, groups=groups)
