"""Finds what each call of a submodule takes and gives, and makes what it gives an output."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxnative.export._control.derivation import derive, matching, submodules
from jaxnative.export._ir.graph import BOUNDARY, CHECKPOINT, Frame, Graph, Node, Value
from jaxnative.export._ir.nesting import LEAF, Nest
from jaxnative.export._ir.program import Program
from jaxnative.export._passes.functionalize import Functional
from jaxnative.export._passes.pipeline import functional
from jaxnative.export._passes.simplify import simplify


class Side(NamedTuple):
    """The leaves of a call's ``(args, kwargs)`` or of its result, and how they nest."""

    leaves: Sequence[Any]
    nest: Nest


class Call(NamedTuple):
    """``last`` is the last of its nodes. A side is None if the graph does not show it."""

    last: Node
    arguments: Side | None
    result: Side | None


def frame_of(node: Node, path: str) -> Frame | None:
    return next((x for x in node.origin.scope if x.path == path and x.kind != CHECKPOINT), None)


def calls_of(graph: Graph, path: str, weights: Sequence[Value]) -> list[Call]:
    groups = itertools.groupby(graph.nodes, lambda node: frame_of(node, path))
    calls = [_call(graph, list(nodes), path, weights) for frame, nodes in groups if frame]
    if not calls:
        raise ValueError(f"{path} is called only inside a branch, a loop or a backward pass")
    return calls


def _call(graph: Graph, nodes: list[Node], path: str, weights: Sequence[Value]) -> Call:
    marks = {
        x.kwargs["side"]: Side(x.kwargs["leaves"], x.kwargs["nest"])
        for x in nodes
        if x.op == BOUNDARY and x.origin.module == path
    }
    if marks:
        return Call(nodes[-1], marks.get("arguments"), marks.get("result"))
    # A program does not record a call's arguments or result. They show if each is one tensor.
    own, inside = [x for node in nodes for x in node.results], set(nodes)
    given = {x for node in nodes for x in node.operands} - {*own, *weights}
    leaving = tuple(x for x in own if set(graph.users.get(x, ())) - inside)
    # Later code may name an argument by an op in here that returned it unchanged.
    sources = simplify(Graph((), tuple(nodes), leaving)).outputs
    gives = [x for x, source in zip(leaving, sources, strict=True) if source not in given]
    one_argument = Nest("tuple", (Nest("tuple", (LEAF,)), Nest("dict")))
    return Call(
        nodes[-1],
        Side(list(given), one_argument) if len(given) == 1 else None,
        Side(gives, LEAF) if len(gives) == 1 else None,
    )


def known(side: Side | None, path: str, what: str) -> Side:
    if side is None:
        raise ValueError(
            f"the graph does not show the {what} of {path}: a program or a file shows only a "
            "single tensor, and a module only tensors in tuples, lists and dicts"
        )
    return side


def capture(program: Program, patterns: Sequence[str]) -> Program:
    return _capture(program, tuple(matching(patterns, submodules(program.graph))))


def _capture(program: Program, paths: tuple[str, ...]) -> Program:
    weights = tuple(weight.value for weight in program.weights.values())
    nests = []
    for sides in _results(functional(program).graph, paths, weights):
        nests.append(
            sides[0].nest if len(sides) == 1 else Nest("list", tuple(x.nest for x in sides))
        )
    outputs = Nest("tuple", (program.outputs, Nest("dict", tuple(nests), paths)))
    rewrite = functools.partial(_rewrite, paths=paths, weights=weights)
    return derive(program, rewrite, functools.partial(_capture, paths=paths), outputs=outputs)


def _results(graph: Graph, paths: Sequence[str], weights: Sequence[Value]) -> list[list[Side]]:
    return [
        [known(x.result, path, "result") for x in calls_of(graph, path, weights)] for path in paths
    ]


def _rewrite(pure: Functional, paths: Sequence[str], weights: Sequence[Value]) -> Functional:
    graph = pure.graph
    seen = [x for sides in _results(graph, paths, weights) for side in sides for x in side.leaves]
    return pure._replace(graph=Graph(graph.inputs, graph.nodes, (*graph.outputs, *seen)))
