"""Builds a graph in which each tensor whose size depends on values is padded to its capacity.

Padding may hold anything, NaN too, and so may its gradient. A rule keeps both away from the real
entries: it fills the padding before an op that would mix it in, and after an op whose backward
pass would.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jaxnative._core.dtypes import DType
from jaxnative.export._ir.graph import Builder, Graph, Node, TensorType, Value, mapped
from jaxnative.export._ir.sizes import Expr, Size, apply
from jaxnative.export._passes.bind import UnsupportedError
from jaxnative.export._passes.flatten import describe_misfit
from jaxnative.export._passes.padding.lengths import UNBOUNDED, Lengths, NoRuleError, least
from jaxnative.export._passes.padding.limits import largest, stated_limits
from jaxnative.export._rules.rule import rule_named, rule_of

Shape = tuple[Size, ...]
Results = Sequence[Any]
PaddingRule = Callable[["Padder", Node], Results]
"""Takes a node with padded operands and PyTorch's result types, and gives its padded results."""

BOOL, INT64 = np.dtype(np.bool_), np.dtype(np.int64)
RULES: dict[str, PaddingRule] = {}
"""By the op's name."""

_PAST_BOUND = "a size that depends on values is past its bound; state one with torch._check"
_DECIDES_SIZE: dict[str, Callable[[Node], bool]] = {}
# In these arguments a size says how large a result is. In any other it is a number.
_SHAPE_ARGUMENTS = ("size", "N", "n", "m")


def rule(
    names: str | Iterable[str], *, also_if: Callable[[Node], bool] | None = None
) -> Callable[[PaddingRule], PaddingRule]:
    """Declares how these ops treat padding.

    Args:
        also_if: Tells a node that needs the rule though none of its sizes depends on values, as
            when the model has asserted that a count equals a fixed size.
    """

    def declare(function: PaddingRule) -> PaddingRule:
        for name in names.split() if isinstance(names, str) else names:
            RULES[name] = function
            if also_if:
                _DECIDES_SIZE[name] = also_if
        return function

    return declare


def new_count() -> Value:
    return Value("count", labels={"": "count"})


def refuse(what: str = "it") -> NoRuleError:
    return NoRuleError(
        f"{what} cannot take a size that depends on values; keep the size fixed, by masking with "
        "torch.where or masked_fill in place of selecting"
    )


