"""Makes one graph, with a ``cond`` for each branch, of the calls that one trace has recorded.

The nodes between two ``fork`` markers are those of an edge. They read earlier values by the names
of Python's variables, so that they fit after any path to their state.
"""

from __future__ import annotations

import bisect
import collections
import dataclasses
import graphlib
import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxnative.export._capture.branching.forks import HOLDS, Forks, Point, output_name
from jaxnative.export._capture.branching.joining.tails import cond_with_shared_tail, description
from jaxnative.export._capture.branching.planning import END, START, Edge
from jaxnative.export._capture.branching.search import MOST_PATHS, PathsDiffer, refuse_paths
from jaxnative.export._capture.recorder import Refusal
from jaxnative.export._ir.graph import Graph, Node, Origin, Value, values_in
from jaxnative.export._ir.regions import Block
from jaxnative.export._passes.functionalize import REBIND

FORK = "jaxnative.fork.default"
"""``(values)``, which a ``Point`` names."""

Names = frozenset[Hashable]
"""All that a value is known by: variables, itself if it is an input, or the code that made it."""
Scope = dict[Hashable, Any]


class _Own(NamedTuple):
    """A result of one of an edge's own nodes."""

    node: int
    output: int


class _Call:
    """Finds the values of one recorded call by their names, at each of its markers."""

    def __init__(self, nodes: Sequence[Node], points: Sequence[Point]) -> None:
        self.nodes = nodes
        self.markers = [index for index, node in enumerate(nodes) if node.op == FORK]
        self.variables = {
            index: {**dict(zip(point.names, nodes[index].args[0], strict=True)), **point.constants}
            for index, point in zip(self.markers, points, strict=True)
        }
        self._held_by = collections.defaultdict[tuple[int, Any], list[str]](list)
        for marker, variables in self.variables.items():
            for name, value in variables.items():
                self._held_by[marker, value].append(name)
        self.made_at: dict[Value, _Own] = {}
        self._by_code = collections.defaultdict[Hashable, list[int]](list)
        for index, node in enumerate(nodes):
            self.made_at |= {x: _Own(index, place) for place, x in enumerate(node.outputs) if x}
            self._by_code[node.origin].append(index)

    def names(self, value: Value, marker: int) -> Names:
        names = set[Hashable](self._held_by.get((marker, value), ()))
        if value not in self.made_at:
            names.add(value)
        elif not names:  # It lies on Python's stack, say, as the left side of a sum does.
            index, output = self.made_at[value]
            origin = self.nodes[index].origin
            alike = self._by_code[origin]
            names.add((origin, bisect.bisect(alike, marker) - alike.index(index), output))
        return frozenset(names)

    def find(self, name: Hashable, marker: int) -> Any:
        if isinstance(name, Value):
            return name
        if not isinstance(name, tuple):
            return self.variables[marker].get(name)  # type: ignore[call-overload]
        origin, age, output = name
        earlier = self._by_code[origin][: bisect.bisect(self._by_code[origin], marker)]
        outputs = self.nodes[earlier[-age]].outputs if age <= len(earlier) else ()
        return outputs[output] if output < len(outputs) else None


class _Stretch(NamedTuple):
    """One recording of an edge: the nodes of a call between two of its markers."""

    call: _Call
    start: int
    stop: int

    @property
    def nodes(self) -> Sequence[Node]:
        return self.call.nodes[self.start + 1 : self.stop]

    def text(self) -> Hashable:
        known = self.call.variables[self.stop]
        outputs = [
            (k, x) for k, x in known.items() if k.startswith("output") and type(x) is not Value
        ]
        return tuple(map(description, self.nodes)), repr(outputs)

    def source(self, value: Any) -> Any:
        """``Names``, an ``_Own``, a constant, or None if there is no such value."""
        if not isinstance(value, Value):
            return value
        index, output = self.call.made_at.get(value, (-1, 0))
        if index > self.start:
            return _Own(index - self.start - 1, output)
        return self.call.names(value, self.start)


def _agreed(sources: Sequence[Any]) -> Any:
    """What each recording allows. A value that has two names in one may have one in another."""
    if all(isinstance(each, frozenset) for each in sources):
        return frozenset.intersection(*sources) or None
    return sources[0] if all(each == sources[0] for each in sources) else None


