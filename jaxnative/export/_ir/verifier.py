"""Checks what every pass may assume of a graph."""

from jaxnative.export._ir.graph import Graph, Value, values_in


def verify(graph: Graph) -> None:
    """Each value is defined once and before it is read, and a region reads only its own."""
    defined: set[Value] = set()

    def define(values: list[Value], by: str) -> None:
        for value in values:
            if value in defined:
                raise ValueError(f"{by} gives {value.name}, which is already defined")
            defined.add(value)

    def read(values: list[Value], by: str) -> None:
        for value in values:
            if value not in defined:
                raise ValueError(f"{by} reads {value.name}, which nothing gives before it")

    define(list(graph.inputs), "the inputs")
    for node in graph.nodes:
        read(node.operands, node.op)
        for region in node.regions:
            verify(region)
        define(node.results, node.op)
    read(values_in(graph.outputs), "the output")
