"""With x64 off, keeps int64 in 32 bits where its bounds allow that, and runs the rest in 64."""

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxnative._core.dtypes import DType, Kind, kind_of
from jaxnative.export._ir.graph import Builder, Graph, Node, Value, leaves, mapped, rewrite
from jaxnative.export._rules.bounds import INDEX_ARGUMENTS, Analysis, Bounds
from jaxnative.export._rules.rule import rule_of

_NARROWER: dict[DType, DType] = {
    np.dtype(wide): np.dtype(narrow)
    for wide, narrow in [
        (np.int64, np.int32),
        (np.uint64, np.uint32),
        (np.float64, np.float32),
        (np.complex128, np.complex64),
    ]
}
_INT32 = Bounds.of(np.dtype(np.int32))
# Without it, the time would double with each level of regions.
_NEEDS_X64 = weakref.WeakKeyDictionary[Graph, bool]()


def is_wide(value: Value) -> bool:
    return value.type is not None and value.type.dtype in _NARROWER


def _is_integer(value: Value) -> bool:
    return value.type is not None and kind_of(value.type.dtype) == Kind.INTEGER


def choose_widths(
    graph: Graph, given: Mapping[Value, Bounds], largest_size: int, updated: list[Value]
) -> Graph:
    """An output is narrowed, unless it has digits of a float64 input or updates a wide buffer.

    Args:
        given: The bounds of the int64 inputs that come in 32 bits.
        updated: The inputs whose new values are the last outputs.
    """
    widths = _Widths(largest_size)
    inputs = [widths.narrow(x, given[x]) if x in given else x for x in graph.inputs]
    widths.precise = {x for x in inputs if is_wide(x) and not _is_integer(x)}
    body = rewrite(graph, widths.visit, inputs)
    builder = Builder()
    builder.nodes += body.nodes
    count = len(body.outputs) - len(updated)

    def leaving(value: Value) -> Value:
        return (
            value if value in widths.precise else widths.checked_narrow(builder, value, "an output")
        )

    states = [
        widths.checked_narrow(builder, new, old.name)
        if old in given
        else widths.widen(builder, new)
        for new, old in zip(body.outputs[count:], updated, strict=True)
    ]
    return builder.graph(inputs, (*mapped(leaving, Value, body.outputs[:count]), *states))


