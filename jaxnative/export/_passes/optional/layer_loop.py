"""Rolls the calls of a list of equal layers into one ``scan``, so that XLA compiles one of them."""

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from jaxnative.export._ir.graph import (
    CHECKPOINT,
    Builder,
    Frame,
    Graph,
    Node,
    Origin,
    TensorType,
    Value,
    mapped,
)
from jaxnative.export._ir.printer import format_graph
from jaxnative.export._passes.simplify import without_dead_code
from jaxnative.export._passes.widths import is_wide

LONGEST_PATTERN = 8


class _Turn(NamedTuple):
    """The nodes of one turn of the loop, what they read from outside, and all that they give."""

    nodes: Sequence[Node]
    inputs: list[Value]
    results: list[Value]

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> "_Turn":
        results = dict.fromkeys(x for node in nodes for x in node.results)
        inputs = dict.fromkeys(x for node in nodes for x in node.operands if x not in results)
        return cls(nodes, list(inputs), list(results))

    def lines(self) -> list[str]:
        """Equal for turns that compute alike."""
        lines = format_graph(Graph(tuple(self.inputs), tuple(self.nodes), ())).splitlines()
        scopes = [[(x.kind, x.policy) for x in node.origin.scope] for node in self.nodes]
        return [*lines[1:], lines[0], str(scopes)]


class _CannotLoopError(ValueError):
    """These turns cannot be one loop."""


def layer_of(node: Node, path: str) -> Frame | None:
    """The call of a layer of the list at ``path`` that the node is in."""
    inside = (x for x in node.origin.scope if x.path.rpartition(".")[0] == path)
    return next((frame for frame in inside if frame.path.rpartition(".")[2].isdecimal()), None)


