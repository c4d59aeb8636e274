"""Makes the graph's own nodes of the markers for ``vmap``, ``associative_scan`` and derivatives."""

from jaxnative.export._ir import regions
from jaxnative.export._ir.graph import Graph, Node
from jaxnative.export._passes.functionalize import DERIVATIVE

_BEGIN = "jaxnative.begin_rows.default"
"""``(arrays)`` gives a stand-in for a row of each."""
_END = "jaxnative.end_rows.default"
"""``(first array, outputs, kind)`` gives the outputs for all rows."""
_DERIVATIVE = "jaxnative.derivative.default"
"""``(outputs, inputs, vectors, is_forward)``."""


def has_spans(graph: Graph) -> bool:
    return any(node.op in (_BEGIN, _DERIVATIVE) for node in graph.walk())


def outline_spans(graph: Graph) -> Graph:
    """``graph`` must be flat."""
    spans: list[list[Node]] = [[]]
    for node in graph.nodes:
        if node.op == _BEGIN:
            spans.append([node])
        elif node.op == _END:
            span = spans.pop()
            spans[-1].append(_over_rows(span, node))
        elif node.op == _DERIVATIVE:
            names = "outputs", "inputs", "vectors", "is_forward"
            origin = node.origin._replace(target="a gradient that the model takes")
            arguments = dict(zip(names, node.args, strict=True))
            spans[-1].append(node.replace(op=DERIVATIVE, args=(), kwargs=arguments, origin=origin))
        else:
            spans[-1].append(node)
    return Graph(graph.inputs, tuple(node for span in spans for node in span), graph.outputs)


def _over_rows(span: list[Node], end: Node) -> Node:
    (begin, *nodes), (_, outputs, kind) = span, end.args
    block, [arrays] = regions.Block(nodes, outputs), begin.args
    operands = [value for value in regions.free_values(block) if value not in begin.results]
    body = regions.as_region(block, [*begin.results, *operands])
    op = kind if kind == "associative_scan" else "vmap"
    arguments = {"body": body, "rows": arrays, "operands": operands}
    if op == "vmap":
        arguments["same_draws"] = kind == "same"
    else:
        arguments["rows"] = arrays[: len(outputs)]  # It has a stand-in for each side of a pair.
    return Node(op, (), arguments, end.outputs, end.origin._replace(target=f"torch.{op}"))
