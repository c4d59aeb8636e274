"""What is known of the sizes that depend on values: the count at run time, and a capacity.

Such a size is an expression with a symbol that no input gives. Its capacity is an expression in the
inputs' free sizes that it never exceeds, and to which every axis of that size is padded.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable
from typing import Any

from jaxnative.export._ir.arithmetic import NO_SIZE_REACHES, ROUNDINGS
from jaxnative.export._ir.graph import Builder, Value
from jaxnative.export._ir.sizes import SYMBOL, Expr, Size, apply, symbol, symbols_of
from jaxnative.export._passes.flatten import arithmetic

UNBOUNDED: Any = math.inf


class NoRuleError(ValueError):
    """A node cannot be computed on padded values. The message has the cause and the way out."""


def add(*terms: Any) -> Any:
    """This and the next functions take ``UNBOUNDED`` too, and leave out what changes nothing."""
    return UNBOUNDED if UNBOUNDED in terms else apply("add", *[x for x in terms if x != 0] or [0])


def subtract(first: Any, second: Any) -> Any:
    return first if second == 0 or first == UNBOUNDED else apply("sub", first, second)


def multiply(*factors: Any) -> Any:
    if 0 in factors or UNBOUNDED in factors:
        return 0 if 0 in factors else UNBOUNDED
    return apply("mul", *[x for x in factors if x != 1] or [1])


def least(*sizes: Any) -> Any:
    finite = dict.fromkeys(x for x in sizes if x != UNBOUNDED)
    return apply("min", *finite) if finite else UNBOUNDED


def most(*sizes: Any) -> Any:
    return UNBOUNDED if UNBOUNDED in sizes else apply("max", *dict.fromkeys(sizes))


def _terms(size: Size) -> list[Size]:
    if isinstance(size, Expr) and size.function == "add":
        return [term for each in size.operands for term in _terms(each)]
    return [size]


def _unordered(sizes: Iterable[Size]) -> frozenset[tuple[Size, int]]:
    return frozenset(collections.Counter(x for size in sizes for x in _terms(size)).items())


class Lengths:
    """The sizes of one graph, whose arithmetic goes to ``builder``.

    Attributes:
        free: The symbols that the inputs give.
        counts: The number that each other symbol stands for, from the node that decides it on.
        capacities: Of symbols, and of any size that has a bound though its symbols have none.
    """

    def __init__(self, builder: Builder, free: frozenset[Expr]) -> None:
        self.free = free
        self.counts: dict[Size, Any] = {}
        self.capacities: dict[Size, Size] = {}
        self._given_out: dict[Size, Size] = {}
        self._builder = builder
        self._sums: dict[Any, Size] = {}
        self._computed: dict[Any, Value] = {}

    def inherit(self, outer: Lengths, counts: dict[Size, Value]) -> None:
        """For a region, which has these of the enclosing graph's counts as its inputs."""
        self.counts |= {x: n for x, n in outer.counts.items() if not isinstance(n, Value)} | counts
        known = self.counts.keys() | self.free
        self.capacities |= {x: n for x, n in outer.capacities.items() if symbols_of(x) <= known}
        self._given_out |= {x: n for x, n in outer._given_out.items() if symbols_of(x) <= known}
        self._sums |= outer._sums

    def is_open(self, size: Any) -> bool:
        """Whether it depends on values."""
        return isinstance(size, Expr) and not size.symbols <= self.free

    def is_new(self, size: Size) -> bool:
        """Whether it is a symbol that no node has decided yet."""
        is_symbol = isinstance(size, Expr) and size.function == SYMBOL
        return is_symbol and self.is_open(size) and size not in self.counts

    def define(self, number: Any, capacity: Any = UNBOUNDED) -> Any:
        """A size for a number, so that it can be part of expressions."""
        if not isinstance(number, Value):
            return number
        size = symbol(f"count{len(self.counts)}")
        self.counts[size] = number
        if capacity != UNBOUNDED:
            self.capacities[size] = capacity
        return size

    def note_sum(self, parts: Iterable[Size], whole: Size) -> None:
        self._sums[_unordered(parts)] = whole

    def resolved(self, size: Any) -> Any:
        """The whole, for a sum of all the parts of a split. A fixed count, for its symbol."""
        if not self.is_open(size):
            return size
        if size in self.counts and not isinstance(self.counts[size], Value):
            return self.counts[size]
        return self._sums.get(_unordered([size]), size)

    def count(self, size: Any) -> Any:
        """Its value at run time, as a node's argument."""
        size = self.resolved(size)
        if not self.is_open(size):
            return size
        if size.function == SYMBOL:
            if size not in self.counts:
                raise NoRuleError("nothing in the graph says how its size follows from values")
            return self.counts[size]
        # Each call of a submodule computes its own, so that equal calls stay equal.
        key = size, self._builder.origin.scope
        if key not in self._computed:
            operands = [self.count(each) for each in size.operands]
            self._computed[key] = arithmetic(self._builder, size.function, operands)
        return self._computed[key]

    def capacity(self, size: Size) -> Size:
        """The same for a size throughout, though later nodes may tell more of its symbols."""
        bound: Size = self._given_out.get(size) or self.range(size)[1]
        if bound == UNBOUNDED:
            self.count(size)
            raise self.unbounded()
        return self._given_out.setdefault(size, bound)

    @staticmethod
    def unbounded() -> NoRuleError:
        return NoRuleError(
            "its size depends on values and has no evident bound; state one, "
            "as in torch._check(n <= 512) or torch._check(result.shape[0] <= 512)"
        )

    def range(self, size: Any) -> tuple[Any, Any]:
        """The least and the most that it can be, if no count is negative."""
        size = self.resolved(size)
        if not self.is_open(size):
            return size, size
        if size in self.capacities or size.function == SYMBOL:
            return 0, self.capacities.get(size, UNBOUNDED)
        (low, high), *others = map(self.range, size.operands)
        other_low, other_high = others[-1] if others else (0, 0)
        match size.function:
            case "add":
                return add(low, other_low), add(high, other_high)
            case "sub" if other_high != UNBOUNDED:
                return subtract(low, other_high), subtract(high, other_low)
            case "mul" if not any(isinstance(x, int | float) and x < 0 for x in size.operands):
                return multiply(low, other_low), multiply(high, other_high)
            case "mul" if UNBOUNDED not in (high, other_high):
                return multiply(high, other_high), multiply(low, other_low)
            case "floordiv" | "truediv" if high != UNBOUNDED and other_low == other_high:
                return apply(size.function, low, other_low), apply(size.function, high, other_low)
            case "floordiv":
                return 0, high
            case "mod":
                return 0, other_high
            case "min":
                return least(low, other_low), least(high, other_high)
            case "max":
                return most(low, other_low), most(high, other_high)
            case "ite":
                return least(others[0][0], other_low), most(others[0][1], other_high)
            case function if function in ("float", *ROUNDINGS) and high != UNBOUNDED:
                return apply(function, low), apply(function, high)
        return 0, UNBOUNDED

    def always_holds(self, condition: Any) -> bool:
        """For the comparisons that PyTorch asserts of every count."""
        if not isinstance(condition, Expr):
            return condition is True
        if condition.function not in ("eq", "le", "ge"):
            return False
        first, second = map(self.resolved, condition.operands)
        is_same = bool(self.counts.get(first, first) == self.counts.get(second, second))
        if is_same or condition.function == "eq":
            return is_same
        smaller, larger = (first, second) if condition.function == "le" else (second, first)
        if smaller == 0:
            # A symbol with no count is a stride or an offset. One with no capacity is any int.
            return self.is_new(larger) or larger in self.capacities.keys() & self.counts.keys()
        if isinstance(larger, int) and larger >= NO_SIZE_REACHES:
            return True
        limit = self.capacities.get(smaller)
        return limit == larger or (
            isinstance(limit, int) and isinstance(larger, int) and limit < larger
        )
