"""Removes the nodes of a pure graph that change nothing, or that nothing reads."""

from typing import Any

from jaxnative._core.dtypes import Kind, kind_of
from jaxnative.export._ir.graph import BOUNDARY, Builder, Graph, Node, Value, rewrite, values_in
from jaxnative.export._rules.rule import rule_of


def without_boundaries(graph: Graph) -> Graph:
    nodes = (node for node in graph.nodes if node.op != BOUNDARY)
    inner = (node.map(Graph, without_boundaries) if node.regions else node for node in nodes)
    return Graph(graph.inputs, tuple(inner), graph.outputs)


def simplify(graph: Graph) -> Graph:
    def visit(builder: Builder, node: Node) -> Any:
        if node.regions:
            node = node.map(Graph, simplify)
            return builder.add(_with_needed_saved(node) if node.op == "with_backward" else node)
        source = _unchanged(node)
        if source is None:
            return builder.add(node)
        for path, label in node.results[0].labels.items():
            source.labels.setdefault(path, label)
        return [source]

    return without_dead_code(rewrite(graph, visit))


def _with_needed_saved(node: Node) -> Node:
    region, saved = node.kwargs["backward"], node.kwargs["saved"]
    count = len(region.inputs) - len(saved)
    kept = {
        x: outer for x, outer in zip(region.inputs[count:], saved, strict=True) if x in region.users
    }
    smaller = Graph((*region.inputs[:count], *kept), region.nodes, region.outputs)
    return node.with_arguments(backward=smaller, saved=list(kept.values()))


def _unchanged(node: Node) -> Value | None:
    """The operand that is also the node's result, if there is one."""
    rule = rule_of(node)
    is_redundant = rule.facts.is_redundant or _has_neutral_operand(node)
    if not is_redundant or rule.draws(node.kwargs) or len(node.results) != 1:
        return None
    source, [result] = next(iter(node.kwargs.values())), node.results
    if not isinstance(source, Value) or not source.type or not result.type:
        return None
    is_uncertain = source.awaits_cast or result.awaits_cast
    return source if source.type[:2] == result.type[:2] and not is_uncertain else None


def _has_neutral_operand(node: Node) -> bool:
    """A float plus 0 is not left out, since that makes 0.0 of -0.0."""
    op, other = rule_of(node).op, node.kwargs.get("other")
    if op not in ("add", "mul") or type(other) not in (int, float):
        return False
    kind = kind_of(node.results[0].tensor.dtype)
    return other == 1 and kind in Kind.REAL if op == "mul" else other == 0 and kind == Kind.INTEGER


def without_dead_code(graph: Graph, *, keeps_checks: bool = True) -> Graph:
    """A node that has no result is a check. A result that is not read becomes None."""
    needed, kept = set(values_in(graph.outputs)), []
    for node in reversed(graph.nodes):
        if (keeps_checks and _checks(node)) or not needed.isdisjoint(node.results):
            needed.update(node.operands)
            is_whole = node.regions or needed.issuperset(node.results)
            used = tuple(each if each in needed else None for each in node.outputs)
            kept.append(node if is_whole else node.replace(outputs=used))
    return Graph(graph.inputs, tuple(reversed(kept)), graph.outputs)


def _checks(node: Node) -> bool:
    inner = (each for side in node.regions for each in side.nodes) if node.op == "cond" else ()
    return any(map(_checks, inner)) or not (node.results or node.regions)