class _Widths:
    """The state of the pass.

    Attributes:
        precise: The wide floats that follow from a float64 input or weight.
    """

    def __init__(self, largest_size: int) -> None:
        self.precise: set[Value] = set()
        self._analysis = Analysis(largest_size)
        self._largest_size = largest_size
        self._recorded: dict[Value, DType] = {}

    def narrow(self, value: Value, bounds: Bounds) -> Value:
        """A new value, for one that is recorded in 64 bits and known to fit 32."""
        narrow = value.like(_NARROWER[value.tensor.dtype])
        narrow.awaits_cast = value.awaits_cast
        self._recorded[narrow], self._analysis.known[narrow] = value.tensor.dtype, bounds
        return narrow

    def widen(self, builder: Builder, value: Value) -> Value:
        return _cast(builder, value, self._recorded[value]) if value in self._recorded else value

    def checked_narrow(self, builder: Builder, value: Value, name: str) -> Value:
        if not is_wide(value):
            return value
        narrow, flags = (
            _cast(builder, value, _NARROWER[value.tensor.dtype]),
            value.like(np.dtype(bool)),
        )
        if _is_integer(value):
            again = _cast(builder, narrow, value.tensor.dtype)
            builder.add(
                Node("aten.eq.Tensor", (), {"self": again, "other": value}, (flags,), x64=True)
            )
        else:
            ends = [value.like(np.dtype(bool)) for _ in range(2)]
            for source, end in zip((value, narrow), ends, strict=True):
                builder.add(Node("aten.isinf.default", (), {"self": source}, (end,), x64=True))
            builder.add(Node("aten.eq.Tensor", (), {"self": ends[0], "other": ends[1]}, (flags,)))
        message = f"{name} does not fit {narrow.tensor.dtype}; turn on jax_enable_x64"
        builder.add(Node("check", (), {"holds": flags, "message": message}, (), builder.origin))
        return narrow

    def visit(self, builder: Builder, node: Node) -> Any:
        if node.op == "with_backward":  # Its region runs later, in the backward pass.
            return self._with_backward(builder, node)
        if rule_of(node).op in ("item", "local_scalar_dense"):
            node = node.map(Value, lambda x: self.checked_narrow(builder, x, "a number"))
        indices = {
            x
            for name in INDEX_ARGUMENTS
            for x in leaves(node.kwargs.get(name))
            if isinstance(x, Value)
        }
        node = node.substitute(
            {x: self._saturated(builder, x) for x in node.operands if x in indices}
        )
        integers = [x for x in node.results if _is_integer(x)]
        bounds = self._analysis.of_results(node) if integers else _INT32
        fits = {
            x: _is_integer(x)
            and bounds.within(Bounds.of(_NARROWER.get(x.tensor.dtype, x.tensor.dtype)))
            for x in node.results
        }
        self._analysis.known |= {x: bounds for x in integers if fits[x]}
        narrowed = {x: self.narrow(x, bounds) for x in node.results if is_wide(x) and fits[x]}
        runs_wide = any(is_wide(x) and x not in narrowed for x in (*node.operands, *node.results))
        if not (runs_wide or self._has_wide_number(node) or any(map(_needs_x64, node.regions))):
            node = node.map(np.dtype, _narrowed) if narrowed else node
            node = node.map(Graph, self._narrow_region) if node.regions else node
            outputs = tuple(x and narrowed.get(x, x) for x in node.outputs)
            return builder.add(node.replace(outputs=outputs))
        wide = node.substitute({x: self.widen(builder, x) for x in node.operands})
        builder.add(wide.replace(x64=True))
        if not self.precise.isdisjoint(node.operands) or node.op == "constant":
            self.precise.update(x for x in node.results if is_wide(x) and not _is_integer(x))
        for old, new in narrowed.items():
            new.awaits_cast = False
            builder.add(
                Node(
                    "cast",
                    (),
                    {"self": old, "dtype": new.tensor.dtype},
                    (new,),
                    node.origin,
                    x64=True,
                )
            )
        return [narrowed.get(x, x) if x else x for x in node.outputs]

    def _with_backward(self, builder: Builder, node: Node) -> Any:
        region, saved = node.kwargs["backward"], node.kwargs["saved"]
        pairs = zip(reversed(region.inputs), reversed(saved), strict=False)
        given = {inner: self._analysis.of(x) for inner, x in pairs if x in self._recorded}
        inner = _Widths(self._largest_size)
        inputs = [inner.narrow(x, given[x]) if x in given else x for x in region.inputs]
        return builder.add(node.with_arguments(backward=rewrite(region, inner.visit, inputs)))

    def _narrow_region(self, region: Graph) -> Graph:
        return choose_widths(region, _as_int32(region), self._largest_size, [])

    def _saturated(self, builder: Builder, index: Value) -> Value:
        """An index that does not fit 32 bits is out of range, and at their limit it still is."""
        if not (is_wide(index) and _is_integer(index)):
            return index
        limited, narrow = index.like(), self.narrow(index, _INT32)
        arguments = {"self": index, "min": _INT32.least, "max": _INT32.most}
        builder.add(Node("aten.clamp.default", (), arguments, (limited,), builder.origin, x64=True))
        cast = {"self": limited, "dtype": narrow.tensor.dtype}
        builder.add(Node("cast", (), cast, (narrow,), builder.origin, x64=True))
        return narrow

    def _has_wide_number(self, node: Node) -> bool:
        """Whether it combines an int64 tensor with a number that 32 bits cannot hold."""
        if self._recorded.keys().isdisjoint(node.operands):
            return False
        return not all(each.within(_INT32) for each in self._analysis.numbers(node.kwargs))


def _narrowed(dtype: DType) -> DType:
    return _NARROWER.get(dtype, dtype)


def _as_int32(region: Graph) -> dict[Value, Bounds]:
    return {x: _INT32 for x in region.inputs if x.type and x.type.dtype == np.int64}


def _needs_x64(region: Graph) -> bool:
    """A loop's values have one dtype in every turn, so it runs wide if any part of it must."""
    if region not in _NEEDS_X64:
        nodes = choose_widths(region, _as_int32(region), 2**31 - 1, []).walk()
        _NEEDS_X64[region] = any(node.x64 for node in nodes)
    return _NEEDS_X64[region]


def _cast(builder: Builder, value: Value, dtype: DType) -> Value:
    result = value.like(dtype)
    builder.add(
        Node("cast", (), {"self": value, "dtype": dtype}, (result,), builder.origin, x64=True)
    )
    return result
