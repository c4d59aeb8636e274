"""The rule of nodes with regions, which take the enclosing graph's counts as further operands."""

from collections.abc import Sequence
from typing import Any

from jaxnative.export._ir.graph import Graph, Node, Value
from jaxnative.export._ir.sizes import Expr, Size, symbols_of
from jaxnative.export._passes.bind import UnsupportedError
from jaxnative.export._passes.flatten import NUMBER
from jaxnative.export._passes.padding.lengths import most
from jaxnative.export._passes.padding.padder import Padder, Results, new_count, refuse, rule

# The argument of each kind of node that its regions take last, and unchanged.
_PASSED_ON = {
    **dict.fromkeys(["cond", "vjp", "jvp", "vmap", "associative_scan"], "operands"),
    **dict.fromkeys(["scan", "while_loop"], "fixed"),
    "with_backward": "saved",
}


class _Region:
    """A region with its nodes padded. It also takes the counts of the ``outer`` sizes."""

    def __init__(self, pad: Padder, graph: Graph, outer: Sequence[Size]) -> None:
        self.pad = inner = Padder(graph, pad.lengths.free)
        counts = {size: new_count() for size in outer}
        inner.lengths.inherit(pad.lengths, counts)
        self._inputs = [*map(inner.padded, graph.inputs), *counts.values()]
        self.outputs = inner.run(graph, self._inputs[: len(graph.inputs)])

    def fit_outputs(self, shapes: Sequence[Sequence[Size | None]]) -> None:
        """The first of them, to these true shapes."""
        self.outputs[: len(shapes)] = map(self.pad.fit, self.outputs, shapes)

    def graph(self) -> Graph:
        return self.pad.graph(self._inputs, self.outputs)


def _symbols_in(graph: Graph) -> frozenset[Expr]:
    values = [*graph.inputs, *(x for node in graph.walk() for x in node.results)]
    sizes = [size for x in values if x.type for size in x.type.shape]
    return symbols_of(*sizes, *graph.outputs, *(x for node in graph.walk() for x in node.arguments))


def _shapes(pad: Padder, values: Sequence[Any]) -> list[tuple[Size, ...]]:
    return [pad.shape(x) if isinstance(x, Value) and x.type else () for x in values]


@rule(_PASSED_ON)
def _with_regions(pad: Padder, node: Node) -> Results:
    lengths, arguments, name = pad.lengths, node.kwargs, _PASSED_ON[node.op]
    if any(0 in pad.open_axes(x) for x in arguments.get("sliced", arguments.get("rows", ()))):
        raise refuse("the axis that it goes over")
    used = frozenset[Size]().union(*map(_symbols_in, node.regions))
    outer = [
        size for size in lengths.counts if size in used and lengths.is_open(lengths.resolved(size))
    ]
    for size in outer:
        pad.bound(size, pad.largest(lengths.counts[size]))
    try:
        regions = {graph: _Region(pad, graph, outer) for graph in node.regions}
    except UnsupportedError as error:
        if node.op != "with_backward":
            raise
        reason = f"the gradient is refused, since in {node.origin.target} {error}"
        kept = {each: arguments[each] for each in ("inputs", "outputs")}
        return pad.emit(node.replace(op="refuse_gradient", kwargs=kept | {"reason": reason}))
    # A region may have another expression for a size that PyTorch knows to be equal.
    taken = node.regions[0].inputs[len(node.regions[0].inputs) - len(arguments[name]) :]
    changed = {
        name: [*map(pad.fit, arguments[name], _shapes(pad, taken)), *map(lengths.count, outer)]
    }
    if node.op == "cond":
        node = _with_counts_returned(pad, node, list(regions.values()))
    elif node.op == "vjp":
        regions[arguments["body"]].fit_outputs(_shapes(pad, arguments["vectors"]))
    elif node.op == "with_backward":
        regions[arguments["backward"]].fit_outputs(_shapes(pad, arguments["inputs"]))
    elif "carried" in arguments:
        regions[arguments["body"]].fit_outputs(_shapes(pad, arguments["carried"]))
    return pad.emit(node.with_arguments(**changed).map(Graph, lambda graph: regions[graph].graph()))


def _with_counts_returned(pad: Padder, node: Node, sides: list[_Region]) -> Node:
    """Each side of a ``cond`` returns the sizes that it decides. There is room for either's."""
    shapes, numbers = _shapes(pad, node.outputs), list[Value]()
    new = {x for shape in shapes for x in symbols_of(*shape) if pad.lengths.is_new(x)}
    places = {n: (i, axis) for i, shape in enumerate(shapes) for axis, n in enumerate(shape)}

    def on_side(side: _Region, size: Expr) -> Size:
        if size not in places:
            return size
        index, axis = places[size]
        return side.pad.shape(side.outputs[index])[axis]

    for size in sorted(new, key=str):
        numbers.append(new_count())
        capacity = most(*(side.pad.lengths.capacity(on_side(side, size)) for side in sides))
        pad.decide(size, pad.lengths.define(numbers[-1], capacity))
        for side in sides:  # As an array, since the two sides' results must be alike.
            count, number = side.pad.lengths.count(on_side(side, size)), new_count()
            side.pad.add(Node(f"{NUMBER}integer", (count,), {}, (number,), node.origin))
            side.outputs.append(number)
    for side in sides:
        side.fit_outputs([[None if symbols_of(n) & new else n for n in shape] for shape in shapes])
        for index, result in enumerate(map(pad.padded, node.results)):
            own = side.outputs[index]
            if result.type and result.type.shape != own.tensor.shape and pad.open_axes(result):
                shape = list(result.type.shape)
                side.outputs[index] = side.pad.call("resize_padding", result, x=own, shape=shape)
    return node.replace(outputs=(*node.outputs, *numbers))
