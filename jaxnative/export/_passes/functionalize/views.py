"""Decides whether an op's result is a view, and gives each kind of view its rule."""

import math
from typing import Any

import jax
import numpy as np

from jaxnative._core.dtypes import Kind, kind_of
from jaxnative.export._ir import sizes
from jaxnative.export._ir.graph import Builder, Node, TensorType, Value
from jaxnative.export._ir.layout import Layout
from jaxnative.export._ir.sizes import Sizes
from jaxnative.export._passes.functionalize.tensors import MutableTensor, ViewRule
from jaxnative.export._rules.calls import resolve
from jaxnative.export._rules.facts import Copies, View
from jaxnative.export._rules.rule import rule_of


def viewed_argument(node: Node) -> str:
    return "tensors" if "tensors" in node.kwargs else next(iter(node.kwargs))


def layout_of_view(node: Node, source: MutableTensor, result: Value, at: Sizes) -> Layout | None:
    """The true layout of ``result``, which may be a view of ``source``. None if it is a copy."""
    assert source.layout
    facts, arguments = rule_of(node).facts, node.kwargs
    recorded = Layout.of(result.tensor, at)
    if facts.copies is Copies.IF_IT_COMPUTES and _computes(node, source.type, result.tensor):
        return None
    if facts.copies is Copies.UNLESS_UNCHANGED:
        before, after = ((each.dtype, each.device) for each in (source.type, result.tensor))
        if before != after or arguments.get("copy"):
            return None
        keeps_layout = arguments.get("memory_format") in (None, "preserve_format")
        if not keeps_layout or rule_of(node).op == "ravel":
            source.storage.depends_on_sizes = True
            wanted = Layout.contiguous(recorded.shape) if keeps_layout else recorded
            if source.layout.loops() != wanted.loops():
                return None
    if facts.copies is Copies.UNLESS_STRIDES_FIT:
        source.storage.depends_on_sizes = True
    if source.type.dtype.itemsize != result.tensor.dtype.itemsize or 0 in recorded.shape:
        return recorded
    if facts.view is View.SAME_ORDER:
        # The stand-ins for sizes that depend on values need not meet the model's assertions.
        if math.prod(source.layout.shape) != math.prod(recorded.shape):
            return recorded
        return source.layout.reshaped(recorded.shape)
    return source.layout.following(Layout.of(source.type, at), recorded)


def _computes(node: Node, source: TensorType, result: TensorType) -> bool:
    if "tensors" not in node.kwargs:
        conjugates = rule_of(node).op == "conj_physical" and kind_of(source.dtype) == Kind.COMPLEX
        return conjugates or source[:2] != result[:2]
    given, arrow, kept = node.kwargs.get("equation", "").replace(" ", "").partition("->")
    letters = given.replace(".", "")
    sums = bool(set(given) - set(kept)) if arrow else len(set(letters)) < len(letters)
    return sums or len(node.kwargs["tensors"]) > 1


def view_rule(builder: Builder, node: Node, index: int, source: TensorType) -> ViewRule:
    """For the result at ``index`` of a view node that reads values, and not tensors."""
    rule, name = rule_of(node), viewed_argument(node)
    result = node.results[index].tensor
    view = rule.facts.view
    if source.dtype != result.dtype:
        view = View.REINTERPRETATION
    elif view is View.REINTERPRETATION or _expands_nothing(node, source, result):
        view = View.SAME_ORDER  # As is the real part of a real tensor.

    def read(parent: Value) -> Value:
        dtype = parent.tensor.dtype
        arguments: dict[str, Any] = {name: parent}
        if isinstance(node.kwargs[name], list):
            others = [builder.cast(each, dtype) for each in node.kwargs[name]]
            arguments[name] = [*others[:index], parent, *others[index + 1 :]]
        is_positions = dtype != source.dtype
        outputs = tuple(each.like(dtype if is_positions else None) for each in node.results)
        if is_positions and view is View.SAME_ORDER:
            return _reshaped(builder, parent, outputs[index])
        again = node.with_arguments(**arguments)
        builder.add(again.replace(outputs=outputs, origin=builder.origin, grad=True))
        return outputs[index]

    def write(parent: Value, value: Value) -> Value:
        new = parent.like()
        if view is View.SAME_ORDER:
            return _reshaped(builder, value, new)
        if view is View.PERMUTATION:
            if conjugates:
                value = builder.call("aten.conj.default", value.like(), self=value)
            return builder.call(
                "aten.permute.default", new, self=value, dims=_inverse(node, source)
            )
        if view is View.SLICE:
            arguments = {"self": parent, "src": value} | {**node.kwargs, "self": parent}
            return builder.call(f"aten.{rule.op}_scatter.default", new, **arguments)
        return _reinterpreted(builder, rule.op, parent, value)

    conjugates = rule.facts.conjugates and kind_of(source.dtype) == Kind.COMPLEX
    is_dynamic = view is View.SLICE and len(node.operands) > 1
    has_inverse = view not in (View.SUBSET, View.OVERLAPPING) and not is_dynamic
    return ViewRule(
        read,
        write if has_inverse else None,
        selects=view is not View.REINTERPRETATION and not conjugates,
        overlaps=view is View.OVERLAPPING,
        is_parent=rule.facts.returns_input and source[:2] == result[:2] and not conjugates,
    )


