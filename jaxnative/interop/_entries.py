"""Reads and writes the ``state`` of a ``state_dict``: an entry of slots for each parameter."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative import optim
from jaxnative._core.dtypes import kind_of
from jaxnative._xla.host import to_host
from jaxnative.interop._matching import Link
from jaxnative.interop._records import Record, Rule
from jaxnative.interop._rounding import lost_value
from jaxnative.interop._tensors import from_torch, to_torch
from jaxnative.optim._base.optimizer import Optimizer, resolve_groups, zero_state
from jaxnative.optim._state.order import write_vectors
from jaxnative.optim._state.parameters import Parameters

Entry: TypeAlias = dict[str, Any]

_UNCOUNTED = (optim.SGD, optim.Muon)
"""PyTorch keeps no step count for these."""


def _trees(rule: Rule) -> list[str]:
    return [name for name in rule._slots.trees if name != "compensation"]


def _transposed_name(slot: str, link: Link) -> str:
    """Adafactor's rows become its columns."""
    is_swapped = list(link.axes[-2:]) != sorted(link.axes[-2:])
    return {"row_var": "col_var", "col_var": "row_var"}.get(slot, slot) if is_swapped else slot


def check_transposes(optimizer: Optimizer[Any], model: Parameters, links: Sequence[Link]) -> None:
    """Refuses a permutation under which a rule that is not elementwise would step otherwise."""
    options = resolve_groups(optimizer, model).own_options
    for link, leaf, own in zip(links, model.leaves, options, strict=True):
        if (
            isinstance(optimizer, optim.Adafactor)
            and min(link.axes[-2:], default=0) < leaf.ndim - 2
        ):
            raise ValueError(
                f"transpose for {link.name!r} is {link.axes}, but Adafactor factors the last two "
                "axes, which must stay last"
            )
        is_reshaped = leaf.shape != tuple(leaf.shape[axis] for axis in link.axes)
        if is_reshaped and own.get("adjust_lr_fn", "") in (None, "original"):
            raise ValueError(
                f"transpose has {link.name!r}, but Muon's rate depends on which side is longer, "
                "unless adjust_lr_fn is 'match_rms_adamw'"
            )


def stored_entry(state: Mapping[Any, Record], number: int | str) -> Entry:
    # torch.distributed.checkpoint's files turn the keys of a plain state_dict into strings.
    stored = state.get(number, state.get(str(number))) or {}
    return {key: value for key, value in stored.items() if value is not None}


def read_entry(rule: Rule, state: Mapping[Any, Record], link: Link, leaf: Array) -> Entry:
    """A parameter's step count and slots. Empty if it has never had a gradient."""
    if not (entry := stored_entry(state, link.number)):
        return {}
    slots, shape = rule._slots, tuple(leaf.shape[axis] for axis in np.argsort(link.axes))
    shapes = {key: own for key in _trees(rule) if (own := slots.shape_of(key, shape)) is not None}
    known = {*shapes, *slots.scalars, *["step"] * (not issubclass(rule, _UNCOUNTED))}
    if not known - slots.switches.keys() <= entry.keys() <= known:
        raise ValueError(
            f"the state of {link.torch_name!r} is not {rule.__name__}'s: it has {list(entry)}"
        )
    arrays = from_torch({key: entry[key] for key in shapes if key in entry})
    for key, array in arrays.items():
        if array.shape != shapes[key] or kind_of(array.dtype) != kind_of(leaf.dtype):
            is_transposed = array.shape != shape and sorted(array.shape) == sorted(shape)
            raise ValueError(
                f"{key} of {link.torch_name!r} is {array.dtype}{list(array.shape)}, but "
                f"{link.name!r} is {leaf.dtype}{list(leaf.shape)}"
                f"{'; check transpose=' if is_transposed else ''}"
            )
        if entry[key].element_size() > array.itemsize:
            _check_narrowing(key, entry[key].detach().cpu().resolve_conj().numpy(), array, link)
    return {
        "step": int(entry.get("step", 1)),
        **{key: float(entry[key]) for key in slots.scalars},
        **{_transposed_name(key, link): jnp.transpose(x, link.axes) for key, x in arrays.items()},
    }


