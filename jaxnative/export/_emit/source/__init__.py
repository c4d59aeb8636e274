"""Prints a pure graph as a Python module."""

import functools
import io
import tokenize
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxnative.export._emit.evaluator import Evaluator
from jaxnative.export._emit.source.entry import Entry
from jaxnative.export._emit.source.functions import Context, Function, stems_in
from jaxnative.export._emit.source.merging import define_callees
from jaxnative.export._emit.source.sizes import name_symbols
from jaxnative.export._emit.source.weights import Weights, is_under
from jaxnative.export._ir.graph import CHECKPOINT, Frame, Graph, Node, Value, mapped
from jaxnative.export._ir.program import Program
from jaxnative.export._ir.sizes import Size, Sizes
from jaxnative.export._passes.outline import CALL, outline
from jaxnative.export._passes.widths import is_wide

_DOCSTRING = '''"""A PyTorch model in JAX, as jaxnative.export printed it.

Each function is a kind of submodule, and ``p`` is that submodule's dict of weights.
"""'''
_IMPORTS = {
    "jax": "import jax",
    "jnp": "import jax.numpy as jnp",
    "np": "import numpy as np",
    "ops": "from jaxnative import ops",
    "runtime": "from jaxnative.export import runtime",
}


def print_source(program: Program, graph: Graph, conditions: list[Size]) -> str:
    """``graph`` is a lowered one of ``program``, and holds where the sizes meet ``conditions``."""
    *inputs, key = graph.inputs
    draws = [node for node in graph.nodes if key in node.operands]
    # A scan takes its keys all at once, so then each draw's key is spelled out.
    draws *= all(node.op == "jax.random.fold_in" for node in draws)
    keys = [node.results[0] for node in draws]
    nodes = tuple(
        map(_renested, (x for x in _with_new_axes(graph) if not (keys and key in x.operands)))
    )
    graph = Graph((*inputs, *(keys or [key])), nodes, graph.outputs)
    weights = Weights(program, graph)
    graph = outline(graph, _is_worth_a_function)
    structure_of = functools.partial(_structure, program, {})
    context = Context(
        weights, frozenset(keys), name_symbols(program.signature), structure_of, stems_in(graph)
    )
    top = Function("apply", "", "", graph, context)
    top.variables[key] = "key"
    entry = Entry(program, top, conditions)
    body = "\n\n\n".join([*define_callees(top, program.signature.arguments), entry.text()])
    tokens = tokenize.generate_tokens(io.StringIO(body).readline)
    used = {token.string for token in tokens if token.type == tokenize.NAME}
    groups = (
        [_IMPORTS[name] for name in names if name in used]
        for names in (("jax", "jnp", "np"), ("ops", "runtime"))
    )
    imports = ["\n".join(group) for group in groups if group]
    return "\n\n".join([_DOCSTRING, *imports]) + f"\n\n\n{body}\n"


def _with_new_axes(graph: Graph) -> list[Node]:
    """The nodes, with each chain of ``unsqueeze`` as the one ``x[:, None, None]`` that it was."""
    nodes: list[Node] = []
    for node in graph.nodes:
        if node.op == "ops.unsqueeze" and not node.x64 and isinstance(node.args[1], int):
            source, dim = node.args
            key: list[Any] = [slice(None)] * len(source.tensor.shape)
            last = nodes[-1] if nodes else node
            if (
                last.origin == node.origin
                and last.outputs == (source,)
                and last.op == "ops.getitem"
                and len(graph.users[source]) == 1
            ):
                source, [*key] = nodes.pop().args
            key.insert(dim % (len(key) + 1), None)
            node = node.replace(op="ops.getitem", args=(source, tuple(key)))
        nodes.append(node)
    return nodes


def _tidied(region: Graph) -> Graph:
    return Graph(region.inputs, tuple(map(_renested, _with_new_axes(region))), region.outputs)


def _renested(node: Node) -> Node:
    """Without the calls of submodules that belong elsewhere, whose weights the caller lacks."""
    scope: list[Frame] = []
    for frame in node.origin.scope:
        outer = scope[-1].path if scope else ""
        if is_under(frame.path, outer) or (frame.path == outer and frame.kind == CHECKPOINT):
            scope.append(frame)
    node = node.replace(origin=node.origin._replace(scope=tuple(scope)))
    return node.map(Graph, _tidied) if node.regions else node


def _is_worth_a_function(scope: tuple[Frame, ...], nodes: Sequence[Node]) -> bool:
    is_layer = scope[-1].path.rpartition(".")[2].isdecimal() and nodes[0].op == CALL
    return len(nodes) > 1 or is_layer


def _structure(program: Program, known: dict[str, Any], node: Node) -> Any:
    """How a node's function nests its results, which shows only when it is traced."""
    if node.regions or node.op == "runtime.refuse_gradient":
        return list(node.outputs)
    if node.op.startswith(("jax.", "jnp.", "runtime.")):
        return None
    described = mapped(lambda x: x.type and x.type[:2], Value, (node.args, node.kwargs))
    if (key := f"{node.op}{described}") not in known:
        sizes, operands = Sizes(program.signature.example), tuple(dict.fromkeys(node.operands))

        def keep(_: Node, result: Any) -> Any:
            known[key] = _skeleton(result)
            return result

        def example(value: Value) -> Any:
            if value.type:
                return jax.core.ShapedArray(sizes.shape(value.type.shape), value.type.dtype)
            return jax.random.key(0) if value.name == "key" else np.int32(0)

        evaluate = Evaluator(Graph(operands, (node,), ()), sizes, program.registered, keep)
        # In a region that runs with 64 bits, a node does not say so itself.
        with jax.enable_x64(any(map(is_wide, (*operands, *node.results)))):
            jax.make_jaxpr(evaluate.__call__)(*map(example, operands))
    return known[key]


def _skeleton(result: Any) -> Any:
    return list(map(_skeleton, result)) if isinstance(result, list | tuple) else None
