"""Makes PyTorch's gradient modes and hooks explicit in a pure graph."""

from collections.abc import Iterable
from typing import Any

from jaxnative._core.dtypes import Kind, kind_of
from jaxnative.export._ir.graph import Builder, Graph, Node, Value, mapped, rewrite, values_in
from jaxnative.export._rules.rule import draws, rule_of

_DETACH = "aten.detach.default"


def is_differentiable(value: Value) -> bool:
    return value.type is not None and kind_of(value.type.dtype) in Kind.INEXACT


def place_hooks(graph: Graph) -> Graph:
    """Makes a ``with_backward`` node of each hook, which every use of its tensors goes through.

    A hook also changes the gradient from the uses before it was registered. Those move after it.
    Where the hook itself reads what they computed, they are computed once more for it.
    """
    nodes = [node.map(Graph, place_hooks) if node.regions else node for node in graph.nodes]
    outputs = graph.outputs
    while hooks := [index for index, node in enumerate(nodes) if node.op == "hook"]:
        before, hook, after = nodes[: hooks[0]], nodes[hooks[0]], nodes[hooks[0] + 1 :]
        targets = hook.kwargs["inputs"]
        hooked = {value: value.like() for value in targets}
        kept, moved, changed = list[Node](), list[Node](), set(targets)
        for node in before:
            (kept if changed.isdisjoint(node.operands) else moved).append(node)
            changed.update(node.results if moved and moved[-1] is node else ())
        again, copies = _recomputed(moved, hook.kwargs["saved"])
        attached = hook.substitute(copies).replace(
            op="with_backward", outputs=tuple(hooked.values())
        )
        later = [node if _hooks(node, targets) else node.substitute(hooked) for node in after]
        nodes = [*kept, *again, attached, *(node.substitute(hooked) for node in moved), *later]
        outputs = mapped(lambda x, hooked=hooked: hooked.get(x, x), Value, outputs)  # type: ignore[misc]
    return Graph(graph.inputs, tuple(nodes), outputs)


def _hooks(node: Node, targets: list[Value]) -> bool:
    """A later hook of the same tensors goes before this one, so that its turn comes after."""
    return node.op == "hook" and node.kwargs["inputs"] == targets


def _recomputed(nodes: list[Node], wanted: list[Value]) -> tuple[list[Node], dict[Value, Value]]:
    """Copies of those of ``nodes`` that ``wanted`` needs, and the copy of each of their results."""
    needed, chosen = set(wanted), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.results):
            if draws(node):
                raise ValueError(
                    f"a hook reads the result of {node.origin}, which draws on the hooked tensor; "
                    "register the hook on a view of that tensor"
                )
            needed.update(node.operands)
            chosen.append(node)
    copies = {value: value.like() for node in chosen for value in node.results}
    again = [
        node.substitute(copies).replace(outputs=tuple(x and copies[x] for x in node.outputs))
        for node in reversed(chosen)
    ]
    return again, copies


def stop_gradients(graph: Graph, constant: Iterable[Value] = (), states: int = 0) -> Graph:
    """Cuts the operands of each node that ran without gradients, where they may carry one.

    Args:
        constant: The inputs that are never differentiated.
        states: How many of the last outputs are new values of buffers, which the caller cuts.
    """
    carrying = set(filter(is_differentiable, graph.inputs)) - set(constant)

    # For a value that only has another's gradient, the one that it takes its elements from.
    elements_of: dict[Value, Value] = {}

    def visit(builder: Builder, node: Node) -> Any:
        def detached(value: Value) -> Value:
            value = elements_of.get(value, value)
            return builder.call(_DETACH, value.like(), self=value) if value in carrying else value

        if rule_of(node).op == "detach":
            return [detached(node.kwargs["self"])]
        if node.op == "with_gradient_of" and node.kwargs["old"] not in carrying:
            return [detached(node.kwargs["new"])]
        if node.op == "with_gradient_of":
            elements_of[node.results[0]] = node.kwargs["new"]
        if node.op == "with_backward":
            if _only_observes(node):
                return node.kwargs["inputs"]
            if carrying.isdisjoint(node.kwargs["inputs"]):
                return list(map(detached, node.kwargs["outputs"]))
            node = _with_backward(node)
        if node.regions:
            node = node.map(Graph, stop_gradients)
        if not node.grad:
            cut = {value: detached(value) for value in dict.fromkeys(node.operands)}
            node = node.substitute(cut).replace(grad=True)
        if not carrying.isdisjoint(node.operands):
            carrying.update(filter(is_differentiable, node.results))
        return builder.add(node)

    graph = rewrite(graph, visit)
    sources = {node.results[0]: node.kwargs["self"] for node in graph.nodes if node.op == _DETACH}
    count = len(graph.outputs) - states
    outputs = (*graph.outputs[:count], *(sources.get(x, x) for x in graph.outputs[count:]))
    return Graph(graph.inputs, graph.nodes, outputs)


def _only_observes(node: Node) -> bool:
    """Whether it is a hook that returns the gradients as they are."""
    region, inputs = node.kwargs["backward"], node.kwargs["inputs"]
    gradients = region.inputs[len(inputs) : 2 * len(inputs)]
    return bool(inputs == node.kwargs["outputs"] and region.outputs == gradients)


def _with_backward(node: Node) -> Node:
    arguments = dict(node.kwargs)
    if reason := arguments.pop("failure"):
        arguments = {
            "inputs": arguments["inputs"],
            "outputs": arguments["outputs"],
            "reason": reason,
        }
    return node.replace(op="refuse_gradient" if reason else node.op, kwargs=arguments)


def refuse_gradients(graph: Graph, count: int, reason: str) -> Graph:
    """Has the first ``count`` outputs raise when they are differentiated."""
    builder = Builder()
    builder.nodes += graph.nodes
    results = {x: x.like() for x in values_in(graph.outputs[:count]) if is_differentiable(x)}
    if results:
        inputs = [x for x in graph.inputs if is_differentiable(x) and x in graph.users]
        arguments = {"inputs": inputs, "outputs": list(results), "reason": reason}
        builder.add(Node("refuse_gradient", (), arguments, tuple(results.values())))
    outputs = mapped(lambda x: results.get(x, x), Value, graph.outputs[:count])
    return builder.graph(graph.inputs, (*outputs, *graph.outputs[count:]))