def _expands_nothing(node: Node, source: TensorType, result: TensorType) -> bool:
    facts = rule_of(node).facts
    return (
        facts.view is View.OVERLAPPING and not facts.reads_storage and source.shape == result.shape
    )


def _reshaped(builder: Builder, value: Value, result: Value) -> Value:
    return builder.call("aten.reshape.default", result, self=value, shape=list(result.tensor.shape))


def _inverse(node: Node, source: TensorType) -> list[int]:
    """The order that undoes a permutation, which shows in what it does to distinct sizes."""
    function, args, kwargs = rule_of(node).call(node.kwargs)
    distinct = jax.ShapeDtypeStruct(tuple(range(len(source.shape))), np.float32)
    permuted = jax.eval_shape(lambda x: resolve(function)(x, *args[1:], **kwargs), distinct)
    return [int(axis) for axis in np.argsort(permuted.shape)]


def _reinterpreted(builder: Builder, op: str, parent: Value, value: Value) -> Value:
    new = parent.like()
    if op in ("real", "imag"):
        other = "imag" if op == "real" else "real"
        parts = {op: value, other: builder.call(f"aten.{other}.default", value.like(), self=parent)}
        return builder.call("aten.complex.default", new, real=parts["real"], imag=parts["imag"])
    if op in ("view_as_real", "view_as_complex"):
        inverse = "view_as_complex" if op == "view_as_real" else "view_as_real"
        return builder.call(f"aten.{inverse}.default", new, self=value)
    return builder.call("aten.view.dtype", new, self=value, dtype=parent.tensor.dtype)


def placement(tensor: MutableTensor, at: Sizes) -> dict[str, Any]:
    """The arguments with which ``as_strided`` finds ``tensor`` in its storage."""
    assert tensor.layout
    type, true = tensor.type, tensor.layout
    recorded = Layout.of(type, at)
    is_recorded = (true.loops(), true.offset) == (recorded.loops(), recorded.offset)
    if not is_recorded and sizes.symbols_of(*type.shape):
        raise ValueError("the export has not recorded this tensor's strides; clone it first")
    shape, strides, offset = (type.shape, type.strides, type.offset) if is_recorded else true
    return {"size": list(shape), "stride": list(strides), "storage_offset": offset}


def memory_of(tensor: MutableTensor, at: Sizes) -> MutableTensor:
    """The storage of ``tensor`` as a vector, which is what ``as_strided`` takes a view of.

    A detached tensor gains a history of its own when it is written to, and the vector has that.
    """
    builder, base = tensor.builder, tensor.lineage()[-1]
    owner = next((each for each in tensor.lineage() if each.is_detached), base)
    if base.type.dtype != tensor.type.dtype:
        raise ValueError("as_strided cannot follow a view that changes the dtype")
    whole, part = placement(base, at), placement(owner, at)
    steps = zip(whole["size"], whole["stride"], strict=True)
    spans = [sizes.apply("mul", sizes.apply("sub", count, 1), step) for count, step in steps]
    length = sizes.apply("add", whole["storage_offset"], 1, *spans)
    vector = Value(
        "storage", TensorType(base.type.dtype, (0 if 0 in whole["size"] else length,), (1,))
    )

    def read(value: Value) -> Value:
        source = value if owner is base else base.detached().read()
        arguments = {"x": source, "strides": whole["stride"], "offset": whole["storage_offset"]}
        memory = builder.call("storage", vector.like(), **arguments)
        if owner is base:
            return memory
        scatter = "aten.as_strided_scatter.default"
        return builder.call(scatter, vector.like(), self=memory, src=value, **part)

    def write(old: Value, memory: Value) -> Value:
        if owner is not base:  # The write may also lie outside the detached tensor.
            around = builder.call(
                "aten.as_strided.default", base.read().like(), self=memory, **whole
            )
            base.write(around, with_gradient=False)
            owner.read()
        return builder.call("aten.as_strided.default", old.like(), self=memory, **part)

    layout = Layout.of(vector.tensor, at)
    return owner.view(ViewRule(read, write, selects=False), read(owner.read()), layout)
