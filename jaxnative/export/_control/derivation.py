"""Makes a program that is another one with a change to its pure graph."""

import dataclasses
import difflib
import fnmatch
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jaxnative.export._ir.graph import CHECKPOINT, Graph
from jaxnative.export._ir.program import Program, Role
from jaxnative.export._passes.functionalize import Functional
from jaxnative.export._passes.pipeline import functional
from jaxnative.export._passes.simplify import without_boundaries, without_dead_code
from jaxnative.export._size_one import variant


def derive(
    parent: Program,
    rewrite: Callable[[Functional], Functional],
    again: Callable[[Program], Program],
    **changes: Any,
) -> Program:
    """``parent`` with ``changes`` to its fields.

    Args:
        rewrite: Changes the pure graph. Its result has the same inputs at any sizes.
        again: Makes the same change to a recording of the module at other sizes.
    """
    pure = rewrite(functional(parent))
    read = without_dead_code(without_boundaries(pure.graph), keeps_checks=False).users
    weights = changes.get("weights", parent.weights)
    return dataclasses.replace(
        parent,
        graph=pure.graph,
        derivation=(parent, rewrite),
        written=tuple(
            name
            for name, x in weights.items()
            if x.value in pure.updates and x.role is not Role.PARAMETER
        ),
        trained=tuple(
            name for name, x in weights.items() if x.value in read and x.role is Role.PARAMETER
        ),
        recapture=parent.recapture and functools.partial(_recapture, parent, again),
        cache={("functional", ()): pure},
        **changes,
    )


def _recapture(
    parent: Program, again: Callable[[Program], Program], _: Program, shapes: Mapping[str, Any]
) -> Program:
    return again(variant(parent, shapes))


def submodules(graph: Graph) -> list[str]:
    """Those that the model calls, in the order of their first calls."""
    frames = (frame for node in graph.walk() for frame in node.origin.scope)
    return list(dict.fromkeys(frame.path for frame in frames if frame.kind != CHECKPOINT))


def matching(patterns: Iterable[str], names: list[str]) -> list[str]:
    """A ``*`` matches within one part of a dotted name. At the start, it matches any number."""
    found: dict[str, None] = {}
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"a submodule's name must be a string, got {pattern!r}")
        matches = [name for name in names if _matches(pattern.split("."), name.split("."))]
        if not matches:
            raise no_such(pattern, names, "submodule that the model calls")
        found |= dict.fromkeys(matches)
    if not found:
        raise TypeError("it needs the name of a submodule, or a pattern such as 'layers.*'")
    return list(found)


def _matches(pattern: list[str], name: list[str]) -> bool:
    if len(pattern) > 1 and pattern[0] == "*" and len(name) >= len(pattern):
        name = name[-len(pattern) :]
    return len(pattern) == len(name) and all(map(fnmatch.fnmatchcase, name, pattern))


def no_such(pattern: str, names: list[str], what: str) -> ValueError:
    nearest = difflib.get_close_matches(pattern, names, 3, 0)
    return ValueError(f"{pattern!r} matches no {what}; the nearest names are {nearest}")
