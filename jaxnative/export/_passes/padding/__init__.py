"""Gives every tensor a fixed size, by padding those whose size depends on values.

The result has only ordinary nodes. Each op's rule, in the modules here, says how it treats padding,
and an op that has none is refused.
"""

from jaxnative.export._ir.graph import Builder, Graph, Origin, Value
from jaxnative.export._ir.sizes import Expr
from jaxnative.export._passes.bind import UnsupportedError

# Each module declares its rules as it is imported.
from jaxnative.export._passes.padding import indexing, reductions, regions  # noqa: F401
from jaxnative.export._passes.padding.padder import Padder


def pad_sizes(graph: Graph, free: frozenset[Expr], count: int) -> Graph:
    """An output that is padded becomes a dict of the arguments of ``runtime.trim``.

    Args:
        free: The symbols that the inputs give.
        count: How many outputs are the model's. The rest are new values of buffers.
    """
    pad = Padder(graph, free)
    if not any(map(pad.concerns, graph.nodes)):
        return graph
    outputs = pad.run(graph, graph.inputs)
    pad.origin = Origin("an output")
    if any(map(pad.open_axes, outputs[count:])):
        raise UnsupportedError("the model gives a buffer a size that depends on values")
    outputs = [
        {"x": pad.fill(x), "lengths": pad.counts(x)} if pad.open_axes(x) else x for x in outputs
    ]
    return pad.graph(graph.inputs, outputs)


def trim_outputs(graph: Graph) -> Graph:
    """It comes after the passes that take each output for an array."""
    builder = Builder()
    builder.nodes += graph.nodes
    outputs = [
        builder.call("trim", Value("output"), **x) if isinstance(x, dict) else x
        for x in graph.outputs
    ]
    return builder.graph(graph.inputs, outputs)
