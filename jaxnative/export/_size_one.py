"""Chooses the program for a call in which a free size is 1.

``torch.export`` assumes that a free size is at least 2, and says nothing if the model's code takes
another branch at 1. The capture lists the branches. Where one fails, the module is recorded again.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import jax

from jaxnative._core.errors import BAD_INPUT
from jaxnative.export import _inputs
from jaxnative.export._emit.evaluator import ShapeMismatchError
from jaxnative.export._ir.program import Program
from jaxnative.export._ir.sizes import Expr, Size, Sizes, apply, symbols_of
from jaxnative.export._passes.pipeline import FOR_SPEED
from jaxnative.export._running import trace

T = TypeVar("T")


def with_fitting_program(
    program: Program, shapes: Mapping[str, Any], call: Callable[[Program, Sizes], T]
) -> T:
    """``call`` of ``program``, or of another recording of its module that fits these shapes."""
    signature = program.signature
    sizes = _inputs.solve(signature, shapes)
    _inputs.check(signature, _inputs.limits(signature), sizes)
    conditions = [*signature.guards, *signature.branches]
    values = sizes.symbols.values()
    if not all(isinstance(size, int) for size in values):
        _check_symbolic(program, sizes)
    elif 1 in values and program.recapture:
        if all(_inputs.holds(condition, sizes) for condition in conditions):
            with contextlib.suppress(ShapeMismatchError):  # As a squeeze gives.
                return call(program, sizes)
        other = variant(program, shapes)
        return call(other, _inputs.solve(other.signature, shapes))
    else:
        _inputs.check(signature, conditions if 1 in values else list(signature.guards), sizes)
    return call(program, sizes)


def variant(program: Program, shapes: Mapping[str, Any]) -> Program:
    """A recording of the same module that holds for these shapes."""
    variants: list[Program] = program.cached("variants", list)
    for each in variants:
        with contextlib.suppress(ValueError):
            own = each.signature
            sizes = _inputs.solve(own, shapes)
            _inputs.check(own, [*_inputs.limits(own), *own.guards], sizes)
            fixed = {name: x.constant for name, x in own.leaves.items() if x.is_constant}
            is_same = all(shapes.get(name, number) == number for name, number in fixed.items())
            if is_same and 1 not in sizes.symbols.values():
                return each
    assert program.recapture
    variants.append(program.recapture(program, shapes))
    return variants[-1]


def _check_symbolic(program: Program, sizes: Sizes) -> None:
    """One graph has to serve every value of a symbolic size, and that may be 1."""
    signature = program.signature
    _inputs.check(signature, list(signature.guards), sizes)
    for symbol in special_at_one(program, by_shapes=False):
        _inputs.check(signature, [apply("ge", symbol, 2)], sizes)


def size_conditions(program: Program) -> list[Size]:
    """All that the sizes must satisfy for the example's graph to be right."""
    signature = program.signature
    special = special_at_one(program, by_shapes=True)
    limits = [x for x in _inputs.limits(signature) if x != apply("ge", *symbols_of(x), 1)]
    # A branch that fails for some of the sizes that were tried has been judged by those.
    tried = [sizes for _, sizes in _cases_of_one(program)]
    small = [
        Sizes({**dict.fromkeys(signature.example, 2), symbol: 1})
        for symbol in signature.example
        if symbol not in special
    ]
    branches = [
        each
        for each in signature.branches
        if all(_inputs.holds(each, sizes) for sizes in tried) and each not in signature.guards
        if not all(_inputs.holds(each, sizes) for sizes in small)
    ]
    guards = [each for each in signature.guards if not _is_identity(each)]
    return [*limits, *(apply("gt", symbol, 1) for symbol in special), *guards, *branches]


def _is_identity(guard: Size) -> bool:
    """Whether it is an equation that JAX can prove of any sizes, as ``a * b % a == 0``."""
    if not isinstance(guard, Expr) or guard.function != "eq":
        return False
    symbols = jax.export.symbolic_shape(",".join(f"s{n}" for n in range(len(guard.symbols))))
    sizes, verdicts = Sizes(dict(zip(guard.symbols, symbols, strict=True))), []
    # Only within a trace can a symbolic size become a float, as it does in ``int(size * 0.5)``.
    jax.eval_shape(lambda: verdicts.append(_inputs.holds(guard, sizes)))
    return bool(verdicts[0])


def _cases_of_one(program: Program) -> Iterator[tuple[list[Expr], Sizes]]:
    """The example's sizes with each symbol at 1 in turn, and with all at 1, where they may be."""
    example = program.signature.example
    for ones in [*([symbol] for symbol in example), *[list(example)] * (len(example) > 1)]:
        sizes = Sizes({**example, **dict.fromkeys(ones, 1)})
        if all(_inputs.holds(each, sizes) for each in _inputs.limits(program.signature)):
            yield ones, sizes


def special_at_one(program: Program, *, by_shapes: bool) -> list[Expr]:
    """The symbols at whose value 1 the model computes something else than this program does.

    A branch often changes nothing, as when attention asks for its length though it has a mask.

    Args:
        by_shapes: Also look for those where no branch fails, but a shape or a write differs.
    """

    def compute() -> list[Expr]:
        found: list[Expr] = []
        for ones, sizes in _cases_of_one(program):
            signature = program.signature
            if set(ones) & set(found) or not all(_inputs.holds(x, sizes) for x in signature.guards):
                continue
            if by_shapes or not all(_inputs.holds(each, sizes) for each in signature.branches):
                found += [] if _is_alike(program, sizes) else ones
        return found

    symbols: list[Expr] = program.cached(("special at one", by_shapes), compute)
    return symbols


def _is_alike(program: Program, sizes: Sizes) -> bool:
    """Whether the example's graph traces to the same as the right one for ``sizes``."""
    shapes = _inputs.shapes_at(program.signature, sizes)
    # A pass for speed may see more in a graph that was recorded at a size of 1.
    plain = functools.partial(trace, skipped=FOR_SPEED)
    try:
        usual = plain(program, sizes, Sizes(program.signature.example))
        return _text(usual) == _text(with_fitting_program(program, shapes, plain))
    except BAD_INPUT:  # The model itself refuses these sizes, or the graph does not fit them.
        return False


def _text(jaxpr: Any) -> str:
    """Without the names and addresses of functions, which differ between two recordings."""
    return re.sub(r"0x[0-9a-f]+|name=\S+", "", str(jaxpr))
