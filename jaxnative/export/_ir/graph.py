"""Graphs in static single assignment form, which every stage of the converter shares."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxnative._core.dtypes import DType
from jaxnative.export._ir.sizes import Size

CHECKPOINT = "checkpoint"
"""The ``kind`` of a frame that stands for a call of ``torch.utils.checkpoint``."""
BOUNDARY = "boundary"
"""The op of a node that only lists the ``leaves`` of a submodule's arguments or result."""


class TensorType(NamedTuple):
    """What PyTorch recorded of a tensor. Only functionalisation reads the last three fields."""

    dtype: DType
    shape: tuple[Size, ...]
    strides: tuple[Size, ...] = ()
    offset: Size = 0
    device: str = ""


@dataclasses.dataclass(eq=False)
class Value:
    """An input of a graph or a result of a node. It is compared by identity.

    Attributes:
        type: None for a PRNG key, or a number that is read from a tensor.
        labels: The Python variable that held it, by the path of each module that had one.
        awaits_cast: Whether its op may give another dtype, which the next node casts to ``type``.
        size: For an int that is read from a tensor, what stands for it in other values' shapes.
    """

    name: str
    type: TensorType | None = None
    labels: dict[str, str] = dataclasses.field(default_factory=dict)
    awaits_cast: bool = False
    size: Size | None = None

    @property
    def tensor(self) -> TensorType:
        if self.type is None:
            raise ValueError(f"{self.name} must be a tensor, and is a number")
        return self.type

    def like(self, dtype: DType | None = None) -> Value:
        """A new value of this type, or of this shape and another dtype."""
        type = self.type if dtype is None else self.tensor._replace(dtype=dtype)
        return Value(self.name, type, self.labels, size=self.size)


@dataclasses.dataclass(frozen=True, eq=False)
class Literal:
    """The elements of a constant, as a node's argument."""

    array: np.ndarray[Any, Any]


class Frame(NamedTuple):
    """One call of a submodule. ``call`` tells it from other calls of the same one.

    Attributes:
        policy: For a checkpoint, what ``jax.checkpoint`` may keep.
    """

    path: str
    kind: str
    call: str
    policy: Callable[..., Any] | None = None


class Origin(NamedTuple):
    """Where a node comes from: its operator, the calls that enclose it, and the user's line."""

    target: str = ""
    scope: tuple[Frame, ...] = ()
    line: str = ""

    @property
    def module(self) -> str:
        return self.scope[-1].path if self.scope else ""

    @property
    def place(self) -> str:
        return f"{self.target} in {self.module or 'the top module'}"

    def checkpointed(self, paths: Container[str], policy: Callable[..., Any] | None) -> Origin:
        """With a checkpoint just inside each call of these submodules, in place of an earlier."""
        scope: list[Frame] = []
        for frame in self.scope:
            if not (frame.path in paths and frame.call.endswith(CHECKPOINT)):
                scope.append(frame)
            if frame.path in paths and frame.kind != CHECKPOINT:
                scope.append(Frame(frame.path, CHECKPOINT, frame.call + CHECKPOINT, policy))
        return self._replace(scope=tuple(scope))

    def __str__(self) -> str:
        return f"{self.place}, at {self.line}" if self.line else self.place


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """One call.

    Attributes:
        op: An operator such as ``aten.add.Tensor``, or in the end a function such as ``ops.add``.
        args: With ``kwargs``: values, sizes, constants, regions (graphs), and lists of them.
            From binding until the last pass, an operator's arguments are all in ``kwargs``.
        outputs: Its results, with lists flattened.
        grad: Whether PyTorch recorded gradients when it ran.
        autocast: Whether autocast was on for its operands' device.
        x64: Whether it runs with 64-bit dtypes, whatever ``jax_enable_x64`` is.
    """

    op: str
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    outputs: tuple[Value | None, ...] = ()
    origin: Origin = Origin()  # noqa: RUF009
    grad: bool = True
    autocast: bool = False
    x64: bool = False

    @functools.cached_property
    def arguments(self) -> list[Any]:
        return leaves([self.args, self.kwargs])

    @functools.cached_property
    def operands(self) -> list[Value]:
        return [each for each in self.arguments if type(each) is Value]

    @functools.cached_property
    def regions(self) -> list[Graph]:
        return [each for each in self.arguments if type(each) is Graph]

    @property
    def results(self) -> list[Value]:
        return [each for each in self.outputs if each is not None]

    def replace(self, **changes: Any) -> Node:
        return dataclasses.replace(self, **changes)

    def with_arguments(self, /, **changes: Any) -> Node:
        return self.replace(kwargs={**self.kwargs, **changes})

    def map(self, kind: type, function: Callable[[Any], Any]) -> Node:
        """With ``function`` applied to each of its arguments that is of ``kind``."""
        args, kwargs = mapped(function, kind, (self.args, self.kwargs))
        return self.replace(args=args, kwargs=kwargs)

    def substitute(self, replacements: Mapping[Value, Any]) -> Node:
        if replacements.keys().isdisjoint(self.operands):
            return self
        return self.map(Value, lambda value: replacements.get(value, value))


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in order. It reads no value but its inputs. An output may be a size or a constant."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Any, ...]

    @functools.cached_property
    def users(self) -> dict[Value, list[Node | None]]:
        """The nodes that read each value that is read, with None for the graph's outputs."""
        users: dict[Value, list[Node | None]] = {}
        for node in self.nodes:
            for value in node.operands:
                users.setdefault(value, []).append(node)
        for value in values_in(self.outputs):
            users.setdefault(value, []).append(None)
        return users

    def walk(self) -> Iterator[Node]:
        """Every node, those of its regions too."""
        for node in self.nodes:
            for region in node.regions:
                yield from region.walk()
            yield node


