"""A graph with all that a caller needs to run it: its signature, and the names of its weights."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from jaxnative.export._ir.graph import Graph, Value
from jaxnative.export._ir.layout import Layout
from jaxnative.export._ir.nesting import Nest
from jaxnative.export._ir.sizes import Expr, Size


class Role(enum.Enum):
    """What a tensor is to the module that holds it."""

    PARAMETER = enum.auto()
    FROZEN_PARAMETER = enum.auto()
    BUFFER = enum.auto()
    CONSTANT = enum.auto()


class Weight(NamedTuple):
    """An array that a model holds, and the graph's input for it."""

    value: Value
    role: Role


class Alias(NamedTuple):
    """Where a name finds its elements: in ``weight``, and if it is a view at ``layouts``.

    Attributes:
        layouts: The weight's and the view's, in their common storage.
        row: Which of the layers' weights it is, if ``weight`` is a stack of them.
    """

    weight: str
    layouts: tuple[Layout, Layout] | None = None
    row: int | None = None


class Input(NamedTuple):
    """A leaf of the arguments: a tensor's ``value``, a free int's ``size``, or a ``constant``.

    Attributes:
        number: The input that a recorded graph has for a size or a constant.
    """

    value: Value | None = None
    size: Size | None = None
    constant: Any = None
    number: Value | None = None

    @property
    def is_constant(self) -> bool:
        return self.value is None and self.size is None


@dataclasses.dataclass(frozen=True, eq=False)
class Signature:
    """How a model is called.

    Attributes:
        arguments: By name, in order.
        leaves: By names such as ``batch['ids']``, in order.
        positional: How many arguments may be given by position.
        optional: The constant arguments that mean the same when they are left out.
        example: The value of each symbol in the example.
        ranges: The least and the most for some symbols. None is no limit.
        guards: What PyTorch needs of the sizes for the graph to hold.
        branches: The conditions on sizes that the model's own code took. PyTorch makes no guard
            of one that every size from 2 up satisfies.
    """

    arguments: Mapping[str, Nest]
    leaves: Mapping[str, Input]
    positional: int
    optional: frozenset[str] = frozenset()
    example: Mapping[Expr, int] = dataclasses.field(default_factory=dict)
    ranges: Mapping[Expr, tuple[int | None, int | None]] = dataclasses.field(default_factory=dict)
    guards: tuple[Size, ...] = ()
    branches: tuple[Size, ...] = ()

    @property
    def tensors(self) -> dict[str, Value]:
        return {name: leaf.value for name, leaf in self.leaves.items() if leaf.value}

    @property
    def numbers(self) -> dict[Value, Any]:
        """The size or the constant for each input of a recorded graph that is no tensor."""
        leaves = self.leaves.values()
        return {x.number: x.constant if x.size is None else x.size for x in leaves if x.number}


def name_inputs(
    names: Sequence[str] | None, nest: Nest, inputs: Sequence[Input]
) -> tuple[dict[str, Nest], dict[str, Input]]:
    """The ``arguments`` and ``leaves`` of a ``Signature``, from how ``(args, kwargs)`` nest."""
    if [child.kind for child in nest.children] != ["tuple", "dict"]:
        raise ValueError("the inputs must be a tuple of arguments and a dict of keywords")
    args, kwargs = nest.children
    names = names or [*(f"args_{index}" for index in range(len(args.children))), *kwargs.keys]
    arguments = dict(zip(map(str, names), args.children + kwargs.children, strict=False))
    paths = [path for name, nest in arguments.items() for path in nest.paths(name)]
    if not len(set(paths)) == len(inputs) == len(nest.paths("")):
        raise ValueError("the graph and its signature differ in their inputs")
    return arguments, dict(zip(paths, inputs, strict=True))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Program:
    """All of a converted model but its arrays. It is compared by identity, which is cheap.

    Attributes:
        graph: Bound, and not yet pure. Its inputs are the ``weights``, then the input tensors.
        aliases: For each name that the module has for a tensor.
        state_dict: For each key of the module's ``state_dict``, its name in ``aliases``.
        written: The weights whose new values a call returns.
        trained: The parameters that an output depends on.
        training: The module's mode. A file does not record it.
        registered: The user's functions, as they stood at conversion.
        lost_gradient: Why the graph's gradient is not the model's, if it is not.
        recapture: Records the module again, for inputs of the given shapes.
        derivation: The program that this one is a change of, and what changes its pure graph.
        scanned: The paths of the lists of layers that run as a loop.
        stacks: For each stack of their weights, the names of its rows.
        cache: What is worked out from the program when it is first needed.
    """

    graph: Graph
    signature: Signature
    outputs: Nest
    weights: Mapping[str, Weight]
    aliases: Mapping[str, Alias]
    state_dict: Mapping[str, str]
    training: bool | None
    registered: Mapping[str, Callable[..., Any]]
    lost_gradient: str = ""
    written: tuple[str, ...] = ()
    trained: tuple[str, ...] = ()
    recapture: Callable[[Program, Mapping[str, Any]], Program] | None = None
    derivation: tuple[Program, Callable[[Any], Any]] | None = None
    scanned: tuple[str, ...] = ()
    stacks: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    cache: dict[Any, Any] = dataclasses.field(default_factory=dict)

    def cached(self, key: Any, compute: Callable[[], Any]) -> Any:
        if key not in self.cache:
            self.cache[key] = compute()
        return self.cache[key]

    def __deepcopy__(self, memo: object) -> Program:
        return self  # A copy would compile anew.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"recapture": None, "cache": {}}  # Unpickling must not need torch.
