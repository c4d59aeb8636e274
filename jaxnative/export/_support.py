"""Finds, before anything runs, what in a program cannot be converted, and whether it is random."""

import collections
from collections.abc import Callable, Container, Iterator

from jaxnative.export._control import REGIONS
from jaxnative.export._expressions import parse, symbols_of
from jaxnative.export._graph import Node
from jaxnative.export._inputs import checked_guards
from jaxnative.export._numbers import function_for
from jaxnative.export._operators import operator_for
from jaxnative.export._program import Program

_MODULES_NAMED = 3


def is_known(target: str, registered: Container[str]) -> bool:
    is_ours = target in REGIONS or operator_for(target) or function_for(target)
    return bool(is_ours) or target in registered


def draws(node: Node) -> bool:
    operator = operator_for(node.target)
    return operator is not None and operator.draws(operator.bind(node.args, node.kwargs))


def first_draw(program: Program) -> Node | None:
    return next((node for _, node in program.graph.walk() if draws(node)), None)


def _unknown(program: Program) -> Iterator[Node]:
    for _, node in program.graph.walk():
        if not is_known(node.target, program.registered):
            yield node


def _writing(program: Program) -> Iterator[Node]:
    """A registered operator that returns nothing can only have written to its arguments."""
    for _, node in program.graph.walk():
        if node.target in program.registered and not any(node.outputs):
            yield node


def _sized_by_values(program: Program) -> Iterator[Node]:
    """The nodes that first have, in a result's shape, a symbol that no input gives."""
    known = set()
    for leaf in program.signature.leaves.values():
        spec = program.graph.specs.get(str(leaf.placeholder))
        known |= symbols_of(*spec.shape) if spec else symbols_of(leaf.size or 0)
    for graph, node in program.graph.walk():
        specs = [graph.specs[name] for name in node.outputs if name and name in graph.specs]
        if new := symbols_of(*(size for spec in specs for size in spec.shape)) - known:
            known |= new
            yield node


_OBSTACLES: dict[Callable[[Program], Iterator[Node]], tuple[str, str]] = {
    _unknown: (
        "These operators are not supported",
        "Give each a JAX function with export.register(name, function), or avoid it.",
    ),
    _writing: (
        "These registered operators write to their arguments",
        "Have each return a new tensor instead.",
    ),
    _sized_by_values: (
        "These results have a size that depends on values, which JAX cannot compile",
        "Keep the size fixed: mask with torch.where or masked_fill, in place of selecting.",
    ),
}


def obstacles(program: Program) -> str:
    """All of them, each with the submodules where it occurs and the way out. Empty if none."""
    for guard in checked_guards(program.signature):
        parse(guard)
    lines = []
    for find, (problem, remedy) in _OBSTACLES.items():
        users = collections.defaultdict[str, dict[str, None]](dict)
        for node in find(program):
            users[node.target][node.module or "the top module"] = None
        if users:
            rows = [f"  {target}, in {_some(list(modules))}" for target, modules in users.items()]
            lines += [f"{problem}:", *rows, remedy]
    return "\n".join(lines)


def _some(names: list[str]) -> str:
    more = len(names) - _MODULES_NAMED
    return ", ".join(names[:_MODULES_NAMED]) + f" and {more} more" * (more > 0)
