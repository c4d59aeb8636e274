"""What a model's ``repr`` and the command line say of a program."""

import itertools
import math
import re
import string
from typing import Any

from jaxnative._core.dtypes import canonical
from jaxnative.export._expressions import symbols_of
from jaxnative.export._graph import Ref, Size, Spec
from jaxnative.export._operators import operator_for
from jaxnative.export._program import Program
from jaxnative.export._support import first_draw

_SWITCHES = ("train", "training")


class _Text(str):
    """Has no quotes inside a container's ``repr``."""

    __slots__ = ()
    __repr__ = str.__str__


def describe(program: Program) -> list[str]:
    graph, signature = program.graph, program.signature
    letters: dict[str, str] = {}
    unused = itertools.chain(string.ascii_lowercase, (f"s{n}" for n in itertools.count()))

    def size_of(size: Size) -> str:
        """A free size is a letter, and one that follows from others a question mark."""
        if isinstance(size, int):
            return str(size)
        if not re.fullmatch(r"Symbol\([^()]*\)", size):
            return "?"
        [symbol] = symbols_of(size)
        return letters.get(symbol) or letters.setdefault(symbol, next(unused))

    def tensor(spec: Spec) -> _Text:
        return _Text(f"{canonical(spec.dtype)}[{', '.join(map(size_of, spec.shape))}]")

    def value(name: str | None, constant: Any) -> Any:
        if name is None:
            return constant
        return tensor(graph.specs[name]) if name in graph.specs else _Text("number")

    leaves = (value(leaf.placeholder, leaf.constant) for leaf in signature.leaves.values())
    inputs = [f"{name}: {nest.build(leaves)!r}" for name, nest in signature.arguments.items()]
    outputs = (value(x.name, None) if isinstance(x, Ref) else x for x in graph.outputs)
    specs = [graph.specs[weight.placeholder] for weight in program.leaves("params")]
    count = sum(math.prod(map(int, spec.shape)) for spec in specs)
    buffers = program.leaves("buffers")
    return [
        f"inputs: {', '.join(inputs)}",
        f"outputs: {program.outputs.build(outputs)!r}",
        f"mode: {_mode(program)}",
        f"parameters: {count:,} in {len(specs)} arrays, and {len(buffers)} buffers",
    ]


def _mode(program: Program) -> str:
    is_training = _has_training_layer(program) if program.training is None else program.training
    return ("train" if is_training else "eval") + ", needs key=" * bool(first_draw(program))


def _has_training_layer(program: Program) -> bool:
    for _, node in program.graph.walk():
        if operator := operator_for(node.target):
            arguments = operator.bind(node.args, node.kwargs)
            if any(arguments.get(switch) is True for switch in _SWITCHES):
                return True
    return False
