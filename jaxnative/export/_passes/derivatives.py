"""Gives each derivative that a model takes of its own values a region to differentiate.

The region has a copy of the nodes between the derivative's inputs and its outputs. XLA merges those
with the originals. A derivative or a hook inside a region needs all of that way in there too.
"""

from collections.abc import Iterable, Sequence

from jaxnative.export._ir import regions
from jaxnative.export._ir.graph import Graph, Node, Value
from jaxnative.export._ir.regions import Block
from jaxnative.export._passes.effects import thread_keys
from jaxnative.export._passes.functionalize import DERIVATIVE
from jaxnative.export._passes.gradients import is_differentiable
from jaxnative.export._rules.rule import NEXT_KEY, draws, rule_of


def outline_derivatives(graph: Graph) -> Graph:
    """Makes a ``vjp`` or a ``jvp`` node of each ``DERIVATIVE``."""
    if not any(x.op == DERIVATIVE or _watched(x, "hook") for x in graph.walk()):
        return graph
    nodes: list[Node] = []
    for index, node in enumerate(graph.nodes):
        if hooked := _watched(node, "hook"):
            rest = Block(graph.nodes[index + 1 :], graph.outputs)
            [node], outputs = _with_every_use(nodes, node, hooked, rest)
            inner = node.map(Graph, outline_derivatives)
            return Graph(graph.inputs, (*nodes, inner), tuple(outputs))
        if inputs := _watched(node, DERIVATIVE):
            node = _recomputing(node, _way_without_hooks(nodes, node, inputs, "operands"))
        if node.op == DERIVATIVE:
            outlined = _outlined(nodes, node)
            nodes += outlined
        else:
            nodes.append(node.map(Graph, outline_derivatives) if node.regions else node)
    return Graph(graph.inputs, tuple(nodes), graph.outputs)


def _watched(node: Node, op: str) -> list[Value]:
    """The operands whose gradient a hook or a derivative in the node's regions is about."""
    found = []
    for region in node.regions if "operands" in node.kwargs else ():
        outer = dict(zip(reversed(region.inputs), reversed(node.kwargs["operands"]), strict=False))
        for inner in region.nodes:
            inputs = inner.kwargs["inputs"] if inner.op == op else _watched(inner, op)
            found += [outer[value] for value in inputs if value in outer]
    return list(dict.fromkeys(found))


def _between(
    nodes: Sequence[Node], inputs: Iterable[Value], outputs: Iterable[Value]
) -> list[Node]:
    """Those through which a gradient flows from ``outputs`` to ``inputs``."""
    reached, found = set(inputs), []
    for node in nodes:
        is_cut = not node.grad or rule_of(node).op in ("detach", "hook")
        if not is_cut and not reached.isdisjoint(node.operands):
            reached.update(filter(is_differentiable, node.results))
            found += [node] * (not reached.isdisjoint(node.results))
    return regions.ancestors(found, outputs)


def _way(nodes: list[Node], inputs: Sequence[Value], outputs: Sequence[Value]) -> list[Node]:
    """The nodes between them. In ``nodes``, each of those that draws first gets its key."""
    for node in filter(draws, _between(nodes, inputs, outputs)):
        keyed = thread_keys(Graph((), (node,), ()))
        index = nodes.index(node)
        nodes[index : index + 1] = [Node(NEXT_KEY, outputs=keyed.inputs), *keyed.nodes]
    return _between(nodes, inputs, outputs)


def _results(nodes: Sequence[Node]) -> list[Value]:
    return [value for node in nodes for value in node.results]


def _hooks_on(nodes: Sequence[Node], inputs: Sequence[Value], way: Sequence[Node]) -> list[Node]:
    values = {*inputs, *_results(way)}
    return [x for x in nodes if x.op == "hook" and not values.isdisjoint(x.kwargs["inputs"])]


def _way_without_hooks(
    nodes: list[Node], node: Node, inputs: Sequence[Value], argument: str
) -> list[Node]:
    """A hook on it would see the gradient of the copy apart from that of the original."""
    way = _way(nodes, inputs, node.kwargs[argument])
    if hooks := _hooks_on(nodes, inputs, way):
        raise ValueError(
            f"the model takes a gradient, at {node.origin.line}, through {hooks[0].origin.target}; "
            "write that hook as a torch.autograd.Function"
        )
    return way


def _outlined(nodes: list[Node], node: Node) -> list[Node]:
    inputs, outputs, vectors = (node.kwargs[name] for name in ("inputs", "outputs", "vectors"))
    groups = [(inputs, node.outputs)]
    if len(set(inputs)) < len(inputs) or _between(nodes, inputs, inputs):
        # One follows from another, whose gradient also has what flows through the first.
        groups = [([x], (result,)) for x, result in zip(inputs, node.outputs, strict=True)]
    found = []
    for group, results in groups:
        way = Block(_way_without_hooks(nodes, node, group, "outputs"), outputs)
        operands = [value for value in regions.free_values(way) if value not in group]
        body = regions.as_region(way, [*group, *operands])
        arguments = {"body": body, "inputs": group, "vectors": vectors, "operands": operands}
        op, origin = "jvp" if node.kwargs["is_forward"] else "vjp", node.origin
        origin = regions.enclosing(origin, way.nodes)
        found.append(node.replace(op=op, kwargs=arguments, outputs=results, origin=origin))
    return found


def _recomputing(node: Node, way: list[Node]) -> Node:
    """``node``, whose regions compute for themselves the operands that ``way`` gives."""
    blocks, rows = {}, {}
    for name, region in node.kwargs.items():
        if isinstance(region, Graph):
            rows[name] = region.inputs[: len(region.inputs) - len(node.kwargs["operands"])]
            nodes, outputs = regions.as_block(region, [*rows[name], *node.kwargs["operands"]])
            blocks[name] = Block([*way, *nodes], outputs)
    own = {value for each in rows.values() for value in each}
    operands = [value for value in regions.free_values(*blocks.values()) if value not in own]
    bodies = {name: regions.as_region(x, [*rows[name], *operands]) for name, x in blocks.items()}
    origin = regions.enclosing(node.origin, way)
    return node.with_arguments(**bodies, operands=operands).replace(origin=origin)


def _with_every_use(nodes: list[Node], node: Node, hooked: list[Value], rest: Block) -> Block:
    """A ``cond`` that has on each side every use of ``hooked``, before it and after it."""
    if node.op != "cond":
        raise ValueError(f"{node.origin} registers a hook on a tensor from outside its function")
    way = _way(nodes, hooked, regions.free_values(Block([node, *rest.nodes], rest.outputs)))
    hooks = _hooks_on(nodes, hooked, way)
    if others := {x for hook in hooks for x in hook.kwargs["inputs"]} - {*hooked, *_results(way)}:
        return _with_every_use(nodes, node, [*hooked, *others], rest)
    before = [each for each in nodes if each in way or each in hooks]
    nodes[:] = [each for each in nodes if each not in hooks]
    views = {value: value.like() for value in hooked}  # So that an output is a use too.
    viewing = [Node("aten.alias.default", (), {"self": x}, (y,)) for x, y in views.items()]
    outputs = [views.get(value, value) for value in rest.outputs]
    return regions.continued(node, Block([*rest.nodes, *viewing], outputs), before)
