"""Turns what a model does besides computing, its draws and its assertions, into values."""

import itertools
from typing import Any

from jaxnative.export._ir.graph import Builder, Graph, Node, Origin, Value, mapped
from jaxnative.export._passes.widths import is_wide
from jaxnative.export._rules.rule import KEY, draws


def thread_keys(graph: Graph, first: int = 0) -> Graph:
    """Adds a PRNG key as the last input. The keys of the draws are folded from it, up front."""
    builder, key, numbers = Builder(), Value("key"), itertools.count(first)

    def keyed(node: Node) -> Node:
        if not draws(node):
            return node
        own = builder.call("fold_in", Value("key"), key=key, data=next(numbers))
        if not node.regions:
            return node.with_arguments(**{KEY: own})
        # Its regions share one key, so each numbers its draws from where the last left off.
        starts = itertools.accumulate((len(each.nodes) for each in node.regions), initial=0)
        node = node.map(Graph, lambda region: thread_keys(region, next(starts)))
        if name := {"cond": "operands", "with_backward": "saved"}.get(node.op):
            return node.with_arguments(**{name: [*node.kwargs[name], own]})
        return node.with_arguments(key=own)

    nodes = list(map(keyed, graph.nodes))
    return Graph((*graph.inputs, key), (*builder.nodes, *nodes), graph.outputs)


def propagate_checks(graph: Graph) -> Graph:
    """Has every output show it if an assertion failed, since a compiled function cannot raise."""
    builder, verdicts = Builder(), []
    for node in graph.nodes:
        if node.regions:
            node = node.map(Graph, propagate_checks)
        if node.op == "check":
            verdicts.append(Value("holds"))
            node = node.replace(outputs=(verdicts[-1],))
        builder.add(node)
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
