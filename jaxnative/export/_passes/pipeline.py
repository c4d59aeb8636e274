"""The passes in their order, from a bound graph to one that calls only public functions."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxnative._core.dtypes import DType, Kind, kind_of
from jaxnative.export._ir.arithmetic import FUNCTIONS
from jaxnative.export._ir.graph import Graph, Node, Value
from jaxnative.export._ir.program import Program, Role
from jaxnative.export._ir.sizes import Expr, Sizes
from jaxnative.export._passes import effects, gradients, precision
from jaxnative.export._passes.bind import REGISTERED
from jaxnative.export._passes.derivatives import outline_derivatives
from jaxnative.export._passes.flatten import NUMBER
from jaxnative.export._passes.functionalize import Functional, functionalize
from jaxnative.export._passes.optional.attention import structure_attention
from jaxnative.export._passes.optional.head import fuse_heads
from jaxnative.export._passes.optional.layer_loop import roll_layers
from jaxnative.export._passes.padding import pad_sizes, trim_outputs
from jaxnative.export._passes.simplify import simplify, without_boundaries
from jaxnative.export._passes.widths import choose_widths
from jaxnative.export._rules.bounds import Bounds
from jaxnative.export._rules.rule import rule_of

USUAL_LARGEST_SIZE = 2**24
STEP_COUNTER = "num_batches_tracked"
"""Batch norm's count of steps, which no run takes near 2^31."""

FOR_SPEED = frozenset({"structure_attention", "fuse_heads"})

Pass = Callable[[Graph], Graph]


class Case(NamedTuple):
    """All that the pure graph of a program depends on.

    Attributes:
        dtypes: The inputs of the graph that come in another dtype than was recorded.
        sizes: The symbols' values, if what a write reaches depends on them.
        largest_size: A bound on the free sizes, from which those of integers follow.
        skipped: The passes for speed that are left out.
    """

    dtypes: tuple[tuple[Value, DType], ...]
    x64: bool
    sizes: tuple[tuple[Expr, int], ...] = ()
    largest_size: int = USUAL_LARGEST_SIZE
    skipped: frozenset[str] = frozenset()


def functional(program: Program, sizes: tuple[tuple[Expr, int], ...] = ()) -> Functional:
    """By default at the sizes of the example."""

    def compute() -> Functional:
        if program.derivation:
            parent, rewrite = program.derivation
            return rewrite(functional(parent, sizes))  # type: ignore[no-any-return]
        return functionalize(program.graph, Sizes({**program.signature.example, **dict(sizes)}))

    found: Functional = program.cached(("functional", sizes), compute)
    return found


def stages(program: Program, case: Case) -> Iterator[tuple[str, Graph]]:
    """The graph after each pass, with the pass's name.

    The last takes the weights, the input tensors and a key. It gives the model's outputs, and then
    the new values of the weights that are written.
    """
    pure, updates, *_ = functional(program, case.sizes)
    updated = [program.weights[name].value for name in program.written]
    if unexpected := updates.keys() - functional(program).updates.keys():
        raise ValueError(
            f"at these sizes a reshape does not copy, so a write reaches {unexpected.pop().name}; "
            "clone the reshaped tensor"
        )
    graph = Graph(pure.inputs, pure.nodes, (*pure.outputs, *(updates.get(x, x) for x in updated)))
    yield "functionalize", graph
    for name, function in _passes(program, case, updated).items():
        graph = function(graph)
        yield name, graph


def lower(program: Program, case: Case) -> Graph:
    graph: Graph = program.cached(("lowered", case), lambda: list(stages(program, case))[-1][1])
    return graph


def _passes(program: Program, case: Case, updated: list[Value]) -> dict[str, Pass]:
    inputs, dtypes = program.graph.inputs, dict(case.dtypes)
    floats = {x: dtype for x, dtype in dtypes.items() if kind_of(dtype) in Kind.INEXACT}
    constant = [x for x, role in program.weights.values() if role in (Role.BUFFER, Role.CONSTANT)]
    bounds = {x: Bounds.of(dtype) for x, dtype in dtypes.items() if x not in floats}
    for name, (value, _) in program.weights.items():
        if name.rpartition(".")[2] == STEP_COUNTER and value in bounds:
            bounds[value] = Bounds(0, 2**30)

    def widths(graph: Graph) -> Graph:
        current = dict(zip(inputs, graph.inputs, strict=True))  # recast may have replaced some.
        return choose_widths(graph, bounds, case.largest_size, [current[x] for x in updated])

    passes: dict[str, Pass | None] = {
        "without_boundaries": without_boundaries,
        "outline_derivatives": outline_derivatives,
        "place_hooks": gradients.place_hooks,
        "stop_gradients": functools.partial(
            gradients.stop_gradients, constant=constant, states=len(updated)
        ),
        "refuse_gradients": functools.partial(
            gradients.refuse_gradients,
            count=len(program.graph.outputs),
            reason=program.lost_gradient,
        )
        if program.lost_gradient
        else None,
        "autocast": precision.autocast,
        "recast": functools.partial(precision.recast, dtypes=floats, updated=updated)
        if floats
        else None,
        # Before dead code is dropped, since a selection may be read only for its size.
        "pad_sizes": functools.partial(
            pad_sizes, free=frozenset(program.signature.example), count=len(program.graph.outputs)
        ),
        "simplify": simplify,
        "structure_attention": structure_attention,
        "fuse_heads": fuse_heads,
        "choose_widths": None if case.x64 else widths,
        "propagate_checks": effects.propagate_checks,
        "thread_keys": effects.thread_keys,
        **{
            f"roll_layers {path}": functools.partial(roll_layers, path=path, x64=case.x64)
            for path in program.scanned
        },
        "trim_outputs": trim_outputs,
        "select_calls": functools.partial(select_calls, x64=case.x64),
    }
    return {
        name: function for name, function in passes.items() if function and name not in case.skipped
    }


def select_calls(graph: Graph, *, x64: bool) -> Graph:
    """Gives each node the public function that computes it, and the arguments that it takes."""

    def selected(node: Node) -> Node:
        node = node.replace(x64=node.x64 and not x64)
        if node.regions:
            node = node.map(Graph, lambda region: select_calls(region, x64=x64 or node.x64))
        if node.op.startswith(REGISTERED):
            return node
        if node.op == f"{NUMBER}integer":
            return node.replace(op="jnp.astype", args=(*node.args, np.dtype(np.int32)))
        if node.op.startswith(NUMBER):
            return node.replace(op=f"jnp.{FUNCTIONS[node.op.removeprefix(NUMBER)].traced}")
        function, args, kwargs = rule_of(node).call(node.kwargs)
        node = node.replace(op=function, args=args, kwargs=kwargs)
        return node if x64 or node.x64 else node.map(int, _within_int32)

    return Graph(graph.inputs, tuple(map(selected, graph.nodes)), graph.outputs)


def _within_int32(number: Any) -> Any:
    """As the end of a slice, say, a limit of int64 means the same as that of int32."""
    return {2**63 - 1: 2**31 - 1, -(2**63): -(2**31)}.get(number, number)
