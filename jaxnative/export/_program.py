"""All of a converted model but the values of its weights."""

import dataclasses
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from jax import Array

from jaxnative.export._graph import Graph, Node, Ref, Size
from jaxnative.export._nesting import Nest

Group: TypeAlias = Literal["params", "buffers", "constants"]


class Stored(NamedTuple):
    """A tensor that the module holds, under one of its names.

    Attributes:
        placeholder: Its name in the graph.
        identity: Equal for the names of one tied tensor.
    """

    placeholder: str
    name: str
    group: Group
    in_state_dict: bool
    identity: Hashable
    load: Callable[[], Array]


class Weight(NamedTuple):
    """Where one name of a stored tensor finds its value: at ``leaf`` in ``group``."""

    placeholder: str
    name: str
    group: Group
    leaf: str
    in_state_dict: bool


class Input(NamedTuple):
    """A leaf of the arguments: a tensor, a free int of some ``size``, or else a ``constant``."""

    placeholder: str | None
    size: Size | None = None
    constant: Any = None


@dataclasses.dataclass(frozen=True, eq=False)
class Signature:
    """How a model is called.

    Attributes:
        arguments: By name, in order.
        leaves: By names such as ``batch['ids']``, in order.
        positional: How many arguments may be given by position.
        ranges: The least and the most for some expressions in the symbols. None is no limit.
        guards: Conditions on the symbols, or on the arguments as ``L``.
    """

    arguments: Mapping[str, Nest]
    leaves: Mapping[str, Input]
    positional: int
    ranges: Mapping[str, tuple[int | None, int | None]]
    guards: tuple[str, ...]


def name_inputs(
    names: Sequence[str] | None, args: Nest, kwargs: Nest, leaves: Sequence[Input]
) -> tuple[dict[str, Nest], dict[str, Input]]:
    """The ``arguments`` and ``leaves`` of a ``Signature``."""
    names = names or [*(f"args_{index}" for index in range(len(args.children))), *kwargs.keys]
    arguments = dict(zip(names, args.children + kwargs.children, strict=True))
    paths = [path for name, nest in arguments.items() for path in nest.paths(name)]
    return arguments, dict(zip(paths, leaves, strict=True))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Program:
    """It is compared by identity, so that it is cheap as a static argument.

    Attributes:
        training: The module's mode. A file does not record it.
        registered: The user's functions, as they stood at conversion.
    """

    graph: Graph
    signature: Signature
    outputs: Nest
    weights: tuple[Weight, ...]
    training: bool | None
    registered: Mapping[str, Callable[..., Any]]

    def __deepcopy__(self, memo: object) -> "Program":
        return self  # A copy would compile anew.

    def leaves(self, group: Group) -> list[Weight]:
        """One entry for each tensor, however many names it has."""
        return [each for each in self.weights if each.group == group and each.name == each.leaf]


def tie(stored: Sequence[Stored]) -> tuple[Weight, ...]:
    """A tensor with several names becomes one leaf, under the first that is in a tree."""
    owners: dict[Hashable, Stored] = {}
    for each in sorted(stored, key=lambda each: each.group == "constants"):
        owners.setdefault(each.identity, each)
    return tuple(
        Weight(each.placeholder, each.name, owner.group, owner.name, each.in_state_dict)
        for each in stored
        for owner in [owners[each.identity]]
    )


def without_tokens(graph: Graph, tokens: Container[int]) -> Graph:
    """Drops the outputs at the places ``tokens``, and unwraps the calls that those put in order.

    That is how a Core ATen graph keeps a check that has no result.
    """

    def unwrapped(node: Node) -> Node:
        if node.target != "higher_order.with_effects":
            return node
        _, target, *args = node.args
        return Node(str(target), tuple(args), node.kwargs, node.outputs[1:], node.module)

    outputs = tuple(x for place, x in enumerate(graph.outputs) if place not in tokens)
    return Graph(graph.inputs, tuple(map(unwrapped, graph.nodes)), outputs, graph.specs)


def with_writes(graph: Graph, targets: Sequence[str | None]) -> Graph:
    """Turns the outputs that are new values of the inputs ``targets`` back into writes.

    That is how a Core ATen graph updates a buffer. An output with no target is the user's.
    """
    pairs = list(zip(targets, graph.outputs, strict=True))
    # Copies first, since a new value may be a view of an input that is written before it.
    copies = [
        (name, Node("aten.clone.default", (value,), {}, (f"{name}:new",)))
        for name, value in pairs
        if name
    ]
    writes = [
        Node("aten.copy_.default", (Ref(name), Ref(f"{name}:new")), {}, ()) for name, _ in copies
    ]
    return Graph(
        graph.inputs,
        (*graph.nodes, *(node for _, node in copies), *writes),
        tuple(value for name, value in pairs if not name),
        {**graph.specs, **{f"{name}:new": graph.specs[name] for name, _ in copies}},
    )
