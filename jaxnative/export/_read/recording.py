"""What both readers give, and the steps that they share."""

import dataclasses
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from jax import Array

from jaxnative.export._ir.graph import Graph, Node, Origin, Value
from jaxnative.export._ir.layout import Layout
from jaxnative.export._ir.nesting import Nest
from jaxnative.export._ir.program import Input, Role, Signature, name_inputs
from jaxnative.export._ir.sizes import Expr, Size
from jaxnative.export._read.expressions import parse_guard

_ABOUT_MEMORY = re.compile(r"\.(stride|storage_offset)\(\)")


class Stored(NamedTuple):
    """A tensor that the module holds, under one of its names.

    Attributes:
        identity: Equal for the names of one Python object. A program alone does not show it.
        storage: Equal for the tensors that lie in one block of memory, each at its ``layout``.
        load: Gives its elements, in their full width.
    """

    value: Value
    name: str
    role: Role
    identity: Hashable | None
    storage: Hashable
    layout: Layout
    load: Callable[[], Array]


@dataclasses.dataclass(frozen=True)
class Recording:
    """A model as PyTorch recorded it: its graph may alias and write, and nothing is bound.

    Attributes:
        state_dict: For each key of the module's ``state_dict``, the name of a stored tensor.
        lost_gradient: What shows that the graph's gradient is not the model's, if anything does.
        has_modes: Whether each node has its gradient mode and autocast, and not only its region.
        shared_inputs: The inputs that shared memory with another in the example.
    """

    graph: Graph
    signature: Signature
    outputs: Nest
    stored: Sequence[Stored]
    state_dict: Mapping[str, str]
    lost_gradient: str = ""
    training: bool | None = None
    has_modes: bool = False
    shared_inputs: Sequence[str] = ()


def make_signature(
    names: Sequence[str] | None,
    nest: Nest,
    inputs: Sequence[Input],
    example: Mapping[Expr, int],
    ranges: Mapping[Expr, tuple[int | None, int | None]],
    guards: Iterable[str],
) -> Signature:
    """``nest`` is that of ``(args, kwargs)``, and ``guards`` are Python's text."""
    arguments, leaves = name_inputs(names, nest, inputs)
    flat = [x.value.type if x.value else x.constant if x.size is None else x.size for x in inputs]
    remaining = iter(flat)
    scope = {name: each.build(remaining) for name, each in arguments.items()} | {"flat_args": flat}
    # A JAX array has no strides, so the guards on those say nothing of it.
    parsed = [parse_guard(text, scope) for text in guards if not _ABOUT_MEMORY.search(text)]
    # A program does not record defaults. These can only mean that there is no such input or cache.
    optional = {
        name
        for name, each in arguments.items()
        if all(leaves[path][:3] == (None, None, None) for path in each.paths(name))
        or (name == "use_cache" and leaves.get(name, Input()).constant is False)
    }
    positional = len(nest.children[0].children)
    return Signature(
        arguments, leaves, positional, frozenset(optional), example, ranges, distinct(parsed)
    )


def distinct(conditions: Iterable[Size]) -> tuple[Size, ...]:
    """Without repeats, and without those that hold whatever the sizes are."""

    def is_trivial(condition: Size) -> bool:
        if not isinstance(condition, Expr):
            return bool(condition)
        return condition.function == "eq" and condition.operands[0] == condition.operands[1]

    return tuple(each for each in dict.fromkeys(conditions) if not is_trivial(each))


def without_tokens(graph: Graph, tokens: Collection[Value], places: Collection[int]) -> Graph:
    """Unwraps the calls that tokens put in order, and drops those and the outputs at ``places``.

    That is how a Core ATen graph keeps a check that has no result.
    """

    def unwrapped(node: Node) -> Node:
        if node.op != "higher_order.with_effects" or len(node.args) < 2:
            return node
        _, target, *args = node.args
        origin = node.origin._replace(target=str(target))
        return node.replace(
            op=str(target), args=tuple(args), outputs=node.outputs[1:], origin=origin
        )

    return Graph(
        tuple(x for x in graph.inputs if x not in tokens),
        tuple(map(unwrapped, graph.nodes)),
        tuple(x for place, x in enumerate(graph.outputs) if place not in places),
    )


def with_writes(graph: Graph, targets: Sequence[Value | None]) -> Graph:
    """Turns the outputs that are new values of the inputs ``targets`` back into writes.

    That is how a Core ATen graph updates a buffer. An output with no target is the user's.
    """
    if len(targets) != len(graph.outputs):
        raise ValueError("the graph and its signature differ in their outputs")
    pairs = list(zip(targets, graph.outputs, strict=True))
    copies, writes = [], []
    written: dict[Any, Value] = {}
    for target, value in pairs:
        if target is not None:
            # Copies first, since a new value may be a view of an input that is written before it.
            copy, origin = target.like(), Origin(f"the update of {target.name}")
            copies.append(Node("aten.clone.default", (value,), {}, (copy,), origin))
            writes.append(Node("aten.copy_.default", (target, copy), {}, (), origin))
            written[value] = target
    outputs = [x for target, x in pairs if target is None]
    outputs = [written.get(x, x) if isinstance(x, Value) else x for x in outputs]
    return Graph(graph.inputs, (*graph.nodes, *copies, *writes), tuple(outputs))
