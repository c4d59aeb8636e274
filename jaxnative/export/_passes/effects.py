"""Turns what a model does besides computing, its draws and its assertions, into values."""

import itertools
from typing import Any

from jaxnative.export._ir.graph import Builder, Graph, Node, Origin, Value, mapped
from jaxnative.export._passes.widths import is_wide
from jaxnative.export._rules.rule import KEY, NEXT_KEY, draws


def thread_keys(graph: Graph, first: int = 0) -> Graph:
    """Adds a PRNG key as the last input. The keys of the draws are folded from it, up front."""
    builder, key, numbers = Builder(), Value("key"), itertools.count(first)

    def keyed(node: Node) -> Node:
        if not draws(node):
            return node
        own = node.results[0] if node.op == NEXT_KEY else Value("key")
        builder.call("fold_in", own, key=key, data=next(numbers))
        if not node.regions:
            return node.with_arguments(**{KEY: own})
        # Its regions share one key, so each numbers its draws from where the last left off.
        starts = itertools.accumulate((len(each.nodes) for each in node.regions), initial=0)
        node = node.map(Graph, lambda region: thread_keys(region, next(starts)))
        if name := {"cond": "operands", "with_backward": "saved"}.get(node.op):
            return node.with_arguments(**{name: [*node.kwargs[name], own]})
        return node.with_arguments(key=own)

    nodes = [node for node in map(keyed, graph.nodes) if node.op != NEXT_KEY]
    return Graph((*graph.inputs, key), (*builder.nodes, *nodes), graph.outputs)


def propagate_checks(graph: Graph) -> Graph:
    """Has every output show it if an assertion failed, since a compiled function cannot raise."""
    builder, verdicts = _with_verdicts(graph)
    builder.origin = Origin("an assertion")

    def guarded(value: Value) -> Any:
        if not verdicts or value.type is None:
            return value
        result = value.like()
        arguments = {"holds": verdicts, "x": value}
        builder.add(
            Node("nan_unless", (), arguments, (result,), builder.origin, x64=is_wide(value))
        )
        return result

    return builder.graph(graph.inputs, mapped(guarded, Value, graph.outputs))


def _with_verdicts(graph: Graph) -> tuple[Builder, list[Value]]:
    """Its nodes, and whether each check held. One on a side that is not taken holds."""
    builder, verdicts = Builder(), list[Value]()
    for node in graph.nodes:
        own = [Value("holds")] if node.op == "check" else []
        if node.op == "cond":
            (first, then), (second, otherwise) = map(_with_verdicts, node.regions)
            own = [Value("holds") for _ in then + otherwise]
            ends = [*then, *[True] * len(otherwise)], [*[True] * len(then), *otherwise]
            sides = zip((first, second), node.regions, ends, strict=True)
            one, other = (side.graph(x.inputs, (*x.outputs, *end)) for side, x, end in sides)
            node = node.with_arguments(then=one, otherwise=other)
        elif node.regions:
            node = node.map(Graph, propagate_checks)
        kept = () if node.op == "check" else node.outputs
        builder.add(node.replace(outputs=(*kept, *own)) if own else node)
        verdicts += own
    return builder, verdicts
