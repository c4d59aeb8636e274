"""Takes what both sides of a branch end with out of them, so that the graph has it once."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

from jaxnative.export._ir.graph import Graph, Node, Origin, Value
from jaxnative.export._ir.printer import format_graph
from jaxnative.export._ir.regions import Block, cond
from jaxnative.export._passes.backward import BEGIN, END


def description(node: Node) -> Hashable:
    """Equal for what the same code does in two calls, whichever tensors it is given."""
    alone = node.map(Value, Value.like)
    text = format_graph(Graph(tuple(alone.operands), (alone,), ()))
    return text, node.origin.line, tuple(frame.path for frame in node.origin.scope)


def cond_with_shared_tail(holds: Value, then: Block, otherwise: Block, origin: Origin) -> Block:
    count = _length_of_tail(then, otherwise)
    heads = [side.nodes[: len(side.nodes) - count] for side in (then, otherwise)]
    tails = [side.nodes[len(side.nodes) - count :] for side in (then, otherwise)]
    own = {value for node in tails[0] for value in node.results}
    read = [
        [*(x for node in tail for x in node.operands), *side.outputs]
        for tail, side in zip(tails, (then, otherwise), strict=True)
    ]
    pairs = [pair for pair in zip(*read, strict=True) if pair[0] not in own]
    sides = [Block(head, [pair[index] for pair in pairs]) for index, head in enumerate(heads)]
    nodes, results = cond(holds, sides[0], sides[1], origin)
    remaining = iter(results)

    def chosen(value: Any) -> Any:
        return value if value in own else next(remaining)

    tail = [node.map(Value, chosen) for node in tails[0]]
    return Block([*nodes, *tail], list(map(chosen, then.outputs)))


def _length_of_tail(then: Block, otherwise: Block) -> int:
    """How many of their last nodes are alike, and read each other alike."""
    pairs = zip(reversed(then.nodes), reversed(otherwise.nodes), strict=False)
    alike = list(itertools.takewhile(lambda x: description(x[0]) == description(x[1]), pairs))
    places = [_places([pair[index] for pair in alike]) for index in range(2)]
    count = len(alike)
    read = [(then.outputs, otherwise.outputs), *((x.operands, y.operands) for x, y in alike)]
    for operands in read:
        for first, second in zip(*operands, strict=True):
            found = places[0].get(first), places[1].get(second)
            if found[0] != found[1]:
                count = min(count, *(place[0] for place in found if place))
    # The span of a custom backward stays whole.
    depths = itertools.accumulate((x.op == END) - (x.op == BEGIN) for x, _ in alike[:count])
    return max((length for length, depth in enumerate(depths, 1) if not depth), default=0)


def _places(nodes: Sequence[Node]) -> dict[Any, tuple[int, int]]:
    return {x: (i, j) for i, node in enumerate(nodes) for j, x in enumerate(node.outputs) if x}
