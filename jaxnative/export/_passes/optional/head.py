"""Fuses a language model's last linear layer with its cross entropy, for the gradient.

The logits are still there for a caller who reads them, and cost nothing if none does.
"""

from typing import Any

from jaxnative.export._ir.graph import Builder, Graph, Node, TensorType, Value, rewrite
from jaxnative.export._rules.rule import rule_of

_FEWEST_CLASSES = 4096
_NO_REDUCTION = 0


def fuse_heads(graph: Graph) -> Graph:
    makers = {x: node for node in graph.nodes for x in node.results}

    def visit(builder: Builder, node: Node) -> Any:
        builder.add(node)
        if not _is_loss_of_labels(node) or not (
            chain := _steps_from_head(node.kwargs["self"], makers)
        ):
            return node.outputs
        head, *steps = chain
        hidden = head.kwargs["input"]
        for step in steps:
            hidden = _on_features(builder, step, hidden)
        [loss], options = node.results, node.kwargs
        return [
            builder.call(
                "chunked_gradient",
                loss.like(),
                loss=loss,
                input=hidden,
                weight=head.kwargs["weight"],
                bias=head.kwargs["bias"],
                **{
                    name: options[name]
                    for name in ("target", "reduction", "ignore_index", "label_smoothing")
                },
            )
        ]

    return rewrite(graph, visit) if any(map(_is_loss_of_labels, graph.nodes)) else graph


def _is_loss_of_labels(node: Node) -> bool:
    if rule_of(node).op != "cross_entropy" or node.kwargs["weight"] is not None:
        return False
    logits, target = (node.kwargs[name].tensor.shape for name in ("self", "target"))
    is_large = len(logits) == 2 and isinstance(logits[1], int) and logits[1] >= _FEWEST_CLASSES
    return is_large and len(target) == 1 and node.kwargs["reduction"] != _NO_REDUCTION


def _steps_from_head(logits: Value, makers: dict[Value, Node]) -> list[Node]:
    """The linear layer, and then the nodes that only pick or regroup the rows of its result."""
    steps: list[Node] = []
    while node := makers.get(logits):
        op, result = rule_of(node).op, logits.tensor
        if op == "linear":
            is_plain = len(node.kwargs["weight"].tensor.shape) == 2 and result.dtype.itemsize <= 4
            return [node, *reversed(steps)] if is_plain else []
        if op not in ("view", "reshape", "flatten", "slice", "to", "cast"):
            break
        logits = node.kwargs["self"]
        is_widened = result.dtype == logits.tensor.dtype or result.dtype == "float32"
        if (
            logits.tensor.shape[-1:] != result.shape[-1:]
            or not is_widened
            or node.op == "aten.view.dtype"
        ):
            break
        steps.append(node)
    return []


def _on_features(builder: Builder, step: Node, hidden: Value) -> Value:
    """What ``step`` does to the rows of the logits, done to those of the layer's input."""
    dtype, shape, *_ = hidden.tensor
    result = Value("hidden", TensorType(dtype, (*step.results[0].tensor.shape[:-1], shape[-1])))
    if rule_of(step).op == "slice":
        return builder.call(step.op, result, **{**step.kwargs, "self": hidden})
    if result.tensor.shape == shape:
        return hidden
    return builder.call(
        "aten.reshape.default", result, self=hidden, shape=list(result.tensor.shape)
    )
