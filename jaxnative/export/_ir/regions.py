"""Makes regions of runs of nodes, and moves nodes into them."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from jaxnative.export._ir.graph import Graph, Node, Origin, Value, mapped, values_in


class Block(NamedTuple):
    """Nodes and what they give. Unlike a region, it may read any value from around it."""

    nodes: Sequence[Node]
    outputs: Sequence[Any]


def free_values(*blocks: Block) -> list[Value]:
    """What the blocks read from around them."""
    own = {value for block in blocks for node in block.nodes for value in node.results}
    read = (values_in([[x.operands for x in nodes], outputs]) for nodes, outputs in blocks)
    return [value for value in dict.fromkeys(itertools.chain(*read)) if value not in own]


def copied(block: Block, replacements: Iterable[tuple[Value, Any]] = ()) -> Block:
    """With new values for its results, and ``replacements`` for some of what it reads."""
    replaced, nodes = dict(replacements), []
    for node in block.nodes:
        node = node.substitute(replaced)
        replaced |= {value: dataclasses.replace(value) for value in node.results}
        nodes.append(node.replace(outputs=tuple(x and replaced[x] for x in node.outputs)))
    return Block(nodes, mapped(lambda x: replaced.get(x, x), Value, list(block.outputs)))


def as_region(block: Block, operands: Sequence[Value]) -> Graph:
    inputs = tuple(value.like() for value in operands)
    nodes, outputs = copied(block, zip(operands, inputs, strict=True))
    return Graph(inputs, tuple(nodes), tuple(outputs))


def as_block(region: Graph, operands: Sequence[Any]) -> Block:
    return copied(Block(region.nodes, region.outputs), zip(region.inputs, operands, strict=True))


def ancestors(nodes: Sequence[Node], values: Iterable[Value]) -> list[Node]:
    """Those of ``nodes`` that ``values`` are computed by."""
    needed, found = set(values), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.results):
            needed.update(node.operands)
            found.append(node)
    return found[::-1]


def enclosing(origin: Origin, nodes: Iterable[Node]) -> Origin:
    """``origin``, in only those calls of submodules that all of ``nodes`` are in too."""
    scope = origin.scope
    for node in nodes:
        while node.origin.scope[: len(scope)] != scope:
            scope = scope[:-1]
    return origin._replace(scope=scope)


def cond(holds: Any, then: Block, otherwise: Block, origin: Origin) -> Block:
    """One of two blocks, whose outputs have the same types. Only those that differ are results."""
    pairs = list(zip(then.outputs, otherwise.outputs, strict=True))
    results: dict[tuple[Any, Any], Value] = {}
    for first, second in pairs:
        if first != second and (first, second) not in results:
            tensor = first if isinstance(first, Value) and first.type else None
            results[first, second] = tensor.like() if tensor else Value("number")
    sides = [
        Block(side.nodes, [pair[index] for pair in results])
        for index, side in enumerate((then, otherwise))
    ]
    operands = free_values(*sides)
    arguments = {
        "holds": holds,
        "then": as_region(sides[0], operands),
        "otherwise": as_region(sides[1], operands),
        "operands": operands,
    }
    inside = [*then.nodes, *otherwise.nodes]
    node = Node("cond", (), arguments, tuple(results.values()), enclosing(origin, inside))
    return Block([node] * bool(inside or results), [results.get(x, x[0]) for x in pairs])


def _sides_of(node: Node) -> list[Block]:
    """Those of a ``cond``. A gradient mode that the node has goes to each of theirs."""
    sides = (as_block(region, node.kwargs["operands"]) for region in node.regions)
    return [
        Block([x if node.grad else x.replace(grad=False) for x in nodes], outputs)
        for nodes, outputs in sides
    ]


def continued(node: Node, rest: Block, before: Sequence[Node] = ()) -> Block:
    """A ``cond`` and what follows it, as one that has on each side a copy of the rest."""
    sides = []
    for nodes, outputs in _sides_of(node):
        following = copied(rest, zip(node.results, outputs, strict=True))
        sides.append(copied(Block([*before, *nodes, *following.nodes], following.outputs)))
    return cond(node.kwargs["holds"], sides[0], sides[1], node.origin)
