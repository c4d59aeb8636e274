"""Works out symbolic sizes and guards from their text, which is parsed and never run.

A size is written as sympy's ``srepr``, and a guard as Python. Both are Python's syntax, so one
parser reads them, and knows only the operators and functions that are listed here.
"""

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from jaxnative.export._numbers import FUNCTIONS, bounded

LONGEST = 100_000
DEEPEST = 100

Scope: TypeAlias = Mapping[str, Any]
_Term: TypeAlias = Callable[[Scope], Any]

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.USub: "neg",
    ast.Not: "sym_not",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_SYMPY_NAMES = {
    "add": "Add",
    "mul": "Mul",
    "truediv": "Rational IntTrueDiv FloatTrueDiv",
    "floordiv": "FloorDiv CleanDiv",
    "mod": "Mod PythonMod",
    "pow": "Pow PowByNatural FloatPow",
    "lshift": "LShift",
    "rshift": "RShift",
    "sym_max": "Max max",
    "sym_min": "Min min",
    "sym_float": "ToFloat",
    "sym_ite": "Where",
    "sym_not": "Not",
    "floor": "FloorToInt",
    "ceil": "CeilToInt ceiling",
    "trunc": "Integer TruncToInt TruncToFloat",
    "round": "RoundToInt RoundDecimal",
    "abs": "Abs",
    "pos": "Identity",
    "sqrt": "OpaqueUnaryFn_sqrt",
    "log2": "OpaqueUnaryFn_log2",
    "and_": "And BitwiseFn_bitwise_and",
    "or_": "Or BitwiseFn_bitwise_or",
    "eq": "Equality Eq",
    "ne": "Unequality Ne",
    "lt": "StrictLessThan",
    "le": "LessThan",
    "gt": "StrictGreaterThan",
    "ge": "GreaterThan",
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    **{name: FUNCTIONS[own] for own, names in _SYMPY_NAMES.items() for name in names.split()},
    "ExprCondPair": lambda *pair: pair,
    "Piecewise": lambda *pairs: [value for value, holds in pairs if holds][0],  # noqa: RUF015
}
_CONSTANTS = {"true": True, "false": False, "oo": math.inf, "int_oo": math.inf, "inf": math.inf}


class Expression(NamedTuple):
    """``value(scope)`` works it out, given each of its ``symbols``."""

    value: _Term
    symbols: frozenset[str]


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Expression:
    """Refuses text that is anything but arithmetic on sizes."""
    if len(text) > LONGEST:
        raise ValueError(f"an expression may have {LONGEST} characters, got {len(text)}")
    symbols: set[str] = set()
    try:
        term = _term(ast.parse(text, mode="eval").body, symbols, DEEPEST)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"{_shortened(text)} is no expression in sizes") from None
    return Expression(term, frozenset(symbols))


def evaluate(size: int | str, scope: Scope) -> Any:
    if not isinstance(size, str):
        return size
    try:
        return parse(size).value(scope)
    except (ArithmeticError, LookupError, AttributeError) as error:
        raise ValueError(f"cannot work out {_shortened(size)}: {error!r}") from None


def symbols_of(*sizes: int | str) -> set[str]:
    return {name for size in sizes if isinstance(size, str) for name in parse(size).symbols}


def _shortened(text: str) -> str:
    return repr(text if len(text) <= 200 else f"{text[:200]}...")


def _term(node: ast.expr, symbols: set[str], depth: int) -> _Term:
    if not depth:
        raise ValueError(f"an expression may be nested {DEEPEST} deep")

    def applied(function: Callable[..., Any], *operands: ast.expr) -> _Term:
        terms = [_term(operand, symbols, depth - 1) for operand in operands]
        return lambda scope: bounded(function(*(term(scope) for term in terms)))

    match node:
        case ast.Constant(int() | float() as number):
            return lambda scope: bounded(number)
        case ast.Name(name) | ast.Attribute(ast.Name("math"), name) if name in _CONSTANTS:
            return lambda scope: _CONSTANTS[name]
        case ast.Name(name) | ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            symbols.add(name)
            return operator.itemgetter(name)
        case ast.Call(ast.Name("Float"), [ast.Constant(str(digits))]):
            return lambda scope: float(digits)
        case ast.Subscript(whole, ast.Constant(int() | str() as key)):
            return applied(operator.itemgetter(key), whole)
        case ast.Attribute(whole, key) if not isinstance(whole, ast.Name):
            return applied(operator.itemgetter(key), whole)  # A field of an input.
        case ast.Call(ast.Attribute(whole, "size"), []):
            return applied(operator.attrgetter("shape"), whole)
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math" | "torch"), name), operands):
            if function := _FUNCTIONS.get(name):
                return applied(function, *operands)
        case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]):
            if type(kind) in _OPERATORS:
                return applied(FUNCTIONS[_OPERATORS[type(kind)]], left, right)
        case ast.UnaryOp(kind, operand) if type(kind) in _OPERATORS:
            return applied(FUNCTIONS[_OPERATORS[type(kind)]], operand)
        case ast.BoolOp(kind, operands):
            # Lazily, since with symbolic sizes a later operand may be undecided.
            terms = [_term(operand, symbols, depth - 1) for operand in operands]
            combine = all if isinstance(kind, ast.And) else any
            return lambda scope: combine(term(scope) for term in terms)
        case ast.IfExp(holds, then, otherwise):
            return applied(FUNCTIONS["sym_ite"], holds, then, otherwise)
    raise SyntaxError
