"""The one form of a graph, which both readers give and the interpreter runs."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from jaxnative._core.dtypes import DType

Size: TypeAlias = int | str
"""A number, or the text of an expression in the program's symbols."""


class Spec(NamedTuple):
    """What PyTorch recorded of a tensor."""

    dtype: DType
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size
    device: str


@dataclasses.dataclass(frozen=True)
class Ref:
    """Stands, among a node's arguments, for an earlier value."""

    name: str


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """One call.

    Attributes:
        target: Such as ``aten.add.Tensor``, ``higher_order.cond`` or ``operator.mul``.
        args: With ``kwargs``: constants, ``Ref``s, ``Graph``s, and lists of them.
        outputs: A name for each result, with lists flattened. None for a result that is None.
        module: The dotted name of the innermost submodule that made the call.
    """

    target: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    outputs: tuple[str | None, ...]
    module: str = ""

    @property
    def place(self) -> str:
        return f"{self.target} in {self.module or 'the top module'}"

    def arguments_of(self, kind: type) -> list[Any]:
        return [each for each in leaves((self.args, self.kwargs)) if isinstance(each, kind)]


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
    """Calls in order. An input that is a constant has no name, and an output may be one."""

    inputs: tuple[str | None, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Any, ...]
    specs: Mapping[str, Spec]

    @functools.cached_property
    def used(self) -> frozenset[str]:
        """The names that something reads."""
        refs = [ref for node in self.nodes for ref in node.arguments_of(Ref)]
        return frozenset(ref.name for ref in (*refs, *self.outputs) if isinstance(ref, Ref))

    def walk(self) -> Iterator[tuple["Graph", Node]]:
        """Every node, those of inner graphs too, with the graph that holds it."""
        for node in self.nodes:
            for inner in node.arguments_of(Graph):
                yield from inner.walk()
            yield self, node


def leaves(value: Any) -> list[Any]:
    """What nested lists, tuples and dicts hold, in their order and with None kept."""
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return [value]
    return [leaf for item in value for leaf in leaves(item)]


def mapped(function: Callable[[Any], Any], kind: type, value: Any) -> Any:
    """``value`` with ``function`` applied to each instance of ``kind`` in it."""
    if isinstance(value, kind):
        return function(value)
    if type(value) is dict:
        return {key: mapped(function, kind, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(mapped(function, kind, item) for item in value)
    return value