class Builder:
    """Collects the nodes of a new graph. Those that a pass adds take the current ``origin``."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.origin = Origin()

    def add(self, node: Node) -> tuple[Value | None, ...]:
        self.nodes.append(node)
        return node.outputs

    def call(self, op: str, result: Value, /, **kwargs: Any) -> Value:
        self.add(Node(op, (), kwargs, (result,), self.origin))
        return result

    def cast(self, value: Value, dtype: DType) -> Value:
        if value.tensor.dtype == dtype and not value.awaits_cast:
            return value
        return self.call("cast", value.like(dtype), self=value, dtype=dtype)

    def graph(self, inputs: Sequence[Value], outputs: Sequence[Any]) -> Graph:
        return Graph(tuple(inputs), tuple(self.nodes), tuple(outputs))


def rewrite(
    graph: Graph,
    visit: Callable[[Builder, Node], Sequence[Any]],
    inputs: Sequence[Value] | None = None,
) -> Graph:
    """Has ``visit`` add what stands for each node, and return what stands for its outputs.

    The node that it is given already reads the replacements of earlier values.
    """
    builder, inputs = Builder(), graph.inputs if inputs is None else inputs
    replaced = {old: new for old, new in zip(graph.inputs, inputs, strict=True) if old is not new}
    for node in graph.nodes:
        builder.origin = node.origin
        results = visit(builder, node.substitute(replaced))
        for old, new in zip(node.outputs, results, strict=False):
            if old is not None and old is not new:
                replaced[old] = new
    return builder.graph(inputs, mapped(lambda x: replaced.get(x, x), Value, graph.outputs))


def leaves(tree: Any) -> list[Any]:
    """What nested lists, tuples and dicts hold, in their order and with None kept."""
    if isinstance(tree, dict):
        tree = list(tree.values())
    if not isinstance(tree, list | tuple):
        return [tree]
    found = []
    for item in tree:
        if isinstance(item, list | tuple | dict):
            found += leaves(item)
        else:
            found.append(item)
    return found


def values_in(tree: Any) -> list[Value]:
    return [leaf for leaf in leaves(tree) if type(leaf) is Value]


def mapped(function: Callable[[Any], Any], kind: Any, tree: Any) -> Any:
    """``tree`` with ``function`` applied to each instance of ``kind`` in it."""
    if isinstance(tree, kind):
        return function(tree)
    if type(tree) is dict:
        return {key: mapped(function, kind, item) for key, item in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)([mapped(function, kind, item) for item in tree])
    return tree
