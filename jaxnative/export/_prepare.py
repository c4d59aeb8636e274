"""From what a reader recorded to a program: the passes that hold for every call."""

import dataclasses
import functools
import math
import operator
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from jaxnative.export._inputs import example_sizes
from jaxnative.export._ir.graph import Graph, Value
from jaxnative.export._ir.program import Program, Role, Signature, Weight
from jaxnative.export._ir.sizes import Sizes
from jaxnative.export._ir.verifier import verify
from jaxnative.export._passes.backward import outline_backwards
from jaxnative.export._passes.bind import REGISTERED, UnsupportedError, bind, obstacles
from jaxnative.export._passes.flatten import flatten
from jaxnative.export._passes.functionalize import REQUIRES_GRAD, Functional, functionalize
from jaxnative.export._passes.simplify import without_boundaries, without_dead_code
from jaxnative.export._read import weights
from jaxnative.export._read.recording import Recording, Stored, distinct
from jaxnative.export._rules.rule import rule_of

LOSSES = ("graph_gradient", "lost_writes", "python_random", "python_state")
"""What ``allow=`` may name."""
LARGEST_LITERAL = 64


def checked_losses(allow: str | Iterable[str]) -> frozenset[str]:
    names = [allow] if isinstance(allow, str) or not isinstance(allow, Iterable) else list(allow)
    for name in names:
        if name not in LOSSES:
            raise ValueError(f"allow may name {list(LOSSES)}, got {name!r}")
    return frozenset(names)


def prepare(
    recording: Recording,
    registered: Mapping[str, Callable[..., Any]],
    allow: Collection[str],
    like: Program | None = None,
) -> Program:
    """Refuses what cannot be kept, and reads no tensor but small constants.

    Args:
        like: A program of the same module, whose weights this one is to take.
    """
    signature = dataclasses.replace(recording.signature, example=example_sizes(recording.signature))
    graph, guards = _bound(dataclasses.replace(recording, signature=signature), registered)
    signature = dataclasses.replace(signature, guards=distinct([*signature.guards, *guards]))
    stored = {each.name: each for each in recording.stored}
    if len(stored) < len(recording.stored):
        raise ValueError("two of its tensors have the same name")

    aliases = weights.find_ties(recording.stored)
    graph = weights.with_aliases(graph, recording.stored, aliases)
    distinct_tensors = [each for name, each in stored.items() if aliases[name].weight == name]
    pure = functionalize(graph, Sizes(signature.example))
    written = [each.name for each in distinct_tensors if each.value in pure.updates]
    views = weights.find_views(distinct_tensors, written)
    if like:
        views = {name: x for name, x in like.aliases.items() if x.layouts and name in stored}
    aliases = {name: views.get(alias.weight, alias) for name, alias in aliases.items()}
    held = [each for each in distinct_tensors if each.name not in views]
    viewed = {alias.weight for alias in views.values()}
    literals = [x for x in held if x.name not in viewed and _is_literal(x, pure, like, signature)]
    held = [each for each in held if all(each is not other for other in literals)]
    names = {each.name for each in held}
    graph = weights.with_literals(weights.with_aliases(graph, distinct_tensors, views), literals)
    graph = Graph(
        (*(x.value for x in held), *signature.tensors.values()), graph.nodes, graph.outputs
    )
    verify(graph)
    if views or literals or graph.inputs != pure.graph.inputs:
        pure = functionalize(graph, Sizes(signature.example))

    for each in held:
        each.value.name = each.name
    _check_changes(pure, graph, held, signature.tensors, allow)
    for name in recording.shared_inputs:
        if signature.tensors[name] in pure.updates:
            raise ValueError(
                f"the model writes to its input {name}, which in the example is the same tensor as "
                "another; a JAX array has no aliases, so give the example a clone"
            )
    called = {node.op for node in graph.walk()}
    outputs = without_dead_code(without_boundaries(pure.graph), keeps_checks=False)
    return Program(
        graph,
        signature,
        recording.outputs,
        {each.name: Weight(each.value, each.role) for each in held},
        {name: x for name, x in aliases.items() if x.weight in names},
        recording.state_dict,
        recording.training,
        {name: x for name, x in registered.items() if REGISTERED + name in called},
        "" if "graph_gradient" in allow else _refusal(recording.lost_gradient),
        written=tuple(
            x.name for x in held if x.value in pure.updates and x.role is not Role.PARAMETER
        ),
        trained=tuple(
            x.name for x in held if x.value in outputs.users and x.role is Role.PARAMETER
        ),
        cache={("functional", ()): pure},
    )


def _refusal(lost: str) -> str:
    advice = "or pass allow='graph_gradient' to take the graph's"
    return lost and f"the gradient is refused, since {lost}, {advice}"


def _bound(recording: Recording, registered: Collection[str]) -> tuple[Graph, list[Any]]:
    verify(recording.graph)
    numbers = {
        leaf.number: leaf.constant if leaf.size is None else leaf.size
        for leaf in recording.signature.leaves.values()
        if leaf.number
    }
    graph, guards = flatten(
        recording.graph, numbers, recording.signature.example, has_modes=recording.has_modes
    )
    find = functools.partial(
        obstacles,
        registered=registered,
        writing=set(filter(_is_known_to_write, registered)),
    )
    graph = outline_backwards(graph, find)
    if problems := find(graph):
        raise UnsupportedError(f"the model cannot be converted.\n{problems}")
    return bind(graph, registered), guards


def _is_known_to_write(target: str) -> bool:
    """A file has no schemas. If torch is loaded and has the operator, that has one."""
    try:
        return bool(
            operator.attrgetter(f"ops.{target}._schema.is_mutable")(sys.modules.get("torch"))
        )
    except AttributeError:
        return False


def _is_literal(
    tensor: Stored, pure: Functional, like: Program | None, signature: Signature
) -> bool:
    if tensor.role is not Role.CONSTANT or tensor.value in pure.updates:
        return False
    if like:
        # At other sizes, a constant that forward makes may have the name of another.
        is_made_anew = (
            "lifted_tensor" in tensor.name and signature.example != like.signature.example
        )
        return tensor.name not in like.weights or is_made_anew
    return 0 < math.prod(tensor.layout.shape) <= LARGEST_LITERAL


def _check_changes(
    pure: Functional,
    graph: Graph,
    held: list[Stored],
    inputs: Mapping[str, Value],
    allow: Collection[str],
) -> None:
    """Refuses a change to a tensor that a call could not return."""
    tensors = {each.value: each for each in held}
    for node in graph.nodes:
        tensor = tensors.get(node.args[0]) if node.op == REQUIRES_GRAD and node.args[1] else None
        if tensor and tensor.role is not Role.PARAMETER:
            raise ValueError(
                f"the model sets requires_grad of {tensor.name}, at {node.origin.line}; "
                "set it before the conversion"
            )
    names = {value: f"its input {name}" for name, value in inputs.items()}
    for value, node in pure.writers.items():
        tensor = tensors.get(value)
        if tensor and tensor.role is not Role.PARAMETER:
            if not rule_of(node).changes_layout:
                continue
            raise ValueError(f"{node.origin} changes the shape of {tensor.name} in place")
        if "lost_writes" not in allow and (tensor or value not in pure.returned):
            remedy = "make it a buffer, or freeze it" if tensor else "clone it first, or return it"
            what = f"the parameter {tensor.name}" if tensor else names[value]
            raise ValueError(
                f"the model writes to {what} ({node.origin}), and only buffers are returned; "
                f"{remedy}, or pass allow='lost_writes' to keep the write within each call"
            )
