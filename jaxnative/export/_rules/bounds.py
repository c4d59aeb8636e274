"""The least and the most that an op's integer results can be, from the bounds of its operands."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxnative._core.dtypes import DType, Kind, kind_of
from jaxnative.export._ir.graph import Node, Value, leaves
from jaxnative.export._ir.sizes import SYMBOL, Expr
from jaxnative.export._rules.rule import rule_of

INDEX_ARGUMENTS = frozenset(
    """index indices target targets offsets offs repeats sorter first length lengths new_lengths
    extent""".split()
)
"""The arguments that say where, and whose values do not reach an op's result."""
_NUMBER_ARGUMENTS = frozenset("self other value fill_value src s min max".split())
_MOST_ELEMENTS = 2**31 - 1


class Bounds(NamedTuple):
    least: float
    most: float

    @classmethod
    def of(cls, dtype: DType) -> "Bounds":
        if kind_of(dtype) == Kind.INTEGER:
            return cls(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return cls(0, 1) if kind_of(dtype) == Kind.BOOL else UNBOUNDED

    @property
    def magnitude(self) -> float:
        return max(-self.least, self.most)

    def within(self, other: "Bounds") -> bool:
        return other.least <= self.least and self.most <= other.most

    def plus(self, other: "Bounds") -> "Bounds":
        return Bounds(self.least + other.least, self.most + other.most)

    def times(self, other: "Bounds") -> "Bounds":
        corners = [a * b if a and b else 0 for a in self for b in other]
        return Bounds(min(corners), max(corners))


UNBOUNDED = Bounds(-math.inf, math.inf)
_ZERO, _MINUS_ONE = Bounds(0, 0), Bounds(-1, -1)


def hull(bounds: Iterable[Bounds]) -> Bounds:
    least, most = zip(*bounds, strict=True)
    return Bounds(min(least), max(most))


class Analysis:
    """The bounds of a graph's values, given that no free size is over ``largest_size``."""

    def __init__(self, largest_size: int) -> None:
        self.known: dict[Value, Bounds] = {}
        self._largest_size = largest_size

    def of(self, argument: Any) -> Bounds:
        if isinstance(argument, Value):
            # A number that was read from a tensor has the default width.
            dtype = argument.type.dtype if argument.type else np.dtype(np.int32)
            return self.known.get(argument) or Bounds.of(dtype)
        if isinstance(argument, Expr):
            return self._of_size(argument)
        is_number = isinstance(argument, int | float) and argument == argument
        return Bounds(argument, argument) if is_number else UNBOUNDED

    def _of_size(self, size: Expr) -> Bounds:
        if size.function == SYMBOL:
            return Bounds(0, self._largest_size)
        first, *others = map(self.of, size.operands)
        match size.function:
            case "add":
                return first.plus(others[0])
            case "sub":
                return first.plus(others[0].times(_MINUS_ONE))
            case "mul":
                return first.times(others[0])
            case "floordiv" | "neg" | "abs" | "floor" | "ceil" | "trunc" | "round" | "float":
                return Bounds(-first.magnitude - 1, first.magnitude + 1)
            case "truediv" if not isinstance(size.operands[1], Expr) and abs(size.operands[1]) >= 1:
                return Bounds(-first.magnitude, first.magnitude)
            case "mod":
                return Bounds(-others[0].magnitude, others[0].magnitude)
            case "min" | "max" | "ite":
                return hull([first, *others])
        return UNBOUNDED

    def count(self, value: Value, dims: Any = None) -> Bounds:
        """How many elements it has along ``dims``, or in all."""
        shape = value.tensor.shape
        axes = [dim % len(shape) for dim in leaves(dims) if shape and isinstance(dim, int)]
        most = math.prod(self.of(shape[axis]).most for axis in axes or range(len(shape)))
        return Bounds(0, min(most, _MOST_ELEMENTS))

    def data(self, arguments: Mapping[str, Any]) -> list[Bounds]:
        """The bounds of the tensors and numbers that a result may be computed from."""
        return [
            self.of(each)
            for name, argument in arguments.items()
            for each in leaves(argument)
            if name not in INDEX_ARGUMENTS and each is not None
            if isinstance(each, Value) or name in _NUMBER_ARGUMENTS
        ]

    def numbers(self, arguments: Mapping[str, Any]) -> list[Bounds]:
        """The bounds of the integers among the arguments that it computes with."""
        given = [arguments.get(name) for name in (*_NUMBER_ARGUMENTS, "alpha")]
        return [self.of(each) for each in given if isinstance(each, int | Expr)]

    def of_results(self, node: Node) -> Bounds:
        """One pair of bounds for all the integer results of a bound node."""
        if formula := rule_of(node).facts.bounds:
            return FORMULAS[formula](self, node.kwargs)
        kinds = {kind_of(each.type.dtype) for each in node.operands if each.type}
        gives_indices = len(node.outputs) > 1 and not node.regions
        if gives_indices and any(kind in Kind.INEXACT for kind in kinds):
            return Bounds(-1, _MOST_ELEMENTS)  # As of pooling, or an embedding bag.
        return UNBOUNDED


Arguments = Mapping[str, Any]


def _selection(analysis: Analysis, arguments: Arguments) -> Bounds:
    if "fill_value" in arguments and "wrap" not in arguments:
        return analysis.of(arguments["fill_value"])
    if "dtype" in arguments:  # Zeros, or a view of other bytes.
        is_view = "device" not in arguments
        return UNBOUNDED if is_view else analysis.of(arguments.get("s", 0))
    return hull([_ZERO, *analysis.data(arguments)])


def _position(analysis: Analysis, arguments: Arguments) -> Bounds:
    counts = [
        analysis.count(each, arguments.get("dim") if name == "self" else None)
        for name, each in arguments.items()
        if isinstance(each, Value) and each.type
    ]
    return Bounds(-1, max((count.most for count in counts), default=_MOST_ELEMENTS))


def _or_position(analysis: Analysis, arguments: Arguments) -> Bounds:
    """Elements of the input and their positions. Of a float input, only the positions count."""
    source = arguments.get("self")
    is_float = isinstance(source, Value) and kind_of(source.tensor.dtype) in Kind.INEXACT
    return hull([_position(analysis, arguments), *([] if is_float else analysis.data(arguments))])


def _scatter(analysis: Analysis, arguments: Arguments) -> Bounds:
    """Each element is replaced, or gains any number of those that are written."""
    if arguments.get("reduce") not in (None, "add"):
        return UNBOUNDED
    kept, *written = analysis.data(arguments)
    indices = leaves([arguments.get("index"), arguments.get("indices")])
    most = math.prod(analysis.count(each).most for each in indices if isinstance(each, Value))
    added = hull(written).times(analysis.of(arguments.get("alpha", 1)))
    return hull([kept, _ZERO]).plus(added.times(Bounds(0, min(most, _MOST_ELEMENTS))))


def _replacement(analysis: Analysis, arguments: Arguments) -> Bounds:
    adds = arguments.get("accumulate") or arguments.get("reduce")
    return (_scatter if adds else _selection)(analysis, arguments)


def _sum(analysis: Analysis, arguments: Arguments) -> Bounds:
    source = arguments["self"]
    return analysis.of(source).times(analysis.count(source, arguments.get("dim")))


def _addition(sign: int, *, is_reversed: bool = False) -> Callable[[Analysis, Arguments], Bounds]:
    def bounds(analysis: Analysis, arguments: Arguments) -> Bounds:
        first, second = map(
            analysis.of, (arguments["self"], arguments["other"])[:: 1 - 2 * is_reversed]
        )
        scale = analysis.of(arguments.get("alpha", 1)).times(Bounds(sign, sign))
        return first.plus(second.times(scale))

    return bounds


def _magnitude(analysis: Analysis, arguments: Arguments) -> Bounds:
    """No further from 0 than the input, but for the rounding down of a negative quotient."""
    source, other = analysis.of(arguments["self"]), analysis.of(arguments.get("other", -1))
    if other.least >= 0:
        return hull([source, _ZERO])
    return Bounds(-source.magnitude - 1, source.magnitude)


def _remainder(analysis: Analysis, arguments: Arguments) -> Bounds:
    most = analysis.of(arguments["other"]).magnitude - 1
    return Bounds(-most, most)


def _bits(analysis: Analysis, arguments: Arguments) -> Bounds:
    both = hull(analysis.data(arguments))
    if math.isinf(both.magnitude):
        return UNBOUNDED
    limit = 1 << max(int(both.most), -int(both.least) - 1).bit_length()
    return Bounds(0 if both.least >= 0 else -limit, limit - 1)


def _mask(analysis: Analysis, arguments: Arguments) -> Bounds:
    masks = [each.most for each in analysis.data(arguments) if each.least >= 0]
    return Bounds(0, min(masks)) if masks else _bits(analysis, arguments)


def _extreme(choose: Any) -> Callable[[Analysis, Arguments], Bounds]:
    def bounds(analysis: Analysis, arguments: Arguments) -> Bounds:
        if "other" not in arguments:  # It is a reduction.
            return _or_position(analysis, arguments)
        return Bounds(*map(choose, zip(*analysis.data(arguments), strict=True)))

    return bounds


def _clamp(analysis: Analysis, arguments: Arguments) -> Bounds:
    bounds = analysis.of(arguments["self"])
    for name, choose in (("min", max), ("max", min)):
        if arguments.get(name) is not None:
            bounds = Bounds(*map(choose, bounds, analysis.of(arguments[name])))
    return bounds


def _between(analysis: Analysis, arguments: Arguments) -> Bounds:
    return hull(analysis.of(arguments.get(name, 0)) for name in ("start", "end", "low", "high"))


def _literal(analysis: Analysis, arguments: Arguments) -> Bounds:
    array = arguments["literal"].array
    return Bounds(int(array.min(initial=0)), int(array.max(initial=0)))


FORMULAS: dict[str, Callable[[Analysis, Arguments], Bounds]] = {
    "addition": _addition(1),
    "between": _between,
    "bits": _bits,
    "cast": lambda analysis, arguments: analysis.of(arguments["self"]),
    "clamp": _clamp,
    "literal": _literal,
    "magnitude": _magnitude,
    "mask": _mask,
    "maximum": _extreme(max),
    "minimum": _extreme(min),
    "or_position": _or_position,
    "position": _position,
    "product": lambda analysis, given: analysis.of(given["self"]).times(
        analysis.of(given["other"])
    ),
    "remainder": _remainder,
    "replacement": _replacement,
    "reversed_subtraction": _addition(-1, is_reversed=True),
    "scatter": _scatter,
    "selection": _selection,
    "subtraction": _addition(-1),
    "sum": _sum,
    "unit": lambda analysis, arguments: Bounds(-1, 1),
}
