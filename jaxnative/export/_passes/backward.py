"""Moves the backward code that was recorded beside the forward code into regions.

The capture runs a custom backward, or a hook, on stand-in gradients between two marker nodes.
"""

from collections.abc import Callable

from jaxnative.export._ir.graph import Graph, Node, Value, mapped, values_in

BEGIN = "jaxnative.begin_backward.default"
"""``(like)`` gives the stand-ins: one for each output, then one for each of their gradients."""
END = "jaxnative.end_backward.default"
"""``(inputs, outputs, gradients, name, failure, is_hook)`` gives the outputs, with the backward."""


def outline_backwards(graph: Graph, obstacle_in: Callable[[Graph], str]) -> Graph:
    """Makes a ``with_backward`` or a ``hook`` node of each marked span.

    A backward that cannot be converted does not stop the model from running. Its node has a
    ``failure``, and refuses to be differentiated.
    """
    spans: list[list[Node]] = [[]]
    replaced: dict[Value, Value] = {}
    for node in graph.nodes:
        node = node.substitute(replaced)
        if node.regions:
            node = node.map(Graph, lambda region: outline_backwards(region, obstacle_in))
        if node.op == BEGIN:
            spans.append([node])
        elif node.op == END and len(spans) > 1:
            span = spans.pop()
            replaced |= _returned_inputs(span)
            spans[-1].append(_attached(span, node, obstacle_in))
        else:
            spans[-1].append(node)
    outputs = mapped(lambda x: replaced.get(x, x), Value, graph.outputs)
    return Graph(graph.inputs, tuple(node for span in spans for node in span), outputs)


def _returned_inputs(span: list[Node]) -> dict[Value, Value]:
    """Once an op has returned its input itself, PyTorch names that tensor by the op's result.

    So code after the span may read a result in it, and means the tensor from before the span.
    """
    found: dict[Value, Value] = {}
    for node in span[1:]:
        if node.operands and len(node.results) == 1:
            found[node.results[0]] = found.get(node.operands[0], node.operands[0])
    return found


def _attached(span: list[Node], end: Node, obstacle_in: Callable[[Graph], str]) -> Node:
    begin, *body = span
    inputs, outputs, gradients, name, failure, is_hook = end.args
    own = {value for node in span for value in node.results}
    read = [*(x for node in body for x in node.operands), *values_in(gradients)]
    saved = [value for value in dict.fromkeys(read) if value not in own]
    region = Graph((*begin.results, *saved), tuple(body), tuple(gradients))
    if failure := failure or obstacle_in(region):
        failure = f"the gradient is refused, since {name} cannot be converted: {failure}"
        region, saved = Graph(tuple(begin.results), (), ()), []
    arguments = {"backward": region, "inputs": inputs, "outputs": outputs, "saved": saved}
    origin = end.origin._replace(target=name)
    op = "hook" if is_hook else "with_backward"
    return Node(op, (), arguments | {"failure": failure}, end.outputs, origin)