def _check_narrowing(key: str, exact: np.ndarray[Any, Any], array: Array, link: Link) -> None:
    if (lost := lost_value(key, exact, array.dtype)) is not None:
        raise ValueError(
            f"{key} of {link.torch_name!r} holds {lost:.3g}, which does not fit {array.dtype}; "
            f"turn on jax_enable_x64 to keep {exact.dtype}"
        )


def moment_dtype_for(model: Parameters, entries: Sequence[Entry]) -> Any:
    """Casting moments to the dtype of a half-precision parameter could lose them to underflow."""
    differs = any(
        isinstance(slot, Array) and leaf.itemsize < 4 and slot.dtype != leaf.dtype
        for entry, leaf in zip(entries, model.leaves, strict=True)
        for slot in entry.values()
    )
    return jnp.float32 if differs else None


def build_state(
    optimizer: Optimizer[Any], model: Parameters, entries: Sequence[Entry], count: int
) -> Any:
    """The entries as a state, with the dtypes and the placement of a new one."""
    blank, slots = zero_state(optimizer, model), optimizer._slots

    def filled(key: str) -> Any:
        def fill(_: Array, zero: Array | None, entry: Entry) -> Array | None:
            if zero is None or not entry:
                return zero
            if key not in entry:
                raise ValueError(f"{slots.switches[key]} is on, but the checkpoint has no {key}")
            place = zero.sharding if zero.committed else None
            slot: Array = jax.device_put(entry[key].astype(zero.dtype), place)
            return slot

        zeros = model.match(key, getattr(blank, key), allow_none=True)
        return model.build(model.map(fill, zeros, entries))

    vectors = {
        key: jnp.array([entry.get(key, first) for entry in entries], jnp.float32)
        for key, first in slots.scalars.items()
    } | {"steps": jnp.array([entry.get("step", 0) for entry in entries], jnp.int32)}
    return blank._replace(
        count=jnp.int32(count),
        **write_vectors(model, vectors),
        **{key: filled(key) for key in _trees(type(optimizer)) if getattr(blank, key) is not None},
    )


def write_entries(
    rule: Rule, model: Parameters, state: Any, links: Sequence[Link], dtypes: Mapping[str, Any]
) -> dict[int | str, Entry]:
    """An entry for each parameter that PyTorch would have one for.

    Args:
        links: In the order of ``model``.
        dtypes: By name, the dtype to which ``load_state_dict`` may cast a parameter's slots.
    """
    import torch

    trees = {key: tree for key in _trees(rule) if (tree := getattr(state, key)) is not None}
    columns = {key: model.match(f"state.{key}", x, allow_none=True) for key, x in trees.items()}
    numbers = {key: to_host(x) for key, x in rule._slots.vectors(model, state).items()}
    steps = numbers.pop("steps")
    if not issubclass(rule, _UNCOUNTED):
        numbers = {"step": steps} | numbers

    entries = {}
    for index, link in enumerate(links):
        if steps[index] or rule is optim.Adagrad:  # Adagrad's entries exist from the start.
            arrays = {
                _transposed_name(key, link): np.transpose(to_host(slot), np.argsort(link.axes))
                for key, column in columns.items()
                if (slot := column[index]) is not None
            }
            for key, array in arrays.items():
                _check_cast(key, array, dtypes.get(link.name, array.dtype), link)
            scalars = {key: torch.tensor(float(vector[index])) for key, vector in numbers.items()}
            if entry := scalars | to_torch(arrays):
                entries[link.number] = entry
    return entries


def _check_cast(key: str, array: np.ndarray[Any, Any], dtype: Any, link: Link) -> None:
    if (lost := lost_value(key, array, dtype)) is not None:
        raise ValueError(
            f"{key} of {link.name!r} holds {lost:.3g}, which would be lost in {np.dtype(dtype)}, "
            "and PyTorch keeps moments in their parameter's dtype. Make its module "
            f"{array.dtype}, and to optimizer_to_torch pass params= in that module's dtypes"
        )
