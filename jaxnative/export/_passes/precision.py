"""Adds the casts between floating-point dtypes that a graph does not record."""

import collections
import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from jaxnative._core.dtypes import DType, Kind, compute_dtype, kind_of
from jaxnative.export._ir.graph import Builder, Graph, Node, Value, rewrite, values_in
from jaxnative.export._rules.facts import Precision
from jaxnative.export._rules.rule import rule_of


def _is_float(value: Value) -> bool:
    return value.type is not None and kind_of(value.type.dtype) == Kind.FLOAT


def _with_casts(builder: Builder, node: Node, dtypes: Mapping[Value, DType]) -> Node:
    return node.substitute({x: builder.cast(x, dtype) for x, dtype in dtypes.items()})


def autocast(graph: Graph) -> Graph:
    """Adds the casts of ``torch.autocast``. The graph has only each result's dtype to show them."""

    def visit(builder: Builder, node: Node) -> Any:
        if node.regions:
            return builder.add(node.map(Graph, autocast))
        return builder.add(_with_casts(builder, node, _autocasts(node)).replace(autocast=False))

    return rewrite(graph, visit)


def _autocasts(node: Node) -> dict[Value, DType]:
    # Autocast leaves float64 alone.
    floats = [x for x in node.operands if _is_float(x) and x.tensor.dtype.itemsize < 8]
    if not floats or not node.results or not (result := node.results[0].type):
        return {}
    rule, arguments = rule_of(node), node.kwargs
    precision = rule.facts.precision
    if node.results[0].awaits_cast or arguments.get("dtype") or arguments.get("half_to_float"):
        return {}
    if precision is Precision.LOWEST and kind_of(result.dtype) == Kind.FLOAT:
        kept = None if node.autocast else arguments.get("attn_mask")
        return {x: result.dtype for x in floats if x is not kept}
    if rule.facts.view or rule.is_in_place or not rule.parameters:
        return {}
    is_half = compute_dtype(result.dtype) != result.dtype
    follows_operands = result.dtype in [x.tensor.dtype for x in floats]
    if is_half:
        return {} if follows_operands else dict.fromkeys(floats, result.dtype)
    is_wide = kind_of(result.dtype) in Kind.INEXACT or precision is Precision.FULL
    if is_wide and (node.autocast or not follows_operands):
        return {x: compute_dtype(x.tensor.dtype) for x in floats}
    return {}


def recast(graph: Graph, dtypes: Mapping[Value, DType], updated: list[Value]) -> Graph:
    """For inputs that come in other precisions than were recorded, as bfloat16 weights do.

    Of operands that were alike, products take the narrowest dtype and other ops the widest.

    Args:
        updated: The inputs whose new values are the last outputs. Each keeps its dtype.
    """
    inputs = [x.like(dtypes[x]) if x in dtypes else x for x in graph.inputs]
    recorded = {
        new: old.tensor.dtype
        for old, new in zip(graph.inputs, inputs, strict=True)
        if old is not new
    }

    def visit(builder: Builder, node: Node) -> Any:
        if recorded.keys().isdisjoint(node.operands):
            return builder.add(node)
        was = {x: recorded.get(x, x.tensor.dtype) for x in node.operands if x.type}
        common = _common_dtypes(node, was)
        casts = {x: common.get(dtype, dtype) for x, dtype in was.items()}
        for mask in filter(_is_float, values_in(node.kwargs.get("attn_mask"))):
            casts[mask] = compute_dtype(mask.tensor.dtype)  # Its lowest float32 would become -inf.
        node = _with_casts(builder, node, casts).map(float, lambda x: _within_range(x, common))
        if (
            "layout" in node.kwargs
            and node.kwargs.get("dtype") in common
            and rule_of(node).op == "to"
        ):
            node = node.with_arguments(dtype=None)  # x.to(device) is recorded with the dtype of x.
        if node.kwargs.get("dtype"):
            common = {}
        outputs = [
            x and x.like(common.get(x.tensor.dtype)) if x and x.type else x for x in node.outputs
        ]
        results = []
        builder.add(node.replace(outputs=tuple(outputs)))
        for old, new in zip(node.outputs, outputs, strict=True):
            if old and new and old.type:
                # Only where one dtype went in and one comes out is the result's dtype certain.
                is_certain = len({*was.values()} & {*common}) == 1 == len(outputs)
                new.awaits_cast = old.awaits_cast or (_is_float(new) and not is_certain)
                new = builder.cast(new, new.tensor.dtype)
                if new.tensor.dtype != old.type.dtype:
                    recorded[new] = old.type.dtype
            results.append(new)
        return results

    body = rewrite(graph, visit, inputs)
    builder = Builder()
    builder.nodes += body.nodes
    count = len(body.outputs) - len(updated)
    pairs = zip(body.outputs[count:], updated, strict=True)
    states = [builder.cast(new, dtypes.get(old, old.tensor.dtype)) for new, old in pairs]
    return builder.graph(inputs, (*body.outputs[:count], *states))


def _common_dtypes(node: Node, recorded: Mapping[Value, DType]) -> dict[DType, DType]:
    """For each recorded dtype, the one that the operands which had it are cast to."""
    rule = rule_of(node)
    # A region, and an op with no kernel for half precision, get what they were recorded with.
    if node.regions or node.op == "refuse_gradient" or rule.facts.precision is Precision.FULL:
        return {}
    if rule.op in ("type_as", "to") and (other := node.kwargs.get("other")):
        return {recorded[other]: other.tensor.dtype}
    alike = collections.defaultdict(list)
    for value, dtype in recorded.items():
        if kind_of(dtype) in Kind.INEXACT and value is not node.kwargs.get("attn_mask"):
            alike[dtype].append(value.tensor.dtype)
    choose = min if rule.facts.precision is Precision.LOWEST else max
    return {old: choose(new, key=lambda dtype: dtype.itemsize) for old, new in alike.items()}


def _within_range(number: float, common: Mapping[DType, DType]) -> float:
    """Keeps finite a number that stood for the limit of a wider dtype."""
    limit = min((float(jnp.finfo(dtype).max) for dtype in common.values()), default=math.inf)
    return max(-limit, min(number, limit)) if math.isfinite(number) else number


def casts_to(graph: Graph, dtype: DType) -> Node | None:
    """A node that names ``dtype`` outright, and so keeps it whatever its operands have."""
    return next(
        (
            node
            for node in graph.walk()
            if node.kwargs.get("dtype") is not None and node.kwargs["dtype"] == dtype
        ),
        None,
    )
