"""Arithmetic on the numbers of a graph: Python's, symbolic sizes, and traced ones from ``item``."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.export import is_symbolic_dim

from jaxnative._core.dtypes import index_dtype

_MOST_BITS = 256
_NO_SIZE_REACHES = 2**31 - 1


def bounded(value: Any) -> Any:
    """Stops a file from having ever larger integers worked out."""
    if isinstance(value, int) and value.bit_length() > _MOST_BITS:
        raise ValueError(f"an integer in a graph may have {_MOST_BITS} bits")
    return value


def _on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    """Python would also repeat a string or a list, as often as a file asks."""

    def call(*operands: Any) -> Any:
        for operand in operands:
            if not (isinstance(operand, int | float | Array) or is_symbolic_dim(operand)):
                raise TypeError(f"the operands must be numbers, got a {type(operand).__name__}")
        return bounded(function(*operands))

    return call


def _either(plain: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *xs: (traced if any(isinstance(x, Array) for x in xs) else plain)(*xs)


def _folded(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *xs: functools.reduce(lambda a, b: bounded(function(a, b)), xs)


def _to_float(x: Any) -> Any:
    return float(x) if isinstance(x, int | float) else jnp.asarray(x) * 1.0


def _rounding(plain: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    def rounded(x: Any, *digits: int) -> Any:
        if isinstance(x, Array):
            return traced(x, *digits) if digits else traced(x).astype(index_dtype())
        return x if is_symbolic_dim(x) else plain(float(x), *digits) if digits else plain(x)

    return rounded


def _growing(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def call(base: Any, count: Any) -> Any:
        if isinstance(count, int) and abs(count) > _MOST_BITS and not isinstance(base, float):
            raise ValueError(f"an integer in a graph may have {_MOST_BITS} bits")
        return function(base, count)

    return call


def _comparing(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Guards hold sizes below the largest int64, which JAX cannot know of a symbolic one."""

    def compare(a: Any, b: Any) -> Any:
        if is_symbolic_dim(a) and type(b) is int and b >= _NO_SIZE_REACHES:
            return function(0, b)
        return function(a, b)

    return compare


def _extreme(plain: Any, symbolic: Any, traced: Any) -> Callable[..., Any]:
    def of_two(a: Any, b: Any) -> Any:
        return (symbolic if is_symbolic_dim(a) or is_symbolic_dim(b) else plain)(a, b)

    return _folded(_either(of_two, traced))


def _real(name: str) -> Callable[[Any], Any]:
    function = _either(getattr(math, name), getattr(jnp, name))
    return lambda x: function(_to_float(x))


_REAL = "sqrt log2 sin cos tan sinh cosh tanh asin acos atan".split()
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in "sub truediv floordiv mod rshift neg pos".split()},
    **{name: _folded(getattr(operator, name)) for name in ("add", "mul", "and_", "or_")},
    **{name: _comparing(getattr(operator, name)) for name in "eq ne lt le gt ge".split()},
    **{f"{prefix}{name}": _real(name) for name in _REAL for prefix in ("", "sym_", "_sym_")},
    "abs": abs,
    "pow": _growing(operator.pow),
    "lshift": _growing(operator.lshift),
    "floor": _rounding(math.floor, jnp.floor),
    "ceil": _rounding(math.ceil, jnp.ceil),
    "trunc": _rounding(math.trunc, jnp.trunc),
    "sym_int": _rounding(math.trunc, jnp.trunc),
    "round": _rounding(round, jnp.round),
    "sym_float": _to_float,
    "sym_max": _extreme(max, jax.core.max_dim, jnp.maximum),
    "sym_min": _extreme(min, jax.core.min_dim, jnp.minimum),
    "sym_not": _either(operator.not_, jnp.logical_not),
    "sym_ite": _either(lambda holds, then, otherwise: then if holds else otherwise, jnp.where),
}

FUNCTIONS = {name: _on_numbers(function) for name, function in _FUNCTIONS.items()}
"""By their names in Python's ``operator`` and ``math``, or in ``torch``."""


def function_for(target: str) -> Callable[..., Any] | None:
    """The function for a node such as ``_operator.add`` or ``torch.sym_max``."""
    module, _, name = target.rpartition(".")
    if (module, name) == ("torch", "sym_sum"):
        return lambda terms: FUNCTIONS["add"](*terms)
    return FUNCTIONS.get(name) if module in ("_operator", "math", "builtins", "torch") else None
