"""Names each operator's arguments, and finds what in a flat graph cannot be converted."""

import collections
from collections.abc import Container, Iterator

import numpy as np

from jaxnative._core.dtypes import Kind, kind_of
from jaxnative.export._ir.graph import Graph, Node
from jaxnative.export._passes.flatten import NUMBER
from jaxnative.export._passes.functionalize import REBIND, REQUIRES_GRAD
from jaxnative.export._rules.rule import is_operator, rule_named, rule_of
from jaxnative.export._rules.variants import VARIANTS

REGISTERED = "registered."
"""The prefix of a node that calls the user's function for an operator."""

_MADE_BY_PASSES = frozenset(
    """associative_scan boundary check cond derivative hook scan vmap while_loop
    with_backward""".split()
)
_MODULES_NAMED = 3
_SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)
_SMALLEST_SUBNORMAL = float(np.finfo(np.float32).smallest_subnormal)


class UnsupportedError(ValueError):
    """The model has operators or sizes that cannot be converted."""


def bind(graph: Graph, registered: Container[str]) -> Graph:
    """Gives each operator all its arguments, by their names in its schema."""

    def bound(node: Node) -> Node:
        if node.op in registered:
            return node.replace(op=REGISTERED + node.op)
        if node.regions:
            node = node.map(Graph, lambda region: bind(region, registered))
        if not is_operator(node.op):
            return node
        try:
            node = node.replace(args=(), kwargs=rule_of(node).bind(node.args, node.kwargs))
            return _as_plain(node, graph) if node.op in VARIANTS else node
        except ValueError as error:
            raise ValueError(f"{node.origin}: {error}") from None

    return Graph(graph.inputs, tuple(map(bound, graph.nodes)), graph.outputs)


def _as_plain(node: Node, graph: Graph) -> Node:
    if any(each in graph.users for each in node.outputs[1:]):
        raise ValueError("only its first result can be converted, and the model reads another")
    plain, _, arguments = VARIANTS[node.op]
    bound = rule_named(plain).bind((), arguments(**node.kwargs))
    return node.replace(op=plain, kwargs=bound, outputs=node.outputs[:1])


def _is_unknown(node: Node, registered: Container[str]) -> bool:
    is_ours = node.op in _MADE_BY_PASSES and node.op != node.origin.target
    is_ours |= node.op.startswith(NUMBER) and node.op != node.origin.target
    return not (
        is_ours
        or node.op in (REBIND, REQUIRES_GRAD)
        or is_operator(node.op)
        or node.op in registered
    )


def _has_subnormal(node: Node) -> bool:
    numbers = (abs(each) for each in node.arguments if isinstance(each, float))
    if not any(_SMALLEST_SUBNORMAL / 2 < each < _SMALLEST_NORMAL for each in numbers):
        return False
    dtypes = [each.type.dtype for each in node.results if each.type]
    return any(kind_of(dtype) == Kind.FLOAT and dtype.itemsize < 8 for dtype in dtypes)


_UNKNOWN = (
    "These operators are not supported",
    "Give each a JAX function with export.register(name, function), or avoid it.",
)
_UNKNOWN_REGION = ("These higher-order operators are not supported", "Write the code without them.")
_WRITING = (
    "These registered operators write to their arguments",
    "Have each return a new tensor instead.",
)
_SUBNORMAL = (
    "These calls are given a subnormal number, such as 1e-45, which XLA takes for 0",
    "Use torch.finfo(dtype).tiny, or a larger number.",
)


def _problems(
    graph: Graph, registered: Container[str], writing: Container[str]
) -> Iterator[tuple[tuple[str, str], Node]]:
    for node in graph.walk():
        if _is_unknown(node, registered):
            yield _UNKNOWN_REGION if node.regions else _UNKNOWN, node
        elif node.op in registered and (node.op in writing or not node.results):
            yield _WRITING, node
        if _has_subnormal(node):
            yield _SUBNORMAL, node


def obstacles(graph: Graph, registered: Container[str], writing: Container[str]) -> str:
    """All of them, each with the submodules where it occurs and the way out. Empty if none.

    Args:
        writing: The operators outside ATen that are known to write to their arguments.
    """
    found: dict[tuple[str, str], dict[str, list[Node]]] = {}
    for problem, node in _problems(graph, registered, writing):
        found.setdefault(problem, collections.defaultdict(list))[node.origin.target].append(node)
    lines = []
    for (heading, remedy), users in found.items():
        lines += [f"{heading}:", *(f"  {op}, in {_places(x)}" for op, x in users.items()), remedy]
    return "\n".join(lines)


def _places(nodes: list[Node]) -> str:
    names = list(dict.fromkeys(node.origin.module or "the top module" for node in nodes))
    more, line = len(names) - _MODULES_NAMED, nodes[0].origin.line
    listed = ", ".join(names[:_MODULES_NAMED]) + f" and {more} more" * (more > 0)
    return f"{listed} ({line})" if line else listed
