"""From the recording of several calls of a module to that of one, which branches."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxnative.export._capture.branching.forks import Forks
from jaxnative.export._capture.branching.joining.edges import join_paths
from jaxnative.export._ir.graph import Graph, Value, mapped
from jaxnative.export._ir.program import Role
from jaxnative.export._ir.sizes import SYMBOL, Expr, symbol
from jaxnative.export._read.recording import Recording

_RUNTIME_ASSERTION = re.compile("(Runtime assertion failed .*) on node .*")


def with_paths_joined(recording: Recording, forks: Forks) -> Recording:
    """Its graph must be flat. Each call has made constants and symbols of its own."""
    repeats = _repeated_constants(recording)
    graph = _with_symbols(recording.graph, forks.symbols.names)
    graph = Graph(
        tuple(value for value in graph.inputs if value not in repeats),
        tuple(node.substitute(repeats) for node in graph.nodes),
        graph.outputs,
    )
    buffers = {each.name: each.value for each in recording.stored if each.role is Role.BUFFER}
    stored = [each for each in recording.stored if each.value not in repeats]
    return dataclasses.replace(recording, graph=join_paths(graph, forks, buffers), stored=stored)


def _repeated_constants(recording: Recording) -> dict[Value, Value]:
    firsts: dict[Any, Value] = {}
    found = {}
    for each in recording.stored:
        if each.role is Role.CONSTANT and "lifted_tensor" in each.name:
            key = each.value.tensor, np.asarray(each.load()).tobytes()
            found[each.value] = firsts.setdefault(key, each.value)
    return {value: first for value, first in found.items() if value is not first}


def _with_symbols(graph: Graph, names: Mapping[str, str]) -> Graph:
    """Renames them in its values' types too, in place."""

    def renamed(size: Any) -> Any:
        if not isinstance(size, Expr):
            return size
        if size.function == SYMBOL:
            return symbol(names.get(size.operands[0], size.operands[0]))
        return Expr(size.function, tuple(map(renamed, size.operands)))

    def reworded(text: str) -> str:
        if not (found := _RUNTIME_ASSERTION.fullmatch(text)):
            return text
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), found[1])

    def within(graph: Graph) -> Graph:
        for value in (*graph.inputs, *(x for node in graph.nodes for x in node.results)):
            value.size = renamed(value.size)
            if type := value.type:
                shape, strides, offset = mapped(renamed, Expr, tuple(type[1:4]))
                value.type = type._replace(shape=shape, strides=strides, offset=offset)
        nodes = (x.map(Expr, renamed).map(Graph, within).map(str, reworded) for x in graph.nodes)
        return Graph(graph.inputs, tuple(nodes), mapped(renamed, Expr, graph.outputs))

    return within(graph) if names else graph
