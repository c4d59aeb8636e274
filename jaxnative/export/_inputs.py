"""Checks a call's arguments against those of the export, and finds the symbols' values."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.errors import InconclusiveDimensionOperation
from jax.export import is_symbolic_dim

from jaxnative._core.dtypes import Kind, kind_of
from jaxnative.export._ir.program import Input, Signature
from jaxnative.export._ir.sizes import (
    Expr,
    Size,
    Sizes,
    UndefinedSizeError,
    apply,
    spell,
    symbols_of,
)

EXPORT_AGAIN = "export the model again with an example of this size"


class Fact(NamedTuple):
    """A size that a call gives: where, what the graph has there, and its value."""

    place: str
    size: Size
    actual: Any


def bind(
    signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[dict[str, Any], tuple[tuple[str, Any], ...]]:
    """The arrays and the free ints among the arguments, by the names of their leaves."""
    names = list(signature.arguments)
    if len(args) > signature.positional:
        raise TypeError(
            f"takes {signature.positional} of its inputs {names} by position, got {len(args)}"
        )
    given = dict(zip(names, args, strict=False))
    for name in kwargs:
        if name in given or name not in signature.arguments:
            problem = "was given twice" if name in given else "is not among them"
            raise TypeError(f"the model was exported with the inputs {names}, and {name} {problem}")
    given |= kwargs
    arrays, sizes = {}, []
    for name, nest in signature.arguments.items():
        leaves = {path: signature.leaves[path] for path in nest.paths(name)}
        if name not in given:
            if name in signature.optional:
                continue
            if all(leaf.is_constant for leaf in leaves.values()):
                fixed = nest.build(leaf.constant for leaf in leaves.values())
                raise TypeError(f"the input {name} is missing; the export had {name}={fixed!r}")
            raise TypeError(f"the input {name} is missing; the model takes {names}")
        for (path, leaf), value in zip(
            leaves.items(), nest.flatten(name, given[name]), strict=True
        ):
            if leaf.is_constant:
                _check_constant(path, value, leaf.constant)
            elif leaf.size is None:
                arrays[path] = _array(path, value, leaf)
            elif isinstance(value, int | np.integer) or is_symbolic_dim(value):
                sizes.append((path, value))
            else:
                raise TypeError(f"{path} must be an int that is known at trace time, got {value}")
    return arrays, tuple(sizes)


def _check_constant(name: str, value: Any, constant: Any) -> None:
    is_plain = value is None or isinstance(value, int | float | str | np.generic)
    if not is_plain or (value != constant and repr(value) != repr(constant)):
        raise ValueError(
            f"{name} was fixed at {constant!r} by the export, got {value!r}; "
            "export again with this value, or with a tensor in its place"
        )


def _array(name: str, value: Any, leaf: Input) -> Any:
    if not isinstance(value, Array | np.ndarray | np.generic | int | float | complex):
        kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
        advice = "; convert it with interop.from_torch" * kind.startswith("torch.")
        raise TypeError(f"{name} must be a JAX or NumPy array, got a {kind}{advice}")
    assert leaf.value
    return keep_digits(value, leaf.value.tensor.dtype)


def keep_digits(value: Any, recorded: np.dtype[Any]) -> Any:
    """With x64 off ``jit`` would round NumPy's float64, and lets a JAX array of it pass."""
    if isinstance(value, Array) or recorded.name not in ("float64", "complex128"):
        return value
    if not isinstance(value, int | float) and getattr(value, "dtype", None) != recorded:
        return value
    with jax.enable_x64(True):
        return jnp.asarray(value, recorded)


def facts_of(signature: Signature, shapes: Mapping[str, Any]) -> list[Fact]:
    """From the shape of each input tensor, and the value of each free int."""
    facts = []
    for name, leaf in signature.leaves.items():
        if leaf.size is not None:
            facts.append(Fact(name, leaf.size, shapes[name]))
        elif leaf.value:
            wanted, shape = leaf.value.tensor.shape, shapes[name]
            if len(shape) != len(wanted):
                raise ValueError(f"{name} must have {len(wanted)} dimensions, got shape {shape}")
            pairs = enumerate(zip(wanted, shape, strict=True))
            facts += [Fact(f"{name}.shape[{axis}]", *pair) for axis, pair in pairs]
    return facts


def shapes_at(signature: Signature, sizes: Sizes) -> dict[str, Any]:
    """The inverse of ``solve``."""
    return {
        name: sizes.shape(leaf.value.tensor.shape) if leaf.value else sizes.of(leaf.size)
        for name, leaf in signature.leaves.items()
        if not leaf.is_constant
    }


