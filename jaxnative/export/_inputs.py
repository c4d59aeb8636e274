"""Checks a call's arguments against those of the export, and finds the symbols' values."""

import math
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.errors import InconclusiveDimensionOperation
from jax.export import is_symbolic_dim

from jaxnative._core.dtypes import Kind, canonical, kind_of
from jaxnative.export._expressions import evaluate, symbols_of
from jaxnative.export._graph import Size, Spec
from jaxnative.export._program import Program, Signature

_EXPORT_AGAIN = "export the model again with an example of this size"
_ABOUT_MEMORY = re.compile(r"\.(stride|storage_offset)\(\)")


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
            if any(leaf.placeholder for leaf in leaves.values()):
                raise TypeError(f"the input {name} is missing; the model takes {names}")
            continue
        for (path, leaf), value in zip(
            leaves.items(), nest.flatten(name, given[name]), strict=True
        ):
            if leaf.placeholder is None:
                _check_constant(path, value, leaf.constant)
            elif leaf.size is None:
                arrays[path] = _array(path, value)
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
            "leave it out, or export again with a tensor in its place"
        )


def _array(name: str, value: Any) -> Any:
    if not isinstance(value, Array | np.ndarray | np.generic | int | float | complex):
        kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
        advice = "; convert it with interop.from_torch" * kind.startswith("torch.")
        raise TypeError(f"{name} must be a JAX or NumPy array, got a {kind}{advice}")
    return value


def in_recorded_dtype(name: str, array: Array, spec: Spec) -> Array:
    """A float may have any precision. An integer is widened if that loses nothing."""
    wanted = canonical(spec.dtype)
    kind = kind_of(wanted)
    if kind_of(array.dtype) == kind and kind in Kind.INEXACT and not array.weak_type:
        return array
    is_number = array.weak_type and kind_of(array.dtype) <= kind
    if is_number or (kind_of(array.dtype) == kind and np.can_cast(array.dtype, wanted)):
        return array.astype(wanted)
    raise TypeError(f"{name} must be {wanted}, as the example was, got {array.dtype}")


def solve(program: Program, values: Mapping[str, Any]) -> dict[str, Any]:
    """The symbols, from the arrays and free ints in ``values``. Refuses sizes that do not fit."""
    signature = program.signature
    facts: list[tuple[str, Size, Any]] = []
    specs = {}
    for name, value in values.items():
        leaf = signature.leaves[name]
        if leaf.size is not None:
            facts.append((name, leaf.size, value))
            continue
        specs[name] = spec = program.graph.specs[str(leaf.placeholder)]
        if value.ndim != len(spec.shape):
            raise ValueError(
                f"{name} must have {len(spec.shape)} dimensions, got shape {value.shape}"
            )
        pairs = enumerate(zip(spec.shape, value.shape, strict=True))
        facts += [(f"{name}.shape[{axis}]", *pair) for axis, pair in pairs]

    symbols, sources = _symbols(facts)
    for place, size, actual in facts:
        if (wanted := evaluate(size, symbols)) != actual:
            raise ValueError(
                f"{place} must be {wanted}, got {actual}; {_why(size, place, sources)}"
            )
    for name, spec in specs.items():  # An example with gaps in memory has symbols for those too.
        shape = values[name].shape
        dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        for size, value in zip((*spec.strides, spec.offset), (*dense, 0), strict=True):
            symbols = dict.fromkeys(symbols_of(size), value) | symbols
    _check_ranges(signature, symbols, sources)
    _check_guards(signature, values, symbols)
    return symbols


def _symbols(facts: list[tuple[str, Size, Any]]) -> tuple[dict[str, Any], dict[str, str]]:
    """Each symbol's value, and where it was read. A size is linear in its one new symbol."""
    symbols: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for place, size, actual in sorted(facts, key=lambda fact: len(str(fact[1]))):
        if len(unknown := symbols_of(size) - symbols.keys()) == 1:
            [name] = unknown
            start, following = (evaluate(size, symbols | {name: n}) for n in (0, 1))
            if following != start:
                symbols[name], sources[name] = (actual - start) // (following - start), place
    return symbols, sources


def _why(size: Size, place: str, sources: Mapping[str, str]) -> str:
    others = sorted(sources[name] for name in symbols_of(size) if sources[name] != place)
    if others:
        return f"it goes with {' and '.join(others)}"
    if isinstance(size, str):
        return "the export allows only sizes of a certain form"
    if size == 1:
        return "PyTorch fixes a size that is 1 in the example, so export with one of 2 or more"
    return f"the export fixed it, so if the model itself allows it, {_EXPORT_AGAIN}"


def _check_ranges(signature: Signature, symbols: dict[str, Any], sources: dict[str, str]) -> None:
    for name, (least, most) in signature.ranges.items():
        if name not in sources:
            continue
        # PyTorch assumes that a size is at least 2 only to spare itself special cases.
        least = 1 if least == 2 else least
        for sign, bound in ((">=", least), ("<=", most)):
            if bound is not None:
                condition = f"{sources[name]} {sign} {bound}"
                _check(f"size {sign} {bound}", {"size": symbols[name]}, condition, symbols[name])


class _Arguments(dict[str, Any]):
    """What guards call ``L``: the parameters of ``forward``, with ``*args`` and ``**kwargs``."""

    def __missing__(self, name: str) -> Any:
        items = [
            value for key, value in self.items() if re.fullmatch(rf"{re.escape(name)}_\d+", key)
        ]
        return items or self


def _check_guards(signature: Signature, values: Mapping[str, Any], symbols: dict[str, Any]) -> None:
    flat = [values.get(name, leaf.constant) for name, leaf in signature.leaves.items()]
    remaining = iter(flat)
    arguments = {name: nest.build(remaining) for name, nest in signature.arguments.items()}
    scope = symbols | {"L": _Arguments(arguments, flat_args=flat)}
    shapes = ", ".join(f"{name} {getattr(x, 'shape', x)}" for name, x in values.items())
    for guard in checked_guards(signature):
        readable = re.sub(r"L\['(\w+)'\]", r"\1", guard).replace(".size()", ".shape")
        _check(guard, scope, readable, shapes)


def checked_guards(signature: Signature) -> list[str]:
    """A JAX array has no strides, so the guards on those say nothing of it."""
    return [guard for guard in signature.guards if not _ABOUT_MEMORY.search(guard)]


def _check(condition: str, scope: dict[str, Any], readable: str, got: object) -> None:
    needs = f"the exported graph holds only where {readable}"
    try:
        holds = bool(evaluate(condition, scope))
    except (InconclusiveDimensionOperation, jax.errors.ConcretizationTypeError):
        raise ValueError(
            f"{needs}, which is undecided for {got}; add it to the symbolic shape's constraints"
        ) from None
    if not holds:
        raise ValueError(f"{needs}, got {got}; {_EXPORT_AGAIN}")
