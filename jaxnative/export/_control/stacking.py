"""Stacks the weights of a list of layers, for ``optional.layer_loop`` to scan over."""

import collections
import functools
import re
from collections.abc import Mapping

from jaxnative.export._control.derivation import derive, no_such, submodules
from jaxnative.export._ir.graph import Builder, Origin, TensorType, Value
from jaxnative.export._ir.program import Program, Role, Weight
from jaxnative.export._passes.functionalize import Functional


def scan(program: Program, path: str) -> Program:
    """Refuses a ``path`` that is no list of layers that the model calls."""
    parts = (name.rpartition(".") for name in submodules(program.graph))
    lists = collections.Counter(parent for parent, _, last in parts if last.isdecimal())
    if not isinstance(path, str) or lists[path] < 2:
        raise no_such(
            str(path),
            [name for name, count in lists.items() if count > 1],
            "list of layers that the model calls",
        )
    for other in program.scanned:
        if (
            f"{path}.".startswith(f"{other}.")
            or other.startswith(f"{path}.")
            or "" in (path, other)
        ):
            raise ValueError(f"{path!r} cannot be scanned, since {other!r} already is")
    return stack_layers(program, path)


def stack_layers(program: Program, path: str) -> Program:
    """A weight that several of the layers have becomes one, named with ``*`` for the number."""
    prefix = f"{path}." if path else ""
    rows: dict[str, list[str]] = {}
    for name, weight in program.weights.items():
        found = re.fullmatch(rf"{re.escape(prefix)}\d+(\..*)", name)
        if (
            found
            and "lifted_tensor" not in name
            and (weight.role is not Role.CONSTANT or name not in program.written)
        ):
            rows.setdefault(f"{prefix}*{found[1]}", []).append(name)
    stacks = {stack: tuple(names) for stack, names in rows.items() if len(names) > 1}
    values = {
        stack: _stacked(stack, {name: program.weights[name] for name in names}, program)
        for stack, names in stacks.items()
    }
    places = {
        name: (stack, row) for stack, names in stacks.items() for row, name in enumerate(names)
    }
    weights = {}
    for name, weight in program.weights.items():
        stack = places[name][0] if name in places else name
        weights[stack] = Weight(values.get(stack, weight.value), weight.role)
    aliases = {
        name: alias._replace(weight=places[alias.weight][0], row=places[alias.weight][1])
        if alias.weight in places
        else alias
        for name, alias in program.aliases.items()
    }
    members = {
        values[stack]: [program.weights[name].value for name in names]
        for stack, names in stacks.items()
    }
    inputs = (*(weight.value for weight in weights.values()), *program.signature.tensors.values())
    return derive(
        program,
        functools.partial(_rewrite, members=members, inputs=inputs),
        functools.partial(stack_layers, path=path),
        weights=weights,
        aliases=aliases,
        stacks={**program.stacks, **stacks},
        scanned=(*program.scanned, path),
    )


def _stacked(name: str, rows: Mapping[str, Weight], program: Program) -> Value:
    def described(row: str) -> str:
        dtype, shape, *_ = rows[row].value.tensor
        state = (
            "trained"
            if row in program.trained
            else "written"
            if row in program.written
            else "fixed"
        )
        return f"{dtype}{list(shape)} and {state}"

    first, *others = rows
    for other in others:
        if described(other) != described(first) or rows[other].role is not rows[first].role:
            raise ValueError(
                f"the layers differ: {first} is {described(first)}, "
                f"but {other} is {described(other)}"
            )
    dtype, shape, *_ = rows[first].value.tensor
    return Value(name, TensorType(dtype, (len(rows), *shape)))


def _rewrite(
    pure: Functional, members: Mapping[Value, list[Value]], inputs: tuple[Value, ...]
) -> Functional:
    builder, updates = Builder(), dict(pure.updates)
    builder.origin = Origin("a stack of weights")
    for stack, rows in members.items():
        for index, row in enumerate(rows):
            row.labels.setdefault("", stack.name.partition("*.")[2])
            if row in pure.graph.users or row in updates:
                builder.call("aten.select.int", row, self=stack, dim=0, index=index)
    builder.nodes += pure.graph.nodes
    for stack, rows in members.items():
        if rows[0] in updates:
            new = [updates.pop(row) for row in rows]
            updates[stack] = builder.call("aten.stack.default", stack.like(), tensors=new, dim=0)
    return pure._replace(graph=builder.graph(inputs, pure.graph.outputs), updates=updates)
