"""Hands attention its causal flag, window, padding and grouped heads, in place of dense arrays.

A kernel can then skip what is masked, and the fused kernels of GPUs and TPUs can take the call.
"""

import math
from typing import Any

from jaxnative.export._ir.graph import Builder, Graph, Node, TensorType, Value
from jaxnative.export._passes.optional.masks import Band, Masks
from jaxnative.export._passes.simplify import without_dead_code
from jaxnative.export._rules.rule import rule_of


def _is_attention(node: Node) -> bool:
    if rule_of(node).op != "scaled_dot_product_attention":
        return False
    return all(len(node.kwargs[name].tensor.shape) == 4 for name in ("query", "key", "value"))


def structure_attention(graph: Graph) -> Graph:
    if not any(map(_is_attention, graph.nodes)):
        return graph
    masks, makers = Masks(graph), {x: node for node in graph.nodes for x in node.results}
    options = {node: _options(node, masks) for node in filter(_is_attention, graph.nodes)}
    paddings = {each["key_mask"] for each in options.values() if "key_mask" in each}
    builder, rows = Builder(), dict[Value, Value]()

    def flatten(values: Any) -> None:
        """Where a mask is made, so that every layer is given the same value."""
        for mask in filter(paddings.__contains__, values):
            dtype, shape, *_ = mask.tensor
            flat = Value(
                "key_mask", TensorType(dtype, (shape[0] if len(shape) == 4 else 1, shape[-1]))
            )
            flat.labels[""] = "key_mask"
            rows[mask] = builder.call(
                "aten.reshape.default", flat, self=mask, shape=list(flat.tensor.shape)
            )

    flatten(graph.inputs)
    for node in graph.nodes:
        builder.origin = node.origin
        if node in options:
            padding = (
                {"key_mask": rows[options[node]["key_mask"]]} if "key_mask" in options[node] else {}
            )
            node = _with_groups(builder, node.with_arguments(**options[node] | padding), makers)
        flatten(builder.add(node))
    return without_dead_code(builder.graph(graph.inputs, graph.outputs))


def _options(node: Node, masks: Masks) -> dict[str, Any]:
    """The arguments that say the same as its mask. Empty if none do."""
    if not isinstance(mask := node.kwargs["attn_mask"], Value) or node.kwargs["is_causal"]:
        return {}
    band = masks.band(mask)
    (batch, _, queries, _), keys = (
        node.kwargs["query"].tensor.shape,
        node.kwargs["key"].tensor.shape[2],
    )
    flags = _flags(band) if band.lengths in (None, (queries, keys)) else None
    if flags is None or len(band.others) > 1:
        return {}
    for other in band.others:
        dtype, shape, *_ = other.tensor
        padded = (1,) * (4 - len(shape)) + shape
        if dtype.kind != "b" or padded not in ((batch, 1, 1, keys), (1, 1, 1, keys)):
            return {}
        flags["key_mask"] = other
    return {"attn_mask": None, **flags}


def _flags(band: Band) -> dict[str, Any] | None:
    window = {} if band.least == -math.inf else {"window": 1 - band.least}
    if band.most == 0 and band.least <= 0:
        return {"is_causal": True, **window}
    return window if band.most == -band.least > 0 else None


def _with_groups(builder: Builder, node: Node, makers: dict[Value, Node]) -> Node:
    """Without the copies that give each head of queries its own head of keys and values."""
    sources = {name: _before_repeating(node.kwargs[name], makers) for name in ("key", "value")}
    if node.kwargs["enable_gqa"] or not all(sources.values()):
        return node
    if node.kwargs["key"].tensor.shape[1] != node.kwargs["query"].tensor.shape[1]:
        return node
    cast = {
        name: builder.cast(x, node.kwargs[name].tensor.dtype) for name, x in sources.items() if x
    }
    return node.with_arguments(**cast, enable_gqa=True)


def _before_repeating(value: Value, makers: dict[Value, Node]) -> Value | None:
    """The ``x`` of ``x[:, :, None].expand(...).reshape(...)``, if only its heads are repeated."""
    chain = [value]
    if value in makers and makers[value].op == "cast":
        chain = [makers[value].kwargs["self"]]
    for ops in (("reshape", "view", "unsafe_view"), ("expand",), ("unsqueeze",)):
        if chain[-1] not in makers or rule_of(makers[chain[-1]]).op not in ops:
            return None
        chain.append(makers[chain[-1]].kwargs["self"])
    merged, expanded, spread, source = (each.tensor.shape for each in chain)
    if len(source) != 4 or len(expanded) != 5 or spread != (*source[:2], 1, *source[2:]):
        return None
    is_repeat = (*expanded[:2], *expanded[3:]) == source and (merged[0], *merged[2:]) == (
        source[0],
        *source[2:],
    )
    return chain[-1] if is_repeat else None
