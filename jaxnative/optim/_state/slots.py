"""An optimizer's slots (the arrays that it keeps for each parameter) and their layout."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.dtypes import DEFAULT_FLOAT, DType, canonical, compute_dtype
from jaxnative._core.step_checks import check_leaf
from jaxnative._core.value_checks import is_traced
from jaxnative._kernels.optim.compensation import REMAINDER
from jaxnative._kernels.optim.formula import Arrays, is_on
from jaxnative.optim._state.order import read_vectors, write_vectors
from jaxnative.optim._state.parameters import Parameters

S = TypeVar("S")
Options: TypeAlias = dict[str, Any]
"""A group's hyperparameters. ``"varying"`` lists those that may be 0 now and nonzero later."""

Shape: TypeAlias = tuple[int, ...]

_COUNTS = ("count", "steps", "group_sizes")


class Grouping(NamedTuple):
    """Each parameter's group, and each group's hyperparameters."""

    membership: tuple[int, ...]
    options: list[Options]

    @property
    def own_options(self) -> list[Options]:
        return [self.options[group] for group in self.membership]


class Contents(NamedTuple):
    """A state as lists and vectors, in the order of the model's parameters.

    Attributes:
        leaves: For each parameter, its slots by name.
        steps: Each parameter's number of updates.
        scalars: The slots that hold one number for each parameter.
        is_order_known: Whether the vectors are surely in this order, or None if they always are.
    """

    leaves: list[Arrays]
    steps: Array
    scalars: Arrays
    is_order_known: Array | None = None


