"""The rules of ops that decide a size from values."""

import math
from typing import Any

import numpy as np

from jaxnative.export._ir.graph import Node, Value
from jaxnative.export._ir.sizes import Size, apply
from jaxnative.export._passes.padding import rows
from jaxnative.export._passes.padding.lengths import (
    UNBOUNDED,
    NoRuleError,
    add,
    most,
    multiply,
    subtract,
)
from jaxnative.export._passes.padding.padder import INT64, Padder, Results, new_count, refuse, rule
from jaxnative.export._passes.padding.shapes import positions, take, with_size


def _always(node: Node) -> bool:
    return True


def is_mask(index: Any) -> bool:
    return isinstance(index, Value) and index.tensor.dtype in (np.bool_, np.uint8)


def _counted(pad: Padder, op: str, capacity: Size, types: Any, /, **arguments: Any) -> Any:
    """Calls an op that takes ``size`` and ``with_length``. Returns its results, and their length.

    Args:
        types: Gives the results' dtypes and shapes, from that length.
    """
    length, number = pad.declare(INT64, ()), new_count()
    size = pad.lengths.define(number, capacity)
    results = [pad.declare(*type) for type in types(size)]
    arguments |= {"size": capacity, "with_length": True}
    pad.add(Node(f"aten.{op}", (), arguments, (*results, length), pad.origin))
    pad.call("aten.item.default", number, self=length)
    return results, size


def coordinates(pad: Padder, mask: Value) -> list[Value]:
    """For each axis, those of the elements that are not 0."""
    if not mask.tensor.shape:
        raise refuse("with a 0-dim mask, it")
    if mask not in pad.selections:
        pad.selections[mask], _ = _counted(
            pad,
            "nonzero.default",
            multiply(*mask.tensor.shape),
            lambda size: [(INT64, [size])] * len(mask.tensor.shape),
            self=pad.fill(mask),
            as_tuple=True,
        )
        for each in pad.selections[mask]:
            pad.note_zero_padded(each)
    return pad.selections[mask]


def _as_recorded(pad: Padder, value: Value, result: Value) -> Value:
    """``value``, with the sizes that PyTorch has for ``result``."""
    for size, own in zip(pad.shape(result), pad.shape(value), strict=True):
        pad.decide(size, own)
    return pad.fit(value, pad.shape(result))  # type: ignore[no-any-return]


@rule("where", also_if=lambda node: len(node.kwargs) == 1)
def _where(pad: Padder, node: Node) -> Results:
    if len(node.kwargs) > 1:
        return rows.pointwise(pad, node)
    found = coordinates(pad, node.operands[0])
    return [x and _as_recorded(pad, own, x) for own, x in zip(found, node.outputs, strict=True)]


@rule("nonzero argwhere", also_if=_always)
def _nonzero(pad: Padder, node: Node) -> Results:
    found = coordinates(pad, node.kwargs["self"])
    table = pad.compute("stack", INT64, [*pad.shape(found[0]), len(found)], tensors=found, dim=1)
    return [_as_recorded(pad, table, node.results[0])]


@rule("masked_select", also_if=_always)
def _masked_select(pad: Padder, node: Node) -> Results:
    shape = pad.common_shape(node.operands) or (1,)
    x, mask = (pad.expand(node.kwargs[name], shape) for name in ("self", "mask"))
    return pad.visit(node.replace(op="aten.index.Tensor", kwargs={"self": x, "indices": [mask]}))


@rule("_unique _unique2 unique_dim unique_consecutive unique_dim_consecutive", also_if=_always)
def _unique(pad: Padder, node: Node) -> Results:
    x, dim = node.kwargs["self"], node.kwargs.get("dim")
    whole, axis = pad.shape(x), dim or 0
    x = pad.reshape(x, [multiply(*whole)]) if dim is None else x
    shape, is_padded = pad.shape(x), bool(pad.open_axes(x))
    entries, capacity = shape[axis], x.tensor.shape[axis]
    if is_padded:  # Copies of the last real entry make no group of their own before a real one.
        if pad.open_axes(x) != [axis % len(shape)]:
            raise refuse("any axis but dim")
        last = {"self": positions(pad, capacity), "max": apply("max", subtract(entries, 1), 0)}
        x = take(pad, x, axis, pad.compute("clamp_max", INT64, [capacity], **last))
    (values, inverse, counts), size = _counted(
        pad,
        "unique_dim_consecutive.default" if "consecutive" in node.op else "unique_dim.default",
        capacity,
        lambda n: [(x.tensor.dtype, with_size(shape, axis, n)), (INT64, [capacity]), (INT64, [n])],
        self=x,
        dim=axis,
    )
    if is_padded:
        inverse = pad.resize(inverse, [entries])
        zeros = pad.compute("zeros", INT64, [capacity], size=[capacity], dtype=INT64)
        ones = pad.compute("ones_like", INT64, [entries], self=inverse)
        arguments = {"self": zeros, "dim": 0, "index": inverse, "source": ones}
        counts = pad.compute("index_add", INT64, [capacity], **arguments)
        groups = pad.compute("count_nonzero", INT64, (), self=counts)
        size = pad.read_number(groups, capacity)
        values, counts = (
            pad.resize(values, with_size(shape, axis, size)),
            pad.resize(counts, [size]),
        )
    found = [pad.fill(values), pad.reshape(inverse, whole) if dim is None else inverse, counts]
    if len(pad.shape(node.results[0])) != len(shape):
        raise NoRuleError("PyTorch records a wrong shape for dim=-1; count dim from the front")
    # What was not asked for is empty.
    return [
        pad.compute("zeros", INT64, [0], size=[0], dtype=INT64)
        if pad.shape(result) == (0,) and own is not found[0]
        else _as_recorded(pad, own, result)
        for own, result in zip(found, node.results, strict=False)
    ]