class Padder(Builder):
    """A padded value's type has the capacities, and ``shape`` gives its true sizes.

    Attributes:
        selections: For each mask, the coordinates of its true elements.
    """

    def __init__(self, graph: Graph, free: frozenset[Expr]) -> None:
        super().__init__()
        self.lengths = Lengths(self, free)
        self.selections: dict[Value, list[Value]] = {}
        self._limits = stated_limits(graph, self.is_fixed)
        self._shapes: dict[Value, Shape] = {}
        self._makers: dict[Value, Node] = {}
        self._zero_padded: set[Value] = set()
        self._required: set[Size] = set()

    def is_fixed(self, size: Any) -> bool:
        return isinstance(size, int | Expr) and not self.lengths.is_open(size)

    def add(self, node: Node) -> tuple[Value | None, ...]:
        self._makers |= dict.fromkeys(node.results, node)
        return super().add(node)

    def shape(self, value: Value) -> Shape:
        return self._shapes.get(value) or tuple(map(self.lengths.resolved, value.tensor.shape))

    def open_axes(self, value: Any) -> list[int]:
        """Those that are padded. A number has none."""
        shape = self.shape(value) if isinstance(value, Value) and value.type else ()
        return [axis for axis, size in enumerate(shape) if self.lengths.is_open(size)]

    def counts(self, value: Value, axes: Iterable[int] | None = None) -> dict[int, Any]:
        """How many entries are real along each padded axis, or each among ``axes``."""
        chosen = [axis for axis in self.open_axes(value) if axes is None or axis in axes]
        return {axis: self.lengths.count(self.shape(value)[axis]) for axis in chosen}

    def largest(self, value: Value) -> Any:
        return largest(value, self._makers)

    def stated_limit(self, size: Size, limit: Any) -> Any:
        """The least of ``limit`` and what the model says of ``size``."""
        return least(limit, self._limits.get(size, self.lengths.range(size)[1]))

    def require_room(self, size: Expr) -> None:
        """Checks a count whose capacity is only what the model is expected to need."""
        capacity = self.lengths.capacities.pop(size)
        self.require(apply("le", size, capacity), _PAST_BOUND)
        self.lengths.capacities[size] = capacity

    def decide(self, size: Size, own: Size) -> None:
        """Says that PyTorch's ``size`` for a result is ``own``, which a rule has worked out."""
        lengths = self.lengths
        if lengths.is_new(size):
            lengths.counts[size] = lengths.count(own)
            self.bound(size, lengths.range(own)[1], is_certain=True)

    def bound(self, size: Size, limit: Any, *, is_certain: bool = False) -> None:
        """Gives ``size`` a capacity if it has none yet: ``limit``, or any that the model states."""
        if not isinstance(size, Expr) or self.lengths.range(size)[1] != UNBOUNDED:
            return
        capacity = self.stated_limit(size, limit)
        if capacity != UNBOUNDED:
            if not is_certain or capacity != limit:
                self.require(apply("le", size, capacity), _PAST_BOUND)
            self.lengths.capacities[size] = capacity

    def declare(self, dtype: DType, shape: Sequence[Size]) -> Value:
        """A new padded value, of that true shape."""
        shape = tuple(map(self.lengths.resolved, shape))
        for size in filter(self.lengths.is_open, shape):
            assert isinstance(size, Expr)
            for part in sorted(size.symbols & self.lengths.counts.keys(), key=str):
                if self.lengths.range(size)[1] == UNBOUNDED:
                    self.bound(part, self.largest(self.lengths.counts[part]))
        value = Value("padded", TensorType(dtype, tuple(map(self.lengths.capacity, shape))))
        self._shapes[value] = shape
        return value

    def padded(self, value: Value) -> Value:
        """What stands for a value of PyTorch's graph."""
        if not value.type or not any(map(self.lengths.is_open, value.type.shape)):
            return value
        new = self.declare(value.type.dtype, value.type.shape)
        new.awaits_cast = value.awaits_cast
        return new

    def emit(self, node: Node) -> Results:
        """Adds the node as it is, on padded values. A count that it computes with is true."""
        outputs = [x and self.padded(x) for x in node.outputs]
        shapes = {
            name: mapped(self.lengths.capacity, Expr, node.kwargs[name])
            for name in _SHAPE_ARGUMENTS
            if name in node.kwargs
        }
        sized = node.with_arguments(**shapes)
        node = sized.map(Expr, self.lengths.count)
        result = outputs[0] if len(outputs) == 1 else None
        if len(node.operands) == len(sized.operands) or not result or not result.type:
            return self.add(node.replace(outputs=tuple(outputs)))
        # A traced count takes part in promotion, which Python's number did not.
        loose = self.like(result)
        loose.awaits_cast = True
        self.add(node.replace(outputs=(loose,)))
        return [self.cast(loose, result.tensor.dtype)]

    def like(self, value: Value, dtype: DType | None = None) -> Value:
        return self.declare(value.tensor.dtype if dtype is None else dtype, self.shape(value))

    def cast(self, value: Value, dtype: DType) -> Value:
        if value.tensor.dtype == dtype and not value.awaits_cast:
            return value
        return self.call("cast", self.like(value, dtype), self=value, dtype=dtype)

    def concerns(self, node: Node) -> bool:
        """Whether the node, or one in its regions, has or decides a size that depends on values."""
        shapes = (self.shape(x) for x in (*node.operands, *node.results) if x.type)
        sizes = (*node.arguments, *(size for shape in shapes for size in shape))
        decides_size = _DECIDES_SIZE.get(rule_of(node).op)
        if any(map(self.lengths.is_open, sizes)) or (decides_size and decides_size(node)):
            return True
        return any(self.concerns(each) for region in node.regions for each in region.nodes)

    def visit(self, node: Node) -> Results:
        """Adds what computes the node, by its op's rule if it has anything to do with padding."""
        for number in node.results:
            if isinstance(number.size, Expr) and self.lengths.is_new(number.size):
                self.lengths.counts[number.size] = number
        if not self.concerns(node):
            is_resolved = any(x is not self.padded(x) for x in node.results)
            return self.emit(node) if is_resolved else self.add(node)
        if (op := rule_of(node).op) in RULES:
            return RULES[op](self, node)
        if node.regions or any(map(self.open_axes, (*node.operands, *node.results))):
            raise refuse()
        return self.emit(node)

    def run(self, graph: Graph, inputs: Sequence[Value]) -> list[Any]:
        """Adds the graph's nodes, and returns what stands for its outputs."""
        replaced = {
            old: new for old, new in zip(graph.inputs, inputs, strict=True) if old is not new
        }
        for node in graph.nodes:
            self.origin = node.origin
            try:
                results = self.visit(node.substitute(replaced))
            except NoRuleError as error:
                raise UnsupportedError(
                    f"the model cannot be converted.\n{node.origin}: {error}"
                ) from None
            for old, new in zip(node.outputs, results, strict=False):
                if old and old is not new:
                    new.labels = old.labels | new.labels
                    replaced[old] = new
        outputs = mapped(lambda x: replaced.get(x, x), Value, graph.outputs)
        return list(mapped(self.lengths.count, Expr, outputs))

    def compute(self, op: str, dtype: DType, shape: Sequence[Size], /, **arguments: Any) -> Value:
        """The result of an operator such as ``sum.dim_IntList``, by that operator's own rule."""
        [result] = self.compute_all(op, [(dtype, shape)], **arguments)
        return result  # type: ignore[no-any-return]

    def compute_all(
        self, op: str, types: Sequence[tuple[DType, Sequence[Size]]], /, **arguments: Any
    ) -> Results:
        target = f"aten.{op}" if "." in op else f"aten.{op}.default"
        outputs = tuple(Value("padded", TensorType(dtype, tuple(shape))) for dtype, shape in types)
        bound = rule_named(target).bind((), arguments)
        return self.visit(Node(target, (), bound, outputs, self.origin))

    def reshape(self, value: Value, shape: Sequence[Size]) -> Value:
        if self.shape(value) == tuple(shape):
            return value
        return self.compute("reshape", value.tensor.dtype, shape, self=value, shape=list(shape))

    def expand(self, value: Value, shape: Sequence[Size]) -> Value:
        if self.shape(value) == tuple(shape):
            return value
        return self.compute("expand", value.tensor.dtype, shape, self=value, size=list(shape))

    def fill(self, value: Any, fill: Any = 0, axes: Iterable[int] | None = None) -> Any:
        """``value`` with ``fill`` as its padding along ``axes``, which then has no gradient."""
        counts = self.counts(value, axes) if self.open_axes(value) else {}
        if not counts or (fill == 0 and value in self._zero_padded):
            return value
        result = self.like(value)
        result.awaits_cast = value.awaits_cast
        earlier = self._makers.get(value)
        if earlier and earlier.op == "fill_padding" and earlier.kwargs["lengths"] == counts:
            value = earlier.kwargs["x"]
        options = {"fill": fill} if fill != 0 else {}
        self.call("fill_padding", result, x=value, lengths=counts, **options)
        if not options and len(counts) == len(self.open_axes(value)):
            self.note_zero_padded(result)
        return result

    def read_number(self, tensor: Value, capacity: Any = UNBOUNDED) -> Any:
        """A size for the one element of an integer tensor."""
        number = self.call("aten.item.default", new_count(), self=tensor)
        return self.lengths.define(number, capacity)

    def note_zero_padded(self, value: Value) -> None:
        self._zero_padded.add(value)

    def fit(self, value: Any, shape: Sequence[Size | None], relation: str = "eq") -> Any:
        """``value``, padded as the last axes of ``shape`` are. Checks that the true sizes agree.

        A size of 1 broadcasts, and None leaves an axis as it is.
        """
        if not isinstance(value, Value) or not value.type:
            return value
        own, lengths = list(self.shape(value)), self.lengths
        for axis in range(-min(len(own), len(shape)), 0):
            size = lengths.resolved(shape[axis])
            if size is not None and own[axis] != 1 and any(map(lengths.is_open, (own[axis], size))):
                self.require(apply(relation, own[axis], size))
                own[axis] = size
        return self.resize(value, own, keeps_entries=relation == "eq")

    def resize(self, value: Value, shape: Sequence[Size], *, keeps_entries: bool = False) -> Value:
        """The first entries of ``value`` along each axis, as a value of that true shape.

        Args:
            keeps_entries: Whether the true sizes are known to stay the same.
        """
        if self.shape(value) == tuple(shape):
            return value
        result = self.declare(value.tensor.dtype, shape)
        if result.tensor.shape == value.tensor.shape:
            self.call("aten.alias.default", result, self=value)
        else:
            self.call("resize_padding", result, x=value, shape=list(result.tensor.shape))
        if keeps_entries and value in self._zero_padded:
            self.note_zero_padded(result)
        return result if keeps_entries else self.fill(result)

    def common_shape(self, values: Iterable[Value], preferred: Sequence[Size] = ()) -> Shape:
        """What they broadcast to. Of two sizes that must be equal, it takes one ``preferred``."""
        shapes = [self.shape(each) for each in values]
        return tuple(
            self.common_size([shape[axis] for shape in shapes if len(shape) >= -axis], preferred)
            for axis in range(-max(map(len, shapes)), 0)
        )

    def common_size(self, sizes: Sequence[Size], preferred: Sequence[Size] = ()) -> Size:
        return min(sizes, key=lambda x: (x == 1, x not in preferred, self.lengths.is_open(x)))

    def require(self, condition: Any, message: str = "") -> None:
        """Adds a check of a condition on sizes."""
        if condition in self._required or self.lengths.always_holds(condition):
            return
        message = message or describe_misfit(repr(condition))
        self._required.add(condition)
        arguments = {"holds": self.lengths.count(condition), "message": message}
        self.add(Node("check", (), arguments, (), self.origin))


@rule("check")
def _check(pad: Padder, node: Node) -> Results:
    holds, message = node.kwargs["holds"], node.kwargs["message"]
    if isinstance(holds, Value):
        return pad.emit(node.with_arguments(holds=pad.fill(holds, 1)))
    pad.require(holds, message)
    return ()
