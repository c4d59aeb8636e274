"""The printed ``apply``: its signature, the checks of its inputs, and what it returns."""

import itertools
from collections.abc import Iterator
from typing import Any

from jaxnative.export import _inputs
from jaxnative.export._emit.source.code import (
    Brackets,
    Code,
    called,
    code,
    joined,
    lines,
    listed,
    literal,
    operand,
    tupled,
)
from jaxnative.export._emit.source.functions import Function
from jaxnative.export._emit.source.naming import KEYS, WEIGHTS, identifier, is_safe
from jaxnative.export._ir.arithmetic import SUM
from jaxnative.export._ir.graph import Value
from jaxnative.export._ir.nesting import Nest
from jaxnative.export._ir.program import Program
from jaxnative.export._ir.sizes import Size, Sizes

_DOCSTRING = '    """Returns the outputs, and the buffers as the call leaves them."""'


class Entry:
    """Writes ``function``, which is the whole model's, as ``apply``.

    Args:
        conditions: What the free sizes must satisfy.
    """

    def __init__(self, program: Program, function: Function, conditions: list[Size]) -> None:
        self._program, self._function = program, function
        self._signature = signature = program.signature
        self._unpacking: list[Code] = []
        self._conditions: list[Code] = []
        self._names = {
            name: function.names.claim(name) for name in signature.arguments if is_safe(name)
        }
        self._renamed = [name for name in signature.arguments if name not in self._names]
        self._names |= {
            name: function.names.take(f"{identifier(name)}_in") for name in self._renamed
        }
        self._places = {
            path: place
            for name, nest in signature.arguments.items()
            for path, place in zip(
                nest.paths(name), _items(code(self._names[name]), nest), strict=True
            )
        }
        self._name_inputs()
        self._check_inputs(conditions)

    def _name_inputs(self) -> None:
        function, signature = self._function, self._signature
        values = function.graph.inputs[len(self._program.weights) :]
        for path, value in zip(signature.tensors, values, strict=False):
            function.variables[value] = str(self._places[path])
            # torch.nn calls its argument input, which is no name for what the layers make of it.
            if path not in signature.arguments or path == "input":
                function.variables[value] = function.names.take(
                    "x" if path == "input" else identifier(path)
                )
                self._unpacking.append(code(function.variables[value], " = ", self._places[path]))
            self._places[path] = code(function.variables[value])
        outputs = self._program.outputs
        if outputs.kind == "dict" and all(child.kind == "leaf" for child in outputs.children):
            pairs = zip(function.graph.outputs, outputs.keys, strict=False)
            function.output_names = {
                x: identifier(str(name)) for x, name in pairs if isinstance(x, Value)
            }
        shapes = _inputs.shapes_at(signature, Sizes(signature.example))
        self._sources = _inputs.sources(_inputs.facts_of(signature, shapes))
        for symbol, (fact, start, step) in self._sources.items():
            path, _, axis = fact.place.rpartition(".shape")
            size = (
                code(self._places[path], f".shape{axis}")
                if path in self._places
                else self._places[fact.place]
            )
            size = code(size, f" - {start}", precedence=SUM) if start else size
            found = code(operand(size, SUM + 1), f" // {step}") if step != 1 else size
            function.sizes.derived[symbol] = lambda found=found: found  # type: ignore[misc]

    def _check_inputs(self, conditions: list[Size]) -> None:
        spell = self._function.spell
        given = {
            fact.place for fact, start, step in self._sources.values() if (start, step) == (0, 1)
        }
        for path, leaf in self._signature.leaves.items():
            place = self._places[path]
            if leaf.value:
                shape = tupled(map(spell, leaf.value.tensor.shape))
                self._conditions.append(code(place, ".shape == ", shape))
            elif not leaf.is_constant:
                self._conditions += [code(place, " == ", spell(leaf.size))] * (path not in given)
            elif leaf.constant == leaf.constant:
                sign = (
                    " is " if leaf.constant is None or isinstance(leaf.constant, bool) else " == "
                )
                self._conditions.append(code(place, sign, literal(leaf.constant)))
        self._conditions += map(spell, conditions)

    def text(self) -> str:
        function = self._function
        function.write(lambda _: self._returned())
        count = len(function.sizes.statements())
        opening = [
            *self._keywords(),
            *self._unpacking,
            *(x.code for x in function.statements[:count]),
        ]
        if self._conditions:
            message = literal("the model was converted for other arguments")
            opening.append(code("conditions = ", listed(self._conditions)))
            opening.append(called("runtime.check", [code("all(conditions)"), message]))
        if function.takes_weights or self._program.written:
            opening.append(
                code(WEIGHTS, " = runtime.nest({**jax.lax.stop_gradient(buffers), **params})")
            )
        opening += [code(KEYS, " = runtime.key_stream(key)")] * function.takes_keys
        body = [
            line for each, depth in function.statements[count:] for line in lines(each, 1 + depth)
        ]
        start = [line for each in opening for line in lines(each, 1)]
        return "\n".join(
            [*lines(self._header(), 0), _DOCSTRING, *start, *[""] * bool(start), *body]
        )

    def _header(self) -> Code:
        signature, parameters, has_default = (
            self._signature,
            [code("params"), code("buffers")],
            False,
        )
        for index, (name, nest) in enumerate(signature.arguments.items()):
            parameters += [code("*")] * (index == signature.positional)
            default = None
            if name in signature.optional:
                default = nest.build(signature.leaves[path].constant for path in nest.paths(name))
            is_optional = name in signature.optional or name in self._renamed
            has_default = is_optional or (has_default and index < signature.positional)
            parameters.append(code(self._names[name], *["=", _built(default)] * has_default))
        parameters += [code("*")] * (signature.positional >= len(signature.arguments))
        parameters += [code("key=None"), *[code("**kwargs")] * bool(set(self._renamed) - {"key"})]
        return code("def apply", Brackets("(", tuple(parameters), ")"), ":")

    def _keywords(self) -> Iterator[Code]:
        """For the arguments whose names this code cannot use."""
        for name in self._renamed:
            own = self._names[name]
            if name == "key":  # Attention has an input of that name.
                yield code(f"{own}, key = (key, None) if {own} is None else ({own}, key)")
            else:
                yield code(own, " = ", called("kwargs.get", [literal(name), code(own)]))

    def _returned(self) -> list[Code]:
        function, weights = self._function, self._function.context.weights
        outputs = _displayed(self._program.outputs, map(function.spell, function.graph.outputs))
        if not self._program.written:
            return [code("return ", joined([outputs, code("buffers")]))]
        late = [
            code(literal(name), ": ", function.spell(new)) for name, new in weights.late.items()
        ]
        updated = code(
            "updated = runtime.flatten(",
            WEIGHTS,
            ")",
            *[" | ", Brackets("{", tuple(late), "}")] * bool(late),
        )
        return [
            updated,
            code("buffers = jax.lax.stop_gradient({name: updated[name] for name in buffers})"),
            code("return ", joined([outputs, code("buffers")])),
        ]


def _items(whole: Code, nest: Nest) -> Iterator[Code]:
    if nest.kind == "leaf":
        yield whole
    keys = nest.keys if nest.kind == "dict" else itertools.count()
    for key, child in zip(keys, nest.children, strict=False):
        yield from _items(code(whole, "[", literal(key), "]"), child)


def _displayed(nest: Nest, leaves: Iterator[Code]) -> Code:
    if nest.kind == "leaf":
        return next(leaves)
    items = [_displayed(child, leaves) for child in nest.children]
    if nest.kind == "dict":
        pairs = (code(literal(key), ": ", item) for key, item in zip(nest.keys, items, strict=True))
        return code(Brackets("{", tuple(pairs), "}"))
    if nest.keys:
        return called(called("runtime.named_tuple", [literal(nest.keys)]), items)
    return listed(items) if nest.kind == "list" else tupled(items)


def _built(default: Any) -> Code:
    if isinstance(default, dict):
        return code(
            Brackets("{", tuple(code(literal(k), ": ", _built(x)) for k, x in default.items()), "}")
        )
    return tupled(map(_built, default)) if isinstance(default, list | tuple) else literal(default)