@dataclasses.dataclass(eq=False)
class _Way:
    """An edge, with all its recordings.

    Attributes:
        operands: The source of each operand of each node.
        passed: The source of each name that its target needs.
    """

    target: _State
    stretches: list[_Stretch]
    operands: list[list[Any]] = dataclasses.field(default_factory=list)
    passed: Scope = dataclasses.field(default_factory=dict)
    copies: int = 0

    def link(self) -> set[Hashable]:
        """Finds the sources, once its target knows what it needs. Gives the names among them."""
        for nodes in zip(*(each.nodes for each in self.stretches), strict=True):
            columns = zip(*(node.operands for node in nodes), strict=True)
            self.operands.append(
                [_agreed(list(map(_Stretch.source, self.stretches, x))) for x in columns]
            )
        for name in self.target.needs:
            found = [x.source(x.call.find(name, x.stop)) for x in self.stretches]
            self.passed[name] = _agreed(found)
        sources = itertools.chain(*self.operands, self.passed.values())
        return {name for each in sources if isinstance(each, frozenset) for name in each}


@dataclasses.dataclass(eq=False)
class _State:
    """One or more states from which the model goes on alike.

    Attributes:
        rank: Higher than that of any state that follows it.
        ways: For each answer, an edge or the text of an error.
        join: The first state that every path from it comes to, unless it raises.
    """

    rank: int
    origin: Origin = Origin()  # noqa: RUF009
    ways: dict[bool, _Way | str] = dataclasses.field(default_factory=dict)
    needs: set[Hashable] = dataclasses.field(default_factory=set)
    join: _State | None = None

    @property
    def open(self) -> list[_Way]:
        return [each for each in self.ways.values() if isinstance(each, _Way)]


def join_paths(graph: Graph, forks: Forks, buffers: Mapping[str, Value]) -> Graph:
    """``graph`` is flat, and has the calls one after another. Its outputs are one call's."""
    outputs = [output_name(index) for index in range(len(graph.outputs))]
    end = _State(0, needs={*outputs, *buffers})
    first = _merged_states(_stretches(graph, forks.points), forks, end)
    nodes, scope = _follow(first, {x: x for x in graph.inputs}, end)
    for name, buffer in buffers.items():
        if name not in scope and any(name in point.names for point in forks.points):
            raise PathsDiffer
        if (value := scope.get(name, buffer)) is not buffer:
            nodes.append(Node(REBIND, (buffer, value), origin=Origin(f"the assignment to {name}")))
    results = [scope.get(name, own) for name, own in zip(outputs, graph.outputs, strict=True)]
    if not set(values_in(results)) <= {*graph.inputs, *(x for node in nodes for x in node.results)}:
        raise PathsDiffer
    return Graph(graph.inputs, tuple(nodes), tuple(results))


def _calls(graph: Graph, points: Sequence[Point]) -> Iterator[tuple[_Call, list[Point]]]:
    remaining, nodes, own = iter(points), [], []
    for node in graph.nodes:
        nodes += [node] * (node.op != REBIND)
        if node.op == FORK:
            own.append(next(remaining))
            if own[-1].edge is None or own[-1].edge[0] == END:
                yield _Call(nodes, own), own
                nodes, own = [], []


def _stretches(graph: Graph, points: Sequence[Point]) -> dict[Edge, list[_Stretch]]:
    found = collections.defaultdict(list)
    for call, own in _calls(graph, points):
        edge, start = START, -1
        for point, stop in zip(own, call.markers, strict=True):
            if point.edge:
                found[edge].append(_Stretch(call, start, stop))
                edge, start = point.edge, stop
    return found


def _merged_states(stretches: dict[Edge, list[_Stretch]], forks: Forks, end: _State) -> _Way:
    """The first edge. States that differ only in variables that nothing reads become one."""
    following, errors = forks.search.following, dict(forks.search.errors)
    positions = {point.edge[0]: point.position for point in forks.points if point.edge}
    origins = {following[edge]: x.call.nodes[x.stop].origin for edge, [x, *_] in stretches.items()}
    order = graphlib.TopologicalSorter[int]()
    for (state, _), target in following.items():
        order.add(state, target)
    states = [each for each in order.static_order() if each not in (END, START[0])]
    merged: dict[int, _State | str] = {END: end}
    distinct: dict[Hashable, _State] = {}

    def outcome(edge: Edge) -> Any:
        if isinstance(target := errors.get(edge) or merged[following[edge]], str):
            return target
        if len(texts := {each.text() for each in stretches[edge]}) > 1:
            raise PathsDiffer
        return target, texts.pop()

    for state in states:
        outcomes = {answer: outcome((state, answer)) for answer in (True, False)}
        if all(isinstance(each, str) for each in outcomes.values()):
            merged[state] = ", or ".join(dict.fromkeys(outcomes.values()))
            continue
        key = (positions[state], *outcomes.values()) if forks.may_join else state
        new = _State(len(distinct) + 1, origins[state]._replace(target="a branch"))
        merged[state] = same = distinct.setdefault(key, new)
        for answer, found in outcomes.items():
            way = same.ways.setdefault(answer, found if type(found) is str else _Way(found[0], []))
            if isinstance(way, _Way):
                way.stretches += stretches[state, answer]
    for each in distinct.values():
        each.needs = {HOLDS}.union(*(way.link() for way in each.open))
        each.join = _first_common([way.target for way in each.open])
    first = _Way(outcome(START)[0], stretches[START])
    first.link()
    return first