@rule("combinations", also_if=_always)
def _combinations(pad: Padder, node: Node) -> Results:
    """PyTorch finds them with a mask, though their number follows from the input's size."""
    x, chosen = node.kwargs["self"], node.kwargs["r"]
    if pad.open_axes(x):
        raise refuse()
    step = 1 if node.kwargs["with_replacement"] else -1
    ordered = multiply(*(add(pad.shape(x)[0], step * place) for place in range(chosen)))
    pad.decide(pad.shape(node.results[0])[0], apply("floordiv", ordered, math.factorial(chosen)))
    return pad.emit(node)


def _capacity(pad: Padder, size: Size, evident: Any) -> Size:
    """For a result of PyTorch's ``size``, which may be the model's own bound."""
    capacity: Size = pad.stated_limit(size, evident)
    if capacity == UNBOUNDED:
        raise pad.lengths.unbounded()
    return capacity


def _has_counts(node: Node) -> bool:
    repeats = node.kwargs["repeats"]
    return isinstance(repeats, Value) and not isinstance(node.kwargs["output_size"], int)


@rule("repeat_interleave", also_if=_has_counts)
def _repeat_interleave(pad: Padder, node: Node) -> Results:
    x: Any = node.kwargs.get("self")  # Without it, the op repeats the positions.
    repeats, dim = node.kwargs["repeats"], node.kwargs.get("dim")
    axis, result = dim or 0, node.results[0]
    x = pad.reshape(x, [multiply(*pad.shape(x))]) if x and dim is None else x
    size = pad.shape(result)[axis]
    if not isinstance(repeats, Value) or not repeats.type:
        step = {"self": positions(pad, size), "other": apply("max", pad.lengths.define(repeats), 1)}
        return [take(pad, x, axis, pad.compute("floor_divide", INT64, [size], **step))]
    limit = pad.largest(repeats)
    repeats = pad.expand(repeats, [pad.shape(x)[axis]]) if x else repeats
    capacity = _capacity(pad, size, multiply(limit, *repeats.tensor.shape))
    [owners], own = _counted(
        pad,
        "repeat_interleave.Tensor",
        capacity,
        lambda n: [(repeats.tensor.dtype, [n])],
        repeats=pad.fill(repeats),
    )
    pad.require_room(own)
    return [_as_recorded(pad, take(pad, x, axis, owners) if x else owners, result)]


@rule("bincount", also_if=_always)
def _bincount(pad: Padder, node: Node) -> Results:
    x, weights, fewest = (node.kwargs[name] for name in ("self", "weights", "minlength"))
    result = node.results[0]
    if not pad.is_fixed(fewest):
        raise refuse("minlength")
    # Without an evident bound, minlength is taken for the number of bins, and checked.
    evident = most(add(pad.largest(x), 1), fewest)
    size = pad.shape(result)[0]
    if pad.stated_limit(size, evident) == UNBOUNDED and fewest != 0:
        evident = fewest
    capacity, dtype, shape = _capacity(pad, size, evident), result.tensor.dtype, pad.shape(x)
    weights = pad.cast(pad.fit(weights, shape), dtype) if weights else None
    weights = weights or pad.compute("ones", dtype, shape, size=list(shape), dtype=dtype)
    x = pad.cast(x, INT64)
    zeros = pad.compute("zeros", dtype, [capacity], size=[capacity], dtype=dtype)
    counts = pad.compute("index_add", dtype, [capacity], self=zeros, dim=0, index=x, source=weights)
    highest = pad.call("aten.max.default", pad.declare(INT64, ()), self=pad.fill(x, -1))
    highest = pad.read_number(highest)
    own = pad.lengths.define(pad.lengths.count(apply("max", add(highest, 1), fewest)), capacity)
    pad.require_room(own)
    return [_as_recorded(pad, pad.resize(counts, [own]), result)]
