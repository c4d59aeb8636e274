"""The expression for one node, as a person would write it."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxnative.export._emit.source.code import (
    Brackets,
    Code,
    Constant,
    called,
    code,
    listed,
    literal,
    operand,
    tupled,
)
from jaxnative.export._emit.source.naming import identifier
from jaxnative.export._ir.arithmetic import ATOM, PRODUCT, SUM, UNARY
from jaxnative.export._ir.graph import Graph, Literal, Node, Value, leaves
from jaxnative.export._ir.sizes import Expr
from jaxnative.export._passes.bind import REGISTERED
from jaxnative.export._rules.calls import resolve

Spell = Callable[[Value | Expr | Graph], Code]
"""Gives the code for an argument that is no constant."""

_INFIX = {"ops.add": ("+", SUM), "ops.sub": ("-", SUM), "ops.mul": ("*", PRODUCT)}
_FOR_EACH_AXIS = frozenset("kernel_size stride padding dilation output_padding".split())
_WITHOUT_EFFECT = frozenset({"cudnn_enable", "cudnn_enabled", "implicit", "sparse"})
_MOST_BY_POSITION = 3


def expression(node: Node, spell: Spell) -> Code:
    if node.op.startswith(REGISTERED):
        function: Any = called("runtime.registered", [literal(node.origin.target)])
        arguments = [_argument(each, "value", spell) for each in node.args]
        named = [
            code(literal(name), ": ", _argument(x, "value", spell))
            for name, x in node.kwargs.items()
        ]
        arguments += [code("**", Brackets("{", tuple(named), "}"))] * bool(named)
    else:
        function, given = node.op, _by_name(node)
        if not node.x64 and (short := _shorthand(node, given, spell)):
            return short
        arguments = _arguments(node, given, spell)
    return (
        called("runtime.x64", [code(function), *arguments])
        if node.x64
        else called(function, arguments)
    )


def _argument(value: Any, name: str, spell: Spell, *, is_default: bool = False) -> Code:
    if isinstance(value, Value | Expr | Graph):
        return spell(value)
    if isinstance(value, Literal):
        return _elements(value.array)
    if isinstance(value, dict):
        pairs = (code(literal(key), ": ", _argument(x, "value", spell)) for key, x in value.items())
        return code(Brackets("{", tuple(pairs), "}"))
    if any(isinstance(each, Value | Expr) for each in leaves(value)):
        items = (_argument(each, "size", spell) for each in value)
        return listed(items) if isinstance(value, list) else tupled(items)
    text = literal(value)
    return code(Constant(text, identifier(name), is_default), precedence=text.precedence)


def _elements(array: Any) -> Code:
    return listed(map(_elements, array)) if array.ndim else literal(array[()])


def _parameters(node: Node) -> dict[str, inspect.Parameter]:
    return (
        dict(inspect.signature(resolve(node.op)).parameters) if node.op.startswith("ops.") else {}
    )


def _by_name(node: Node) -> dict[str, Any] | None:
    """None unless each argument has a name that it may be given by."""
    places = list(_parameters(node).values())[: len(node.args)]
    if len(places) < len(node.args) or any(x.kind != x.POSITIONAL_OR_KEYWORD for x in places):
        return None
    return {each.name: x for each, x in zip(places, node.args, strict=True)} | dict(node.kwargs)


def _arguments(node: Node, given: dict[str, Any] | None, spell: Spell) -> list[Code]:
    """Tensors and the first few required arguments by position, and the rest by name."""
    parameters = _parameters(node)
    found = [] if given is not None else [_argument(each, "value", spell) for each in node.args]
    order = iter(parameters if given is not None else ())
    is_in_step = True
    for name, value in (node.kwargs if given is None else given).items():
        assert name.isidentifier(), "a schema names each argument"
        default = parameters[name].default if name in parameters else inspect.Parameter.empty
        is_window = "conv" in node.op or "pool" in node.op
        if (
            is_window
            and name in _FOR_EACH_AXIS
            and isinstance(value, list)
            and len(set(value)) == 1
        ):
            value = value[0] if "tbc" not in node.op and isinstance(value[0], int) else value
        is_default = name in _WITHOUT_EFFECT and default is not inspect.Parameter.empty
        is_default |= _is_same(value, default)
        is_tensor = any(isinstance(each, Value) for each in leaves(value))
        is_required = default is inspect.Parameter.empty or name == "size"
        is_plain = is_required and not isinstance(value, bool)
        is_in_step &= (
            next(order, None) == name and parameters[name].kind != inspect.Parameter.KEYWORD_ONLY
        )
        is_in_step &= is_tensor or (is_plain and len(found) < _MOST_BY_POSITION)
        argument = _argument(value, name, spell, is_default=is_default)
        found.append(argument if is_in_step else code(f"{name}=", *argument.parts))
    return found


def _is_same(value: Any, default: Any) -> bool:
    if isinstance(value, list | tuple) and isinstance(default, list | tuple):
        return list(value) == list(default)
    is_number = isinstance(value, int | float) and isinstance(default, int | float)
    return (is_number or type(value) is type(default)) and bool(value == default)


def _shorthand(node: Node, given: dict[str, Any] | None, spell: Spell) -> Code | None:
    """Python's own syntax, where JAX gives it the op's meaning."""
    if not given or not isinstance(x := next(iter(given.values())), Value) or not x.type:
        is_range = node.op == "ops.arange" and given and given.keys() <= {"end", "dtype"}
        if given and is_range and given.get("dtype") is None:
            return called("ops.arange", [_argument(given["end"], "end", spell)])
        return None
    others = list(given.values())[1:]
    if node.op in _INFIX and given.get("alpha", 1) == 1 and _promotes_alike(node, x, others[0]):
        sign, precedence = _INFIX[node.op]
        left, right = (
            operand(spell(x), precedence),
            _argument(others[0], "scale" if sign == "*" else "shift", spell),
        )
        return code(left, f" {sign} ", operand(right, precedence + 1), precedence=precedence)
    if node.op == "ops.neg" and _promotes_alike(node, x, x):
        return code("-", operand(spell(x), ATOM), precedence=UNARY)
    if len(node.operands) > 1:
        return None
    if (
        node.op in ("ops.view", "ops.reshape", "ops.unsafe_view")
        and isinstance(others[0], list)
        and others[0]
    ):
        sizes = (_argument(size, "size", spell) for size in others[0])
        return called(code(operand(spell(x), ATOM), ".reshape"), sizes)
    if node.op == "ops.getitem" and all(each in (None, slice(None)) for each in others[0]):
        items = ["None" if each is None else ":" for each in others[0]]
        if len(items) > 2 and "None" not in items[:-1] and len(items) > len(x.tensor.shape):
            items = ["...", "None"]
        return code(operand(spell(x), ATOM), f"[{', '.join(items).rstrip(':, ')}]")
    if node.op in ("ops.slice", "ops.select") and isinstance(given.get("dim"), int):
        return _subscript(node, given, spell)
    return None


def _promotes_alike(node: Node, x: Value, other: Any) -> bool:
    """Whether PyTorch's promotion and rounding are JAX's: for two of one float dtype."""
    dtype = x.tensor.dtype
    if isinstance(other, Value):
        return other.type is not None and dtype == other.type.dtype == np.float32
    return dtype == np.float32 and type(other) in (int, float) and abs(other) < 2**31


def _subscript(node: Node, given: dict[str, Any], spell: Spell) -> Code | None:
    x = given["input"]
    if not (rank := len(x.tensor.shape)):
        return None
    if node.op == "ops.slice":
        start, end, step = given.get("start"), given.get("end"), given.get("step", 1)
        bounds = [
            None if start == 0 else start,
            None if isinstance(end, int) and end >= 2**31 - 1 else end,
        ]
        parts = [
            code("") if n is None else operand(_argument(n, "bound", spell), UNARY) for n in bounds
        ]
        stride = [":", operand(_argument(step, "step", spell), UNARY)] if step != 1 else []
        item = code(parts[0], ":", parts[1], *stride)
    else:
        if isinstance(x.tensor.shape[given["dim"]], Expr) and given["index"] not in (0, -1):
            return None  # JAX would clamp an index that a smaller size lacks.
        item = _argument(given["index"], "index", spell)
    axis = given["dim"] % rank
    before = ["..."] if axis == rank - 1 > 1 else [":"] * axis
    return code(operand(spell(x), ATOM), "[", *(f"{each}, " for each in before), item, "]")
