"""Finds a bound for a number that is read from a tensor and then used as a size."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxnative.export._ir.arithmetic import NO_SIZE_REACHES
from jaxnative.export._ir.graph import Graph, Node, Value
from jaxnative.export._ir.sizes import Expr, Size
from jaxnative.export._passes.flatten import NUMBER
from jaxnative.export._passes.padding.lengths import UNBOUNDED, add, least, most, multiply
from jaxnative.export._rules.rule import rule_of

_DEEPEST = 30


def stated_limits(graph: Graph, is_fixed: Callable[[Any], bool]) -> dict[Size, Any]:
    """For each size that the model asserts to be at most a fixed one, that limit."""
    makers = {value: node for node in graph.nodes for value in node.results}
    limits: dict[Size, Any] = {}
    for holds in (node.kwargs["holds"] for node in graph.nodes if node.op == "check"):
        if isinstance(holds, Expr):
            function, operands = holds.function, holds.operands
        elif holds in makers:
            function = makers[holds].op.removeprefix(NUMBER)
            operands = tuple(
                (x.size or x) if isinstance(x, Value) else x for x in makers[holds].args
            )
        else:
            continue
        if function in ("le", "lt", "ge", "gt", "eq"):
            size, limit = operands[::-1] if function in ("ge", "gt") else operands
            if isinstance(size, Expr) and is_fixed(limit) and not _is_huge(limit):
                limits[size] = least(limits.get(size, UNBOUNDED), limit)
    return limits


def _is_huge(limit: Any) -> bool:
    return isinstance(limit, int) and limit >= NO_SIZE_REACHES


def reduced_axes(node: Node, rank: int) -> list[int]:
    """The axes that a node's ``dim`` or ``dims`` names. None and an empty list name them all."""
    dims = next((node.kwargs[x] for x in ("dim", "dims", "dimension") if x in node.kwargs), None)
    dims = [dims] if isinstance(dims, int) else dims or range(rank)
    return [dim % rank for dim in dims] if rank else []


def largest(value: Any, makers: Mapping[Value, Node], depth: int = _DEEPEST) -> Any:
    """The most that its elements can be, as for a sum of bools, or else ``UNBOUNDED``.

    It takes no number to be negative, so the caller must check the bound at run time.
    """
    if not isinstance(value, Value):
        return value if isinstance(value, int | Expr) else UNBOUNDED
    if value.type and value.type.dtype == np.bool_:
        return 1
    if value not in makers or not depth:
        return UNBOUNDED
    node = makers[value]
    rule, arguments = rule_of(node), node.kwargs
    source = arguments.get("self", arguments.get("x"))

    def of(operand: Any) -> Any:
        return largest(operand, makers, depth - 1)

    def extent() -> Any:
        shape = source.tensor.shape
        return multiply(*(shape[axis] for axis in reduced_axes(node, len(shape))))

    match rule.op:
        case "one_hot":
            return 1
        case "argmax" | "argmin" | "argsort" | "count_nonzero":
            return extent()
        case "max" | "min" | "sort" | "topk" if value is not node.outputs[0]:
            return extent()
        case "sum" | "cumsum":
            return multiply(of(source), extent())
        case "add" if arguments.get("alpha", 1) == 1:
            return add(of(source), of(arguments["other"]))
        case "mul":
            return multiply(of(source), of(arguments["other"]))
        case "clamp" | "clamp_max" | "clip":
            return least(most(of(source), of(arguments.get("min") or 0)), of(arguments["max"]))
        case "min" | "minimum":
            return least(*map(of, node.operands))
        case "max" | "maximum" | "amax" | "amin" | "sort" | "topk":
            return most(*map(of, node.operands))
        case "item" | "local_scalar_dense" | "sub" | "floor_divide" | "detach" | "index":
            return of(source)
    only_moves = rule.facts.view or rule.facts.bounds == "cast" or rule.op == "fill_padding"
    return of(source) if only_moves else UNBOUNDED
