"""What a model's ``repr`` and the command line say of a program."""

import itertools
import math
import string
from pathlib import PurePath
from typing import Any

from jaxnative._core.dtypes import Kind, canonical, kind_of
from jaxnative.export._capture.branching.example_values import FIXED
from jaxnative.export._ir.graph import Value
from jaxnative.export._ir.program import Program
from jaxnative.export._ir.sizes import SYMBOL, Expr, Size
from jaxnative.export._running import first_draw

_SWITCHES = ("train", "training")


class _Text(str):
    """Has no quotes inside a container's ``repr``."""

    __slots__ = ()
    __repr__ = str.__str__


def describe(program: Program) -> list[str]:
    signature = program.signature
    letters: dict[Expr, str] = {}
    unused = itertools.chain(string.ascii_lowercase, (f"s{n}" for n in itertools.count()))

    def size_of(size: Size) -> str:
        """A free size is a letter, and one that follows from others a question mark."""
        if not isinstance(size, Expr):
            return str(size)
        if size.function != SYMBOL:
            return "?"
        return letters.get(size) or letters.setdefault(size, next(unused))

    def shown(item: Any, *, is_input: bool = False) -> Any:
        if not isinstance(item, Value) or item.type is None:
            return _Text("number") if isinstance(item, Value | Expr) else item
        dtype, shape, *_ = item.type
        dtype = dtype if is_input and kind_of(dtype) in Kind.INEXACT else canonical(dtype)
        return _Text(f"{dtype}[{', '.join(map(size_of, shape))}]")

    given = (x.constant if x.is_constant else x.value or x.size for x in signature.leaves.values())
    leaves = (shown(each, is_input=True) for each in given)
    inputs = [f"{name}: {nest.build(leaves)!r}" for name, nest in signature.arguments.items()]
    shapes = [program.weights[name].value.tensor.shape for name in program.trained]
    count, buffers = sum(map(math.prod, shapes)), len(program.weights) - len(shapes)  # type: ignore[arg-type]
    fixing = _fixing_lines(program)
    return [
        f"inputs: {', '.join(inputs)}",
        f"outputs: {program.outputs.build(map(shown, program.graph.outputs))!r}",
        f"mode: {_mode(program)}",
        f"parameters: {count:,} in {len(shapes)} arrays, and {buffers} buffers",
        *[f"fixed by the example: the values read at {', '.join(fixing)}"] * bool(fixing),
    ]


def _fixing_lines(program: Program) -> list[str]:
    checks = (node for node in program.graph.walk() if node.op == "check")
    lines = (node.origin.line for node in checks if node.kwargs["message"].startswith(FIXED))
    return list(dict.fromkeys(PurePath(line).name for line in lines))


def _mode(program: Program) -> str:
    is_training = program.training
    if is_training is None:
        is_training = any(
            x.kwargs.get(name) is True for x in program.graph.walk() for name in _SWITCHES
        )
    return ("train" if is_training else "eval") + ", needs key=" * bool(first_draw(program))
