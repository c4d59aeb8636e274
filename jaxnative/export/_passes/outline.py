"""Makes a ``call`` node of each call of a submodule, and has equal calls share one body."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from jaxnative.export._ir.graph import (
    CHECKPOINT,
    Frame,
    Graph,
    Literal,
    Node,
    Origin,
    Value,
    mapped,
    values_in,
)

CALL = "call"
"""``args`` are the body and its operands. The last frame of the origin is the submodule's."""


def outline(
    graph: Graph, keeps: Callable[[tuple[Frame, ...], Sequence[Node]], bool], depth: int = 0
) -> Graph:
    """A body has its caller's own values as its inputs and outputs.

    Args:
        keeps: Whether a call, given as its scope and its nodes, is worth a node of its own.
            A checkpoint always is.
        depth: How many frames of each scope enclose the whole graph.
    """

    def with_regions_outlined(node: Node) -> Node:
        inner = functools.partial(outline, keeps=keeps, depth=len(node.origin.scope))
        return node.map(Graph, inner) if node.regions else node

    graph = Graph(graph.inputs, tuple(map(with_regions_outlined, graph.nodes)), graph.outputs)
    position = {id(node): index for index, node in enumerate(graph.nodes)}
    last_use = {x: index for index, node in enumerate(graph.nodes) for x in node.operands}
    last_use |= dict.fromkeys(values_in(graph.outputs), len(graph.nodes))

    def grouped(nodes: Sequence[Node], depth: int) -> list[Node]:
        found: list[Node] = []
        for scope, group in itertools.groupby(nodes, lambda node: node.origin.scope[: depth + 1]):
            members = list(group)
            body = grouped(members, depth + 1) if len(scope) > depth else members
            if len(scope) <= depth or not (scope[-1].kind == CHECKPOINT or keeps(scope, body)):
                found += body
                continue
            end = position[id(members[-1])]
            own = dict.fromkeys(x for node in body for x in node.results)
            inputs = tuple(dict.fromkeys(x for node in body for x in node.operands if x not in own))
            outputs = tuple(x for x in own if last_use.get(x, 0) > end)
            call = (Graph(inputs, tuple(body), outputs), *inputs)
            found.append(Node(CALL, call, {}, outputs, Origin(scope[-1].kind, scope)))
        return found

    return Graph(graph.inputs, tuple(grouped(graph.nodes, depth)), graph.outputs)


def share(graph: Graph) -> Graph:
    """Gives equal calls the same body, so that the evaluator traces it once."""
    bodies: dict[Any, Graph] = {}

    def shared(graph: Graph) -> Graph:
        nodes = []
        for node in graph.nodes:
            if node.op == CALL:
                body = shared(node.args[0])
                body = bodies.setdefault(_structure(body, len(node.origin.module)), body)
                node = node.replace(args=(body, *node.args[1:]))
            elif node.regions:
                node = node.map(Graph, shared)
            nodes.append(node)
        return Graph(graph.inputs, tuple(nodes), graph.outputs)

    return shared(graph)


def _structure(graph: Graph, prefix: int) -> Any:
    """Equal for graphs that compute alike, with submodules of the same names after ``prefix``."""
    numbers: dict[Value, int] = {}

    def declared(value: Value | None) -> Any:
        return value and (numbers.setdefault(value, len(numbers)), value.type and value.type[:2])

    def key(argument: Value | Literal | Graph) -> tuple[str, Any]:
        if isinstance(argument, Value):
            return "value", numbers[argument]
        if isinstance(argument, Literal):
            return "literal", argument.array.tobytes()
        return "region", id(argument) if is_call else _structure(argument, prefix)

    is_call = False
    parts: list[Any] = [tuple(map(declared, graph.inputs))]
    for node in graph.nodes:
        is_call = node.op == CALL  # Its body is already shared.
        # As text, since 0.0 equals -0.0 and 1 equals True.
        arguments = repr(mapped(key, Value | Literal | Graph, (node.args, node.kwargs)))
        parts.append((node.op, arguments, node.x64, node.origin.module[prefix:]))
        parts.append((node.origin.target, node.origin.scope[-1].policy) if is_call else None)
        parts.append(tuple(map(declared, node.outputs)))
    return (*parts, repr(mapped(key, Value, graph.outputs)))