def roll_layers(graph: Graph, path: str, *, x64: bool) -> Graph:
    """Layers may repeat in a pattern. If the last round of it is not whole, it stays unrolled."""
    spans: dict[Frame, list[int]] = {}
    for index, node in enumerate(graph.nodes):
        if frame := layer_of(node, path):
            spans.setdefault(frame, [index, index])[1] = index + 1
    if len(spans) < 2:
        return graph
    names, (starts, stops) = [frame.path for frame in spans], zip(*spans.values(), strict=True)
    # What lies between two layers belongs to the one before, to the one after, or partly to each.
    between, reasons = starts[1] - stops[0], []
    for may_stack, before in itertools.product((False, True), range(min(between, starts[0]) + 1)):
        cuts = [*(start - before for start in starts), stops[-1] + between - before]
        lines = [_Turn.of(graph.nodes[a:b]).lines() for a, b in itertools.pairwise(cuts)]
        for period in range(1, min(LONGEST_PATTERN, len(spans) // 2) + 1):
            try:
                _check_alike(lines, period, names)
                return _Loop(graph, cuts[::period], path, may_stack=may_stack, x64=x64).rolled()
            except _CannotLoopError as reason:
                reasons.append(str(reason))
    raise ValueError(f"the layers in {path!r} cannot be scanned, since {reasons[0]}")


def _check_alike(lines: list[list[str]], period: int, names: list[str]) -> None:
    for index in range(period, len(lines)):
        model = index % period
        for pair in itertools.zip_longest(lines[model], lines[index], fillvalue=""):
            if pair[0] != pair[1]:
                one, other = (re.sub(r"^.*? = ", "", line).strip()[:200] for line in pair)
                raise _CannotLoopError(f"{names[model]} has {one} where {names[index]} has {other}")


class _Loop:
    """Sorts what the turns read into carried, sliced and fixed operands.

    Args:
        cuts: Where each turn starts among the nodes, and where the last ends.
        may_stack: Whether to copy into one array what differs by turn and is not stacked yet.
    """

    def __init__(
        self, graph: Graph, cuts: list[int], path: str, *, may_stack: bool, x64: bool
    ) -> None:
        self._graph, self._cuts, self._path = graph, cuts, path
        self._may_stack, self._x64 = may_stack, x64
        self._turns = [_Turn.of(graph.nodes[a:b]) for a, b in itertools.pairwise(cuts)]
        self._makers = {x: node for node in graph.nodes[: cuts[0]] for x in node.results}
        self._builder = Builder()
        scopes = [node.origin.scope for turn in self._turns for node in turn.nodes]
        common = itertools.takewhile(
            lambda frames: len(set(frames)) == 1, zip(*scopes, strict=False)
        )
        self._builder.origin = Origin("the loop over layers", tuple(frames[0] for frames in common))
        self._rows: list[Node] = []
        self._sliced: dict[Any, tuple[Value, Value]] = {}

    def rolled(self) -> Graph:
        graph, turns, builder = self._graph, self._turns, self._builder
        if any(turn.lines() != turns[0].lines() for turn in turns[1:]):
            raise _CannotLoopError("they are not connected to each other alike")
        carried, fixed = dict[Value, int](), list[Value]()
        for column in zip(*(turn.inputs for turn in turns), strict=True):
            if len(set(column)) == 1:
                fixed.append(column[0])
            elif (place := self._carried_place(column)) is not None:
                carried[column[0]] = place
            else:
                self._slice(column)

        after = Graph((), graph.nodes[self._cuts[-1] :], graph.outputs)
        finals = {
            turns[-1].results[place]: turns[-1].results[place].like() for place in carried.values()
        }
        wanted = {
            place: [turn.results[place] for turn in turns]
            for turn in turns
            for place, value in enumerate(turn.results)
            if value in after.users and value not in finals
        }
        stacked = {place: _stack_of(column[0], len(turns)) for place, column in wanted.items()}
        sliced = self._sliced.values()
        inputs = (*carried, *(inner for inner, _ in sliced), *fixed)
        if not self._x64 and any(map(is_wide, (*inputs, *stacked.values()))):
            raise _CannotLoopError("64-bit values pass through them; turn on jax_enable_x64")
        outputs = tuple(turns[0].results[place] for place in (*carried.values(), *stacked))
        body = Graph(
            inputs,
            (*self._rows, *map(self._renamed, _saving_products(turns[0].nodes, self._path))),
            outputs,
        )
        arguments = {
            "body": body,
            "carried": list(carried),
            "sliced": [outer for _, outer in sliced],
            "fixed": fixed,
        }
        results = [finals[turns[-1].results[place]] for place in carried.values()]
        if len(set(results)) < len(results) or not sliced:
            raise _CannotLoopError("they have no weights of their own, or pass one result on twice")
        builder.add(Node("scan", (), arguments, (*results, *stacked.values()), builder.origin))
        replaced = finals | self._rows_of(wanted, stacked, finals)
        wholes = {tuple(column): stacked[place] for place, column in wanted.items()}
        for node in after.nodes:
            if (
                node.op == "aten.stack.default"
                and not node.kwargs["dim"]
                and tuple(node.operands) in wholes
            ):
                replaced[node.results[0]] = wholes[tuple(node.operands)]  # A stack of buffers.
            else:
                builder.add(node.substitute(replaced))
        nodes = (*graph.nodes[: self._cuts[0]], *builder.nodes)
        return without_dead_code(
            Graph(graph.inputs, nodes, mapped(lambda x: replaced.get(x, x), Value, graph.outputs))
        )

    def _carried_place(self, column: Sequence[Value]) -> int | None:
        """Which of its results each turn hands on as this input, if it is always the same."""
        pairs = zip(self._turns, column[1:], strict=False)
        places = {turn.results.index(x) if x in turn.results else None for turn, x in pairs}
        return places.pop() if len(places) == 1 else None

    def _slice(self, column: Sequence[Value]) -> None:
        """Has the body's ``column[0]`` be each of the values in turn."""
        first, count, call = column[0], len(column), self._builder.call
        if not all(x in self._makers or x in self._graph.inputs for x in column):
            raise _CannotLoopError(f"one reads {first.name} from another than the layer before it")
        series = _series([self._makers.get(x) for x in column])
        op, source, start, step = series or ("", first, 0, 0)
        if op == "fold_in":
            keys = call(
                "fold_in_each", Value("key"), key=source, start=start, step=step, count=count
            )
            self._sliced[first] = first, keys
        elif op and 0 <= start < step and step * count <= source.tensor.shape[0]:  # type: ignore[operator]
            self._slice_rows(first, source, start, step)
        elif self._may_stack and first.type:
            stack = call("aten.stack.default", _stack_of(first, count), tensors=list(column), dim=0)
            self._sliced[first] = first, stack
        else:
            raise _CannotLoopError(f"they are given different values for {first.name}")

    def _slice_rows(self, row: Value, stack: Value, start: int, step: int) -> None:
        """For every ``step``-th row of a stack. A turn gets ``step`` rows, and picks one."""
        count, call = len(self._turns), self._builder.call
        if (stack, step) not in self._sliced:
            rows, inner = stack, row if step == 1 else _stack_of(row, step)
            if stack.tensor.shape[0] != count * step:
                whole = _stack_of(row, count * step)
                rows = call("aten.slice.Tensor", whole, self=stack, dim=0, end=count * step)
            if step > 1:
                grouped = _stack_of(inner, count)
                shape = list(grouped.tensor.shape)
                rows = call("aten.reshape.default", grouped, self=rows, shape=shape)
            self._sliced[stack, step] = inner, rows
        if step > 1:
            arguments = {"self": self._sliced[stack, step][0], "dim": 0, "index": start}
            self._rows.append(Node("aten.select.int", (), arguments, (row,), self._builder.origin))

    def _rows_of(
        self, wanted: dict[int, list[Value]], stacked: dict[int, Value], finals: dict[Value, Value]
    ) -> dict[Value, Value]:
        return {
            value: self._builder.call(
                "aten.select.int", value.like(), self=stacked[place], dim=0, index=index
            )
            for place, column in wanted.items()
            for index, value in enumerate(column)
            if value not in finals
        }

    def _renamed(self, node: Node) -> Node:
        """The body stands for every layer, so its errors and its profile name none."""
        prefix = f"{self._path}." if self._path else ""
        pattern = re.compile(rf"^{re.escape(prefix)}\d+")
        scope = tuple(
            x._replace(path=pattern.sub(lambda _: f"{prefix}*", x.path)) for x in node.origin.scope
        )
        return node.replace(origin=node.origin._replace(scope=scope))


def _series(makers: Sequence[Node | None]) -> tuple[str, Value, int, int] | None:
    """If the nodes take evenly spaced keys or rows of one value: op, value, start and step."""
    kinds, numbers = set(), []
    for node in makers:
        if not node or node.op not in ("fold_in", "aten.select.int") or node.kwargs.get("dim"):
            return None
        kinds.add((node.op, node.operands[0]))
        numbers.append(node.kwargs["data" if node.op == "fold_in" else "index"])
    if len(kinds) > 1 or not all(isinstance(each, int) for each in numbers):
        return None
    steps = {second - first for first, second in itertools.pairwise(numbers)}
    return (*kinds.pop(), numbers[0], steps.pop()) if len(steps) == 1 else None


def _saving_products(nodes: Sequence[Node], path: str) -> Sequence[Node]:
    """Has each layer keep only its matrix products for the backward pass, unless it has a remat.

    A loop stores every activation, where unrolled layers let XLA compute the cheap ones again.
    """
    if any(frame.kind == CHECKPOINT for node in nodes for frame in node.origin.scope):
        return nodes
    policy = jax.checkpoint_policies.dots_with_no_batch_dims_saveable
    if any("conv" in node.op for node in nodes):
        policy = jax.checkpoint_policies.dots_saveable

    layers = {layer.path for node in nodes if (layer := layer_of(node, path))}
    return [node.replace(origin=node.origin.checkpointed(layers, policy)) for node in nodes]


def _stack_of(row: Value, count: int) -> Value:
    """An assertion's verdict has no type, and nor has a stack of them."""
    return Value(
        row.name, row.type and TensorType(row.type.dtype, (count, *row.type.shape)), row.labels
    )
