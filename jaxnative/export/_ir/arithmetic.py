"""The functions that a size may be computed with, on Python's numbers and JAX's symbolic sizes."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.export import is_symbolic_dim

MOST_BITS = 256
NO_SIZE_REACHES = 2**31 - 1


class Function(NamedTuple):
    """One function of numbers.

    Attributes:
        text: How Python source spells it, with ``{0}`` and so on for its operands.
        precedence: Of that spelling, as in Python's grammar. Higher binds tighter.
        traced: The function of ``jax.numpy`` that computes it on a number read from a tensor.
    """

    compute: Callable[..., Any]
    arity: int
    text: str
    precedence: int
    traced: str


CONDITIONAL, OR, AND, NOT, COMPARISON, BITS, SHIFT, SUM, PRODUCT, UNARY, POWER, ATOM = range(12)


def bounded(value: Any) -> Any:
    """Stops a file from having ever larger integers worked out."""
    if isinstance(value, int) and value.bit_length() > MOST_BITS:
        raise ValueError(f"an integer in a graph may have {MOST_BITS} bits")
    return value


def _to_float(x: Any) -> Any:
    return float(x) if isinstance(x, int | float) else jnp.asarray(x) * 1.0


def _rounding(name: str, plain: Callable[[Any], int]) -> Callable[[Any], Any]:
    def rounded(x: Any) -> Any:
        if isinstance(x, Array):
            return getattr(jnp, name)(x).astype(int)
        return x if is_symbolic_dim(x) else plain(x)

    return rounded


def _growing(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def call(base: Any, count: Any) -> Any:
        if isinstance(count, int) and abs(count) > MOST_BITS and not isinstance(base, float):
            raise ValueError(f"an integer in a graph may have {MOST_BITS} bits")
        return function(base, count)

    return call


def _comparing(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Guards hold sizes below the largest int64, which JAX cannot know of a symbolic one."""

    def compare(a: Any, b: Any) -> Any:
        if is_symbolic_dim(a) and type(b) is int and b >= NO_SIZE_REACHES:
            return function(0, b)
        return function(a, b)

    return compare


def _extreme(plain: Any, symbolic: Any, traced: Any) -> Callable[[Any, Any], Any]:
    def choose(a: Any, b: Any) -> Any:
        if isinstance(a, Array) or isinstance(b, Array):
            return traced(a, b)
        return (symbolic if is_symbolic_dim(a) or is_symbolic_dim(b) else plain)(a, b)

    return choose


def _on_floats(name: str, x: Any) -> Any:
    x = _to_float(x)
    return getattr(jnp if isinstance(x, Array) else math, name)(x)


def _infix(name: str, sign: str, precedence: int, traced: str, wrap: Any = None) -> Function:
    compute = getattr(operator, name)
    return Function(
        wrap(compute) if wrap else compute, 2, f"{{0}} {sign} {{1}}", precedence, traced
    )


FUNCTIONS: dict[str, Function] = {
    "add": _infix("add", "+", SUM, "add"),
    "sub": _infix("sub", "-", SUM, "subtract"),
    "mul": _infix("mul", "*", PRODUCT, "multiply"),
    "truediv": _infix("truediv", "/", PRODUCT, "true_divide"),
    "floordiv": _infix("floordiv", "//", PRODUCT, "floor_divide"),
    "mod": _infix("mod", "%", PRODUCT, "mod"),
    "pow": Function(_growing(operator.pow), 2, "pow({0}, {1})", ATOM, "power"),
    "lshift": _infix("lshift", "<<", SHIFT, "left_shift", _growing),
    "rshift": _infix("rshift", ">>", SHIFT, "right_shift"),
    "and_": _infix("and_", "&", BITS, "bitwise_and"),
    "or_": Function(operator.or_, 2, "({0} | {1})", ATOM, "bitwise_or"),
    "both": Function(lambda a, b: a and b, 2, "{0} and {1}", AND, "logical_and"),
    "either": Function(lambda a, b: a or b, 2, "{0} or {1}", OR, "logical_or"),
    "eq": _infix("eq", "==", COMPARISON, "equal", _comparing),
    "ne": _infix("ne", "!=", COMPARISON, "not_equal", _comparing),
    "lt": _infix("lt", "<", COMPARISON, "less", _comparing),
    "le": _infix("le", "<=", COMPARISON, "less_equal", _comparing),
    "gt": _infix("gt", ">", COMPARISON, "greater", _comparing),
    "ge": _infix("ge", ">=", COMPARISON, "greater_equal", _comparing),
    "neg": Function(operator.neg, 1, "-{0}", UNARY, "negative"),
    "pos": Function(operator.pos, 1, "+{0}", UNARY, "positive"),
    "abs": Function(abs, 1, "abs({0})", ATOM, "abs"),
    "floor": Function(_rounding("floor", math.floor), 1, "int(np.floor({0}))", ATOM, "floor"),
    "ceil": Function(_rounding("ceil", math.ceil), 1, "int(np.ceil({0}))", ATOM, "ceil"),
    "trunc": Function(_rounding("trunc", math.trunc), 1, "int({0})", ATOM, "trunc"),
    "round": Function(_rounding("round", round), 1, "round({0})", ATOM, "round"),
    "round_to": Function(lambda x, n: round(float(x), n), 2, "round({0}, {1})", ATOM, "round"),
    "float": Function(_to_float, 1, "float({0})", ATOM, "float32"),
    "max": Function(
        _extreme(max, jax.core.max_dim, jnp.maximum), 2, "max({0}, {1})", ATOM, "maximum"
    ),
    "min": Function(
        _extreme(min, jax.core.min_dim, jnp.minimum), 2, "min({0}, {1})", ATOM, "minimum"
    ),
    "not": Function(operator.not_, 1, "not {0}", NOT, "logical_not"),
    "ite": Function(lambda c, a, b: a if c else b, 3, "{1} if {0} else {2}", CONDITIONAL, "where"),
    **{
        name: Function(
            functools.partial(_on_floats, name), 1, f"float(np.{name}({{0}}))", ATOM, name
        )
        for name in "sqrt log2 sin cos tan sinh cosh tanh asin acos atan".split()
    },
}

ROUNDINGS = frozenset({"floor", "ceil", "trunc", "round"})


def function_named(name: str) -> str | None:
    """The entry of ``FUNCTIONS`` for a name in Python's ``operator`` or ``math``, or in torch."""
    name = name.removeprefix("_").removeprefix("sym_")
    name = {"int": "trunc", "sum": "add"}.get(name, name)
    return name if name in FUNCTIONS else None