@dataclasses.dataclass(frozen=True)
class Slots:
    """Describes a state. Each field of ``state`` but the counts and ``scalars`` is a tree.

    Attributes:
        state: A NamedTuple, whose slots have PyTorch's names.
        compensated: The class to use with ``kahan_sum``, if ``state`` has no ``compensation``.
        switches: For each slot that is optional, the hyperparameter that turns it on.
        scalars: The slots that hold one number for each parameter, with their first values.
        fills: For each tree that does not start at 0, the hyperparameter that it starts at.
        shape_of: A slot's shape for a parameter's shape, or None if it has no such slot.
    """

    state: Any
    compensated: Any = None
    switches: Mapping[str, str] = dataclasses.field(default_factory=dict)
    scalars: Mapping[str, float] = dataclasses.field(default_factory=dict)
    fills: Mapping[str, str] = dataclasses.field(default_factory=dict)
    shape_of: Callable[[str, Shape], Shape | None] = lambda _, shape: shape

    @property
    def trees(self) -> list[str]:
        fields = (self.compensated or self.state)._fields
        return [name for name in fields if name not in (*_COUNTS, *self.scalars)]

    def check_type(self, state: Any) -> None:
        if not isinstance(state, (self.state, self.compensated or self.state)):
            name = self.state.__name__
            article = "an" if name[0] in "AEIOU" else "a"
            raise TypeError(f"state must be {article} {name}, got a {type(state).__name__}")

    def zeros(self, model: Parameters, grouping: Grouping) -> Any:
        """The state before any step."""

        def blank(param: Array, options: Options) -> Arrays:
            return {
                name: self._blank(name, shape, param, options)
                for name in self.trees
                if (shape := self._shape(name, param, options)) is not None
            }

        shape = _vector_shape(model)
        scalars = {name: jnp.full(shape, x, DEFAULT_FLOAT) for name, x in self.scalars.items()}
        leaves = model.map(blank, grouping.own_options)
        contents = Contents(leaves, jnp.zeros(shape, jnp.int32), scalars)
        return self.assemble(model, grouping, jnp.zeros((), jnp.int32), contents)

    def assemble(
        self, model: Parameters, grouping: Grouping, count: Array, contents: Contents
    ) -> Any:
        """Builds a state from ``contents``. A slot that no group uses is None as a whole."""
        vectors = write_vectors(model, {"steps": contents.steps, **contents.scalars})
        fields: dict[str, Any] = {"count": count, **vectors}
        used = [grouping.options[group] for group in set(grouping.membership)] or grouping.options
        for name in self.trees:
            is_kept = any(self._is_on(name, options) for options in used)
            leaves = [leaf.get(name) for leaf in contents.leaves]
            fields[name] = model.build(leaves) if is_kept else None
        kind = self.state if fields["compensation"] is None else self.compensated or self.state
        if "group_sizes" in kind._fields:
            sizes = np.bincount(np.array(grouping.membership, int), minlength=len(grouping.options))
            fields["group_sizes"] = jnp.asarray(sizes.astype(np.int32))
        return kind(*(fields[name] for name in kind._fields))

    def take_apart(self, model: Parameters, grouping: Grouping, state: Any) -> Contents:
        """The inverse of ``assemble``. Refuses a state that does not fit the model and options."""
        self.check_type(state)
        names = self.trees
        trees = [getattr(state, name, None) for name in names]

        def gather(param: Array, options: Options, *slots: Array | None) -> Arrays:
            for name, slot in zip(names, slots, strict=True):
                self._check(name, slot, param, options)
            return {name: x for name, x in zip(names, slots, strict=True) if x is not None}

        columns = [
            [None] * len(model.leaves)
            if tree is None
            else model.match(f"state.{name}", tree, allow_none=True)
            for name, tree in zip(names, trees, strict=True)
        ]
        leaves = model.map(gather, grouping.own_options, *columns)
        vectors, is_order_known = self._read(model, state)
        return Contents(leaves, vectors.pop("steps"), vectors, is_order_known)

    def vectors(self, model: Parameters, state: Any) -> Arrays:
        """The step counts and the scalar slots, in the model's order."""
        return self._read(model, state)[0]

    def _read(self, model: Parameters, state: Any) -> tuple[Arrays, Array | None]:
        vectors = {name: getattr(state, name) for name in ("steps", *self.scalars)}
        for name, vector in vectors.items():
            if vector.shape != (shape := _vector_shape(model)):
                raise ValueError(f"state.{name} must have shape {shape}, got {vector.shape}")
        trees = (getattr(state, name, None) for name in self.trees)
        return read_vectors(model, vectors, next((x for x in trees if x is not None), None))

    def _switch(self, name: str) -> str | None:
        return "kahan_sum" if name == "compensation" else self.switches.get(name)

    def _is_on(self, name: str, options: Options) -> bool:
        switch = self._switch(name)
        return switch is None or switch in options["varying"] or is_on(options[switch])

    def _shape(self, name: str, param: Array, options: Options) -> Shape | None:
        if not self._is_on(name, options):
            return None
        if name == "compensation":
            return param.shape if compute_dtype(param.dtype) != param.dtype else None
        return self.shape_of(name, param.shape)

    def _blank(self, name: str, shape: Shape, param: Array, options: Options) -> Array:
        dtype = REMAINDER if name == "compensation" else _slot_dtype(param, options)
        if is_traced(param):
            # Under automatic mesh axes, zeros are sharded like an array only if computed from it.
            zeros = (param.real < param.real).astype(dtype)
        else:
            zeros = jnp.zeros_like(param, dtype)
        if axes := [axis for axis, size in enumerate(shape) if size != param.shape[axis]]:
            zeros = jnp.sum(zeros, axes, keepdims=True)
        if name not in self.fills:
            return zeros
        fill = jnp.asarray(options[self.fills[name]]).astype(dtype)
        return zeros + (fill * (1 + 1j) if jnp.iscomplexobj(zeros) else fill)

    def _check(self, name: str, slot: Any, param: Array, options: Options) -> None:
        shape, switch = self._shape(name, param, options), self._switch(name)
        if (slot is None) != (shape is None):
            if switch and (slot is None or not self._is_on(name, options)):
                raise ValueError(f"{switch} is {options[switch]}, but was not when state was made")
            raise ValueError(f"state.{name} must {'not ' * (slot is None)}be None for it")
        if slot is None:
            return
        if name != "compensation" and shape == param.shape:
            check_leaf(param, **{name: slot})
        elif slot.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, got {slot.shape}")
        elif name == "compensation" and slot.dtype != REMAINDER:
            raise TypeError(f"compensation must be {REMAINDER}, got {slot.dtype}")


def _slot_dtype(param: Array, options: Options) -> DType:
    if options["moment_dtype"] is not None and not jnp.iscomplexobj(param):
        return canonical(options["moment_dtype"])
    return canonical(compute_dtype(param.dtype) if options["kahan_sum"] else param.dtype)


def _vector_shape(model: Parameters) -> Shape:
    return (max(len(model.leaves), 1),)  # Orbax cannot save an empty array.


def refuse_complex(param: Array) -> None:
    if jnp.iscomplexobj(param):
        raise TypeError(f"a parameter must be real, got {param.dtype}")


def refuse_shard(param: Array) -> None:
    """For a rule that mixes a parameter's elements, and so must see them all."""
    if is_traced(param) and (axes := jax.typeof(param).manual_axis_type.varying):
        raise ValueError(
            f"a parameter must be whole, but shard_map has split it over {sorted(map(str, axes))}"
        )