def sources(facts: list[Fact]) -> dict[Expr, tuple[Fact, Any, Any]]:
    """For each symbol, the size that gives it, as ``start + step * symbol``, with these two."""
    found: dict[Expr, tuple[Fact, Any, Any]] = {}
    for fact in sorted(facts, key=lambda fact: len(str(fact.size))):
        if len(symbols := symbols_of(fact.size)) == 1 and not symbols <= found.keys():
            [symbol] = symbols
            start, following = (Sizes({symbol: n}).of(fact.size) for n in (0, 1))
            if following != start:
                found[symbol] = fact, start, following - start
    return found


def solve(signature: Signature, shapes: Mapping[str, Any]) -> Sizes:
    """The symbols' values. Refuses shapes that are not of the export's form."""
    facts = facts_of(signature, shapes)
    found = sources(facts)
    symbols = {x: (fact.actual - start) // step for x, (fact, start, step) in found.items()}
    sizes = Sizes(symbols)
    for place, size, actual in facts:
        if (wanted := sizes.of(size)) != actual:
            others = sorted({found[symbol][0].place for symbol in symbols_of(size)} - {place})
            raise ValueError(f"{place} must be {wanted}, got {actual}; {_why(size, others)}")
    for name, value in signature.tensors.items():  # An example with gaps has symbols for those too.
        dense = [math.prod(shapes[name][axis + 1 :]) for axis in range(len(shapes[name]))]
        for size, step in zip(
            (*value.tensor.strides, value.tensor.offset), (*dense, 0), strict=True
        ):
            symbols = dict.fromkeys(symbols_of(size), step) | symbols
    return Sizes(symbols)


def _why(size: Size, others: list[str]) -> str:
    if others:
        return f"it goes with {' and '.join(others)}"
    if isinstance(size, Expr):
        return "the export allows only sizes of a certain form"
    if size == 1:
        return "PyTorch fixes a size that is 1 in the example, so export with one of 2 or more"
    return f"the export fixed it, so if the model itself allows it, {EXPORT_AGAIN}"


def example_sizes(signature: Signature) -> dict[Expr, int]:
    """The symbols that the inputs give. One that is never a whole size has no recorded value."""
    sizes = [x.size for x in signature.leaves.values()]
    sizes += [
        n
        for x in signature.tensors.values()
        for n in (*x.tensor.shape, *x.tensor.strides, x.tensor.offset)
    ]
    return {
        symbol: signature.example.get(symbol) or max(signature.ranges.get(symbol, (2,))[0] or 2, 2)
        for symbol in sorted(symbols_of(*sizes), key=str)
    }


def limits(signature: Signature) -> list[Size]:
    """The ranges of the free sizes, as conditions."""
    conditions = []
    for symbol, (least, most) in signature.ranges.items():
        if symbol in signature.example:
            # PyTorch assumes that a size is at least 2 only to spare itself special cases.
            conditions += [apply("ge", symbol, 1 if least == 2 else least)] if least else []
            conditions += [apply("le", symbol, most)] if most is not None else []
    return conditions


def holds(condition: Size, sizes: Sizes) -> bool | None:
    """None if symbolic sizes leave it undecided."""
    try:
        return bool(sizes.of(condition))
    except (InconclusiveDimensionOperation, jax.errors.ConcretizationTypeError):
        return None
    except UndefinedSizeError:
        return False


def check(signature: Signature, conditions: list[Size], sizes: Sizes) -> None:
    for condition in conditions:
        if not (verdict := holds(condition, sizes)):
            raise ValueError(
                describe_failure(signature, condition, sizes, is_decided=verdict is not None)
            )


def describe_failure(
    signature: Signature, condition: Size, sizes: Sizes, *, is_decided: bool
) -> str:
    shapes = shapes_at(signature, sizes)
    places = {fact.size: fact.place for fact in reversed(facts_of(signature, shapes))}
    needs = f"the exported graph holds only where {spell(condition, places.get)[0]}"
    got = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
    if is_decided:
        return f"{needs}, got {got}; {EXPORT_AGAIN}"
    return f"{needs}, which is undecided for {got}; add it to the symbolic shape's constraints"


def in_accepted_dtype(name: str, array: Array, recorded: np.dtype[Any]) -> Array:
    """``array``, if its dtype is the recorded one or stands for it. A float may have any."""
    kind, given = kind_of(recorded), kind_of(array.dtype)
    if array.weak_type and given <= kind:
        return array.astype(jax.dtypes.canonicalize_dtype(recorded))
    # int32 is what JAX makes of int64 by default.
    if given == kind == Kind.INTEGER and array.dtype.name == recorded.name.replace("64", "32"):
        return array.astype(jax.dtypes.canonicalize_dtype(recorded))
    if array.dtype != recorded and not (given == kind and kind in Kind.INEXACT):
        wanted = jax.dtypes.canonicalize_dtype(recorded)
        raise TypeError(f"{name} must be {wanted}, as the example was, got {array.dtype}")
    return array
