"""Sizes that are known only at a call: expressions in the symbols for the inputs' free sizes."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from jax import Array

from jaxnative.export._ir.arithmetic import ATOM, COMPARISON, FUNCTIONS, UNARY, bounded

MOST_TERMS = 20_000
DEEPEST = 100
SYMBOL = "symbol"


class UndefinedSizeError(ValueError):
    """An expression has no value at these sizes, as when it divides by one that is 0."""


@dataclasses.dataclass(frozen=True, repr=False)
class Expr:
    """An entry of ``arithmetic.FUNCTIONS`` applied to sizes, or ``SYMBOL`` applied to a name."""

    function: str
    operands: tuple[Any, ...]

    @functools.cached_property
    def symbols(self) -> frozenset[Expr]:
        return frozenset({self}) if self.function == SYMBOL else symbols_of(*self.operands)

    @functools.cached_property
    def _extent(self) -> tuple[int, int]:
        """The number of its terms, and its depth."""
        inner = [each._extent for each in self.operands if isinstance(each, Expr)]
        return 1 + sum(terms for terms, _ in inner), 1 + max((d for _, d in inner), default=0)

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.function, self.operands))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.function, self.operands)  # Without what is cached.

    def __repr__(self) -> str:
        return spell(self, lambda size: None)[0]


Size: TypeAlias = int | Expr
"""A condition on sizes, or a float that follows from them, is also one."""


def symbol(name: str) -> Expr:
    return Expr(SYMBOL, (name,))


def apply(function: str, *operands: Any) -> Any:
    """An expression, or a number if every operand is one. Sums and the like take any count."""
    if function == "round":
        operands = tuple(each for each in operands if each is not None)
        function = "round_to" if len(operands) == 2 else function
    if function in ("add", "mul", "and_", "or_", "both", "either", "max", "min"):
        if len(operands) == 1:
            return operands[0]
        if len(operands) > 2:
            half = (len(operands) + 1) // 2
            operands = apply(function, *operands[:half]), apply(function, *operands[half:])
    is_numbers = all(isinstance(each, int | float | Expr) for each in operands)
    if len(operands) != FUNCTIONS[function].arity or not is_numbers:
        raise ValueError(f"{function} cannot take {operands}, since its operands must be numbers")
    size = Expr(function, operands)
    terms, depth = size._extent
    if terms > MOST_TERMS or depth > DEEPEST:
        raise ValueError(f"a size may have {MOST_TERMS:,} terms, nested {DEEPEST} deep")
    return size if size.symbols else Sizes({}).of(size)


def symbols_of(*sizes: Any) -> frozenset[Expr]:
    return frozenset().union(*(size.symbols for size in sizes if isinstance(size, Expr)))


class Sizes:
    """The symbols' values in one call: ints, or the symbolic sizes of ``jax.export``."""

    def __init__(self, symbols: Mapping[Expr, Any]) -> None:
        self.symbols = dict(symbols)
        self._known = dict(symbols)

    def of(self, size: Any) -> Any:
        if not isinstance(size, Expr):
            return size
        if size in self._known:
            return self._known[size]
        if size.function == SYMBOL:
            raise ValueError(f"no input gives the size {size}, which may depend on values")
        value = self._compute(size)
        if not isinstance(value, Array):  # A tracer must not outlive the trace that made it.
            self._known[size] = value
        return value

    def shape(self, sizes: tuple[Size, ...]) -> tuple[Any, ...]:
        return tuple(map(self.of, sizes))

    def _compute(self, size: Expr) -> Any:
        # Lazily, since with symbolic sizes the second condition may be undecided.
        if size.function == "both":
            return self.of(size.operands[0]) and self.of(size.operands[1])
        if size.function == "either":
            return self.of(size.operands[0]) or self.of(size.operands[1])
        operands = self.shape(size.operands)
        try:
            return bounded(FUNCTIONS[size.function].compute(*operands))
        except (ArithmeticError, TypeError) as error:
            raise UndefinedSizeError(f"cannot work out {size}: {error}") from None


def spell(size: Any, name_of: Callable[[Expr], str | None]) -> tuple[str, int]:
    """Python's text for ``size``, and its precedence. ``name_of`` may name any part of it."""
    if not isinstance(size, Expr):
        text = repr(size) if abs(size) < float("inf") else f'float("{size}")'
        return text, UNARY if size < 0 else ATOM
    if (name := name_of(size)) or size.function == SYMBOL:
        return name or size.operands[0], ATOM
    function = FUNCTIONS[size.function]
    texts = []
    for index, operand in enumerate(size.operands):
        text, precedence = spell(operand, name_of)
        groups_left = index == 0 and function.arity == 2 and function.precedence != COMPARISON
        is_tight = precedence > function.precedence - groups_left
        is_argument = function.precedence == ATOM and not function.text.startswith("(")
        texts.append(text if is_tight or is_argument or precedence == ATOM else f"({text})")
    return function.text.format(*texts), function.precedence