def _first_common(states: list[_State]) -> _State:
    while len(set(states)) > 1:
        earliest, *states = sorted(states, key=lambda state: -state.rank)
        assert earliest.join
        states.append(earliest.join)
    return states[0]


def _follow(way: _Way, scope: Scope, until: _State) -> tuple[list[Node], Scope]:
    """The nodes from the start of an edge to a later state, and the names there."""
    nodes, scope = _cross(way, scope)
    state = way.target
    while state is not until:
        assert state.join
        if HOLDS not in scope:
            raise PathsDiffer
        if len(state.open) == 2:
            later, scope = _branch(state, scope, state.join)
        else:
            nodes += _check(state, scope[HOLDS])
            later, scope = _cross(state.open[0], scope)
        nodes += later
        state = state.join
    return nodes, scope


def _cross(way: _Way, scope: Scope) -> tuple[list[Node], Scope]:
    way.copies += 1
    if way.copies > MOST_PATHS:
        raise refuse_paths(way.target.origin.line or "its last branch")
    nodes: list[Node] = []

    def value_of(source: Any) -> Any:
        if isinstance(source, _Own):
            return nodes[source.node].outputs[source.output]
        if not isinstance(source, frozenset):
            return source
        values = {scope[name] for name in source if name in scope}
        return values.pop() if len(values) == 1 else None

    for node, sources in zip(way.stretches[0].nodes, way.operands, strict=True):
        operands = list(map(value_of, sources))
        if None in operands:
            raise PathsDiffer
        outputs = tuple(x and dataclasses.replace(x) for x in node.outputs)
        remaining = iter(operands)
        nodes.append(node.map(Value, lambda _: next(remaining)).replace(outputs=outputs))  # noqa: B023
    passed = {name: value_of(source) for name, source in way.passed.items()}
    return nodes, {name: x for name, x in passed.items() if x is not None}


def _check(state: _State, holds: Value) -> list[Node]:
    [(answer, message)] = ((key, x) for key, x in state.ways.items() if isinstance(x, str))
    origin, nodes = state.origin._replace(target="an assertion"), []
    if answer:
        negated = holds.like(np.dtype(bool))
        nodes.append(Node("aten.logical_not.default", (holds,), {}, (negated,), origin))
        holds = negated
    return [*nodes, Node("check", (), {"holds": holds, "message": message}, (), origin)]


def _branch(state: _State, scope: Scope, join: _State) -> tuple[list[Node], Scope]:
    (then, first), (otherwise, second) = (_follow(way, scope, join) for way in state.open)
    names = []
    for name in sorted(first.keys() & second.keys(), key=str):
        types = _type_of(first[name]), _type_of(second[name])
        if types[0] == types[1]:
            names.append(name)
        elif join.rank == 0:
            raise Refusal(
                f"the model's Python code branches on a tensor's values, at {state.origin.line}, "
                f"and its {name} is {types[0]} on one side and {types[1]} on the other; give both "
                "the same shape and dtype"
            )
    sides = Block(then, [first[x] for x in names]), Block(otherwise, [second[x] for x in names])
    nodes, outputs = cond_with_shared_tail(scope[HOLDS], *sides, state.origin)
    return list(nodes), dict(zip(names, outputs, strict=True))


def _type_of(value: Any) -> str:
    if isinstance(value, Value) and value.type:
        return f"{value.type.dtype}{list(value.type.shape)}"
    return f"a Python {type(value).__name__}" if type(value) in (bool, float) else "a number"
