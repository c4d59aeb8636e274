"""Parses the text of sizes and guards into expressions. The text is never run.

A size is written as sympy's ``srepr``, and a guard as Python. Both are Python's syntax, so one
parser reads them, and knows only the operators and functions that are listed here.
"""

import ast
import functools
import math
import re
from collections.abc import Mapping
from typing import Any

from jaxnative.export._ir import sizes
from jaxnative.export._ir.arithmetic import bounded, function_named
from jaxnative.export._ir.graph import TensorType
from jaxnative.export._ir.sizes import DEEPEST, Expr, Size

LONGEST = 100_000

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
    ast.Not: "not",
    ast.And: "both",
    ast.Or: "either",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_SYMPY_NAMES = {
    "add": "Identity",
    "mul": "Mul",
    "truediv": "Rational IntTrueDiv FloatTrueDiv",
    "floordiv": "FloorDiv CleanDiv",
    "mod": "Mod PythonMod",
    "pow": "Pow PowByNatural FloatPow",
    "lshift": "LShift",
    "rshift": "RShift",
    "max": "Max",
    "min": "Min",
    "float": "ToFloat",
    "ite": "Where",
    "not": "Not",
    "floor": "FloorToInt",
    "ceil": "CeilToInt ceiling",
    "trunc": "Integer TruncToInt TruncToFloat",
    "round": "RoundToInt RoundDecimal",
    "abs": "Abs",
    "sqrt": "OpaqueUnaryFn_sqrt",
    "log2": "OpaqueUnaryFn_log2",
    "both": "And",
    "either": "Or",
    "and_": "BitwiseFn_bitwise_and",
    "or_": "BitwiseFn_bitwise_or",
    "eq": "Equality Eq",
    "ne": "Unequality Ne",
    "lt": "StrictLessThan",
    "le": "LessThan",
    "gt": "StrictGreaterThan",
    "ge": "GreaterThan",
}
_FUNCTIONS = {name: own for own, names in _SYMPY_NAMES.items() for name in names.split()}
_CONSTANTS = {"true": True, "false": False, "oo": math.inf, "int_oo": math.inf, "inf": math.inf}


@functools.lru_cache(maxsize=4096)
def parse_size(text: str) -> Size:
    """Refuses text that is anything but arithmetic on symbols."""
    return parse_guard(text, None)


def parse_guard(text: str, arguments: Mapping[str, Any] | None) -> Size:
    """``arguments`` are what the text calls ``L``, with each tensor given as its type."""
    if len(text) > LONGEST:
        raise ValueError(f"an expression may have {LONGEST} characters, got {len(text)}")
    try:
        size = _term(ast.parse(text, mode="eval").body, arguments, DEEPEST)
        if not isinstance(size, int | float | Expr):
            raise SyntaxError
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"{text!r:.200} is no expression in sizes") from None
    return size  # type: ignore[return-value]


def _term(node: ast.expr, arguments: Mapping[str, Any] | None, depth: int) -> Any:
    if not depth:
        raise ValueError(f"an expression may be nested {DEEPEST} deep")

    def inner(operand: ast.expr) -> Any:
        return _term(operand, arguments, depth - 1)

    match node:
        case ast.Constant(int() | float() | None as number):
            return bounded(number)
        case ast.Name(name) | ast.Attribute(ast.Name("math"), name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.Name("L") if arguments is not None:
            return arguments
        case ast.Name(name) | ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return sizes.symbol(name)
        case ast.Call(ast.Name("Float"), [ast.Constant(str(digits))]):
            return float(digits)
        case ast.Subscript(whole, ast.Constant(int() | str() as key)) | ast.Attribute(whole, key):
            return _item(inner(whole), key, is_top=isinstance(whole, ast.Name))
        case ast.Call(ast.Attribute(whole, "size"), []):
            if isinstance(tensor := inner(whole), TensorType):
                return tensor.shape
        case ast.Call(ast.Name("Piecewise"), [*pairs, ast.Call(_, [otherwise, _])]):
            result = inner(otherwise)
            for pair in reversed(pairs):
                if not isinstance(pair, ast.Call) or len(pair.args) != 2:
                    raise SyntaxError
                result = sizes.apply("ite", inner(pair.args[1]), inner(pair.args[0]), result)
            return result
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math" | "torch"), name), operands):
            if name == "Add":
                return _sum(list(map(inner, operands)))
            if function := _FUNCTIONS.get(name) or function_named(name):
                return sizes.apply(function, *map(inner, operands))
        case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]):
            if isinstance(kind, ast.Add):
                return _sum([inner(left), inner(right)])
            if type(kind) in _OPERATORS:
                return sizes.apply(_OPERATORS[type(kind)], inner(left), inner(right))
        case ast.UnaryOp(kind, operand) if type(kind) in _OPERATORS:
            return sizes.apply(_OPERATORS[type(kind)], inner(operand))
        case ast.BoolOp(kind, operands):
            return sizes.apply(_OPERATORS[type(kind)], *map(inner, operands))
        case ast.IfExp(holds, then, otherwise):
            return sizes.apply("ite", inner(holds), inner(then), inner(otherwise))
    raise SyntaxError


def _sum(terms: list[Any]) -> Any:
    """With its number last, whichever order the text has, so that equal sums are equal."""
    terms.sort(key=lambda term: not isinstance(term, Expr))
    if len(terms) > 1 and type(terms[-1]) is int and terms[-1] < 0:
        return sizes.apply("sub", sizes.apply("add", *terms[:-1]), -terms[-1])
    return sizes.apply("add", *terms)


def _item(whole: Any, key: int | str, *, is_top: bool) -> Any:
    if isinstance(whole, dict) and key in whole:
        return whole[key]
    if isinstance(whole, dict) and is_top:
        # The signature lists each item of *args as args_0 and so on, and of **kwargs by its name.
        pattern = rf"{re.escape(str(key))}_\d+"
        return [item for name, item in whole.items() if re.fullmatch(pattern, name)] or whole
    if isinstance(whole, list | tuple) and not isinstance(whole, TensorType):
        if key in (fields := getattr(whole, "_fields", ())):
            return whole[fields.index(key)]
        if isinstance(key, int) and key < len(whole):
            return whole[key]
    raise SyntaxError
