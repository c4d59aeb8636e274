"""Works out which attention masks are only a comparison of positions, such as a causal one.

An integer tensor that is built from ``arange`` is followed as a linear function of its indices. A
comparison of the last two indices is then a band around the diagonal. Axes count from the right,
as broadcasting does, so a query's is -2 and a key's -1.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxnative.export._ir.graph import Graph, Node, Value
from jaxnative.export._ir.sizes import Size
from jaxnative.export._rules.rule import rule_of

_QUERY, _KEY = -2, -1


class Linear(NamedTuple):
    """``offset``, plus for some axes the index along it times a step. Bools are 0 and 1.

    Attributes:
        steps: By axis, the step and the axis's length.
        is_absolute: Whether the tensor is the absolute value of that.
    """

    offset: float
    steps: Mapping[int, tuple[int, Size]] = {}
    is_absolute: bool = False

    def plus(self, other: "Linear", factor: int) -> "Linear | None":
        steps = dict(self.steps)
        for axis, (step, length) in other.steps.items():
            own, own_length = steps.get(axis, (0, length))
            if own_length != length:
                return None
            steps[axis] = own + factor * step, length
        kept = {axis: each for axis, each in steps.items() if each[0]}
        is_linear = not (self.is_absolute or other.is_absolute)
        return Linear(self.offset + factor * other.offset, kept) if is_linear else None


class Band(NamedTuple):
    """True where ``least <= key - query <= most``, and all of ``others`` are.

    Attributes:
        lengths: Those of the queries and the keys, if it has a bound.
    """

    least: float = -math.inf
    most: float = math.inf
    lengths: tuple[Size, Size] | None = None
    others: tuple[Value, ...] = ()


class Masks:
    """What is known of each value of a graph."""

    def __init__(self, graph: Graph) -> None:
        self._known: dict[Value, Linear | Band] = {}
        for node in graph.nodes:
            transfer = _TRANSFERS.get(rule_of(node).op)
            if transfer and len(node.outputs) == 1 and (found := transfer(self, node)) is not None:
                self._known[node.results[0]] = found

    def linear(self, argument: Any) -> Linear | None:
        found = self._known.get(argument) if isinstance(argument, Value) else None
        if isinstance(argument, int | float):
            return Linear(argument)
        return found if isinstance(found, Linear) else None

    def band(self, mask: Value) -> Band:
        """For a float mask, where it adds 0. It adds -inf elsewhere."""
        found = self._known.get(mask)
        allows_all = Linear(1) if mask.tensor.dtype == bool else Linear(0)
        if isinstance(found, Band):
            return found
        return Band() if isinstance(found, Linear) and found == allows_all else Band(others=(mask,))


Known = Linear | Band | None


def _arange(masks: Masks, node: Node) -> Known:
    start, step, type = (
        node.kwargs.get("start", 0),
        node.kwargs.get("step", 1),
        node.results[0].tensor,
    )
    if type.dtype != np.int64 or not isinstance(start, int) or not isinstance(step, int):
        return None
    return Linear(start, {} if type.shape == (1,) else {-1: (step, type.shape[0])})


def _filled(number: Callable[[Node], Any]) -> Callable[[Masks, Node], Known]:
    def transfer(masks: Masks, node: Node) -> Known:
        value, dtype = number(node), node.results[0].tensor.dtype
        is_exact = value in (0, 1) or (value == -math.inf and dtype.kind == "f")
        return Linear(value) if isinstance(value, int | float) and is_exact else None

    return transfer


def _cast(masks: Masks, node: Node) -> Known:
    found = masks.linear(node.kwargs["self"])
    return found if found and not found.steps and found.offset in (0, 1) else None


def _with_new_axes(masks: Masks, node: Node) -> Known:
    """For a view that only adds or removes axes of length 1, or that expands them."""
    source, new = node.kwargs["self"], node.results[0].tensor.shape
    found, old = masks._known.get(source), source.tensor.shape
    if rule_of(node).op == "expand":
        return found or Band(others=(source,)) if source.tensor.dtype == bool else found
    before, after = ([axis for axis in range(-len(x), 0) if x[axis] != 1] for x in (old, new))
    if [old[axis] for axis in before] != [new[axis] for axis in after] or "dtype" in node.kwargs:
        return None
    moved = dict(zip(before, after, strict=True))
    if isinstance(found, Linear):
        return found._replace(steps={moved[axis]: step for axis, step in found.steps.items()})
    is_in_place = before == after or (found and not found.others and old[-2:] == new[-2:])
    return found if is_in_place else None


def _slice(masks: Masks, node: Node) -> Known:
    found, start, shape = (
        masks.linear(node.kwargs["self"]),
        node.kwargs["start"] or 0,
        node.results[0].tensor.shape,
    )
    if not found or not isinstance(start, int) or start < 0 or node.kwargs["step"] != 1:
        return None
    steps, axis = dict(found.steps), node.kwargs["dim"] % len(shape) - len(shape)
    step, _ = steps.pop(axis, (0, 1))
    steps |= {axis: (step, shape[axis])} if step and shape[axis] != 1 else {}
    return found._replace(offset=found.offset + step * start, steps=steps)


def _sum(sign: int) -> Callable[[Masks, Node], Known]:
    def transfer(masks: Masks, node: Node) -> Known:
        first, second = (masks.linear(node.kwargs[name]) for name in ("self", "other"))
        is_plain = node.kwargs["alpha"] == 1 and node.results[0].tensor.dtype == np.int64
        return first.plus(second, sign) if first and second and is_plain else None

    return transfer


def _abs(masks: Masks, node: Node) -> Known:
    found = masks.linear(node.kwargs["self"])
    return found and found._replace(is_absolute=True)


def _diff(masks: Masks, node: Node) -> Known:
    """Hugging Face finds packed sequences where positions do not rise by 1."""
    source, prepend = node.kwargs["self"], node.kwargs["prepend"]
    found, first, rank = masks.linear(source), masks.linear(prepend), len(source.tensor.shape)
    if (
        not found
        or not first
        or node.kwargs["n"] != 1
        or node.kwargs["append"]
        or found.is_absolute
    ):
        return None
    axis = node.kwargs["dim"] % rank - rank
    step, _ = found.steps.get(axis, (0, 1))
    others = {own: each for own, each in found.steps.items() if own != axis}
    is_in_line = first == Linear(found.offset - step, others) and prepend.tensor.shape[axis] == 1
    return Linear(step) if is_in_line else None


def _cumsum(masks: Masks, node: Node) -> Known:
    return Linear(0) if masks.linear(node.kwargs["self"]) == Linear(0) else None


def _index(masks: Masks, node: Node) -> Known:
    """Each index must count along the whole of its axis, so that none is out of range."""
    source, indices = node.kwargs["self"], node.kwargs["indices"]
    found, shape = masks.linear(source), source.tensor.shape
    if not found or found.is_absolute or len(indices) != len(shape):
        return None
    result: Linear | None = Linear(found.offset)
    for axis, index in enumerate(map(masks.linear, indices), -len(shape)):
        whole = [] if shape[axis] == 1 else [(1, shape[axis])]
        if not result or not index or index.offset or list(index.steps.values()) != whole:
            return None
        result = result.plus(index, found.steps.get(axis, (0, 1))[0])
    return result


def _at_most(sign: int, margin: int) -> Callable[[Masks, Node], Known]:
    """For ``sign * (self - other) + margin <= 0``."""

    def transfer(masks: Masks, node: Node) -> Known:
        first, second = (masks.linear(node.kwargs[name]) for name in ("self", "other"))
        if not first or not second or not all(isinstance(x.offset, int) for x in (first, second)):
            return None
        if first.is_absolute and sign == 1 and not second.steps:
            inner, limit = first._replace(is_absolute=False), second.offset - margin
            sides = [_not_positive(Linear(-limit).plus(inner, each)) for each in (1, -1)]
            return _both(*sides) if all(isinstance(each, Band) for each in sides) else None  # type: ignore[arg-type]
        difference = first.plus(second, -1)
        return _not_positive(difference and Linear(margin).plus(difference, sign))

    return transfer


def _not_positive(linear: Linear | None) -> Known:
    if not linear:
        return None
    steps = {axis: step for axis, (step, _) in linear.steps.items()}
    if linear.offset <= 0 and all(step < 0 for step in steps.values()):
        return Linear(1)
    if steps not in ({_KEY: 1, _QUERY: -1}, {_KEY: -1, _QUERY: 1}):
        return None
    lengths = linear.steps[_QUERY][1], linear.steps[_KEY][1]
    if steps[_KEY] == 1:
        return Band(most=-linear.offset, lengths=lengths)
    return Band(least=linear.offset, lengths=lengths)


def _equal(is_wanted: bool) -> Callable[[Masks, Node], Known]:
    def transfer(masks: Masks, node: Node) -> Known:
        first, second = (masks.linear(node.kwargs[name]) for name in ("self", "other"))
        difference = first.plus(second, -1) if first and second else None
        if not difference or difference.steps or math.isnan(difference.offset):
            return None
        return Linear(int((difference.offset == 0) == is_wanted))

    return transfer


def _both(first: Band, second: Band) -> Band | None:
    if first.lengths and second.lengths and first.lengths != second.lengths:
        return None
    least, most = max(first.least, second.least), min(first.most, second.most)
    return Band(least, most, first.lengths or second.lengths, first.others + second.others)


def _and(masks: Masks, node: Node) -> Known:
    operands = [node.kwargs["self"], node.kwargs["other"]]
    if not all(isinstance(each, Value) and each.tensor.dtype == bool for each in operands):
        return None
    return _both(*map(masks.band, operands))


def _tril(masks: Masks, node: Node) -> Known:
    diagonal, (dtype, shape, *_) = node.kwargs["diagonal"], node.results[0].tensor
    is_ones = dtype.kind == "b" and masks.linear(node.kwargs["self"]) == Linear(1)
    return (
        Band(most=diagonal, lengths=(shape[-2], shape[-1]))
        if is_ones and isinstance(diagonal, int)
        else None
    )


def _triu(masks: Masks, node: Node) -> Known:
    """Of -inf, as in ``nn.Transformer.generate_square_subsequent_mask``."""
    diagonal, shape = node.kwargs["diagonal"], node.results[0].tensor.shape
    is_blocked = masks.linear(node.kwargs["self"]) == Linear(-math.inf)
    return (
        Band(most=diagonal - 1, lengths=(shape[-2], shape[-1]))
        if is_blocked and isinstance(diagonal, int)
        else None
    )


_TRANSFERS: dict[str, Callable[[Masks, Node], Known]] = {
    "arange": _arange,
    **dict.fromkeys(["ones", "new_ones", "ones_like"], _filled(lambda node: 1)),
    **dict.fromkeys(["zeros", "new_zeros", "zeros_like"], _filled(lambda node: 0)),
    **dict.fromkeys(["full", "new_full", "full_like"], _filled(lambda x: x.kwargs["fill_value"])),
    **dict.fromkeys(["to", "cast"], _cast),
    **dict.fromkeys(["unsqueeze", "view", "reshape", "expand"], _with_new_axes),
    "slice": _slice,
    "add": _sum(1),
    "sub": _sum(-1),
    "abs": _abs,
    "diff": _diff,
    "cumsum": _cumsum,
    "index": _index,
    "le": _at_most(1, 0),
    "lt": _at_most(1, 1),
    "ge": _at_most(-1, 0),
    "gt": _at_most(-1, 1),
    "eq": _equal(True),
    "ne": _equal(False),
    **dict.fromkeys(["bitwise_and", "logical_and"], _and),
    "tril": _tril,
    "triu": _triu,
}
