"""The statements of one printed function, from the body of a submodule's call or of a region."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

from jaxnative._aten.table import result_names
from jaxnative.export._emit.source import calls
from jaxnative.export._emit.source.code import (
    Brackets,
    Code,
    called,
    code,
    joined,
    literal,
    tupled,
)
from jaxnative.export._emit.source.loops import Statement, roll
from jaxnative.export._emit.source.naming import KEYS, WEIGHTS, Names, function_stem, identifier
from jaxnative.export._emit.source.sizes import SizeNames
from jaxnative.export._emit.source.weights import Weights
from jaxnative.export._ir.arithmetic import CONDITIONAL
from jaxnative.export._ir.graph import CHECKPOINT, Graph, Node, Value
from jaxnative.export._ir.sizes import Expr
from jaxnative.export._passes.outline import CALL

_REARRANGING = frozenset("view reshape transpose permute getitem slice select expand to".split())
_REGION_NAMES = {
    "runtime.associative_scan": ("combine",),
    "runtime.cond": ("then", "otherwise"),
    "runtime.jvp": ("differentiated",),
    "runtime.scan": ("loop_body",),
    "runtime.vjp": ("differentiated",),
    "runtime.vmap": ("of_row",),
    "runtime.while_loop": ("goes_on", "loop_body"),
}
_LONGEST_EXPRESSION = 66
_USUAL_NAME = 9
"""What a variable counts for in the length of an expression, before it has a name."""


class Context(NamedTuple):
    """What all functions of one module share.

    Attributes:
        keys: The values that are the next key of the model's stream.
        size_names: What each symbol is called.
        structure_of: A node's result, with any object for each array.
        stems: The names of the functions, without their numbers.
    """

    weights: Weights
    keys: frozenset[Value]
    size_names: Mapping[Expr, str]
    structure_of: Callable[[Node], Any]
    stems: frozenset[str]


@dataclasses.dataclass(frozen=True)
class _Variable:
    value: Value
    width: int

    def __str__(self) -> str:
        return "x" * self.width


class Function:
    """One call of a submodule, a region, or the whole model.

    ``write`` gives it its statements, once its callees have theirs and their final names.

    Attributes:
        path: Of the submodule whose dict of weights it is given. None if it is given none.
        arguments: What a caller adds for the constants that became parameters.
    """

    def __init__(
        self, stem: str, path: str | None, labelled: str, graph: Graph, context: Context
    ) -> None:
        self.stem, self.path, self.graph, self.context = stem, path, graph, context
        self._labelled = labelled
        self.callees: dict[Graph, Function] = {}
        for node in graph.nodes:
            for name, region in _regions(node):
                own = node.origin.module
                self.callees[region] = Function(
                    name,
                    own if node.op == CALL and path is not None else None,
                    own,
                    region,
                    context,
                )
        weights = context.weights
        given = [x for x in graph.inputs if x not in context.keys]
        self.parameters = [x for x in given if not weights.is_local(x, path)]
        self.results = [
            x for x in graph.outputs if not (isinstance(x, Value) and weights.is_local(x, path))
        ]
        self.updates = any(weights.is_local(x, path) for node in graph.nodes for x in node.results)
        self.takes_weights = self.updates or len(self.parameters) < len(given)
        self.takes_keys = len(given) < len(graph.inputs)
        self.height: int = 1 + max((each.height for each in self.callees.values()), default=0)
        self.name, self.arguments = stem, list[Code]()
        self.names = Names(stems=context.stems)
        self.variables: dict[Value, str] = {}
        self.output_names: dict[Value, str] = {}
        self.statements: list[Statement] = []
        self._makers = {x: node for node in graph.nodes for x in node.results}
        self._inlined: dict[Value, Code] = {}
        self.sizes = SizeNames(self.parameters, self._variable, context.size_names, self.names)

    def write(self, returned: Callable[[Function], list[Code]] | None = None) -> None:
        """``returned`` gives the last statements, if they are not the usual ``return``."""
        for value in self.parameters:
            if value not in self.variables:
                self.variables[value] = self.names.take(
                    self._label(value, anywhere=True) or _parameter_name(value)
                )
        steps = self._steps()
        last = [(None, each) for each in (returned or Function._returned)(self)]
        body = self._named([*steps, *last])
        reads = [each.map(_Variable, self._name) for each in self.sizes.statements()]
        self.statements = [*map(Statement, reads), *roll(body)]

    def spell(self, argument: Any) -> Code:
        if isinstance(argument, Expr):
            return self.sizes.spell(argument)
        if isinstance(argument, Graph):
            callee = self.callees[argument]
            if extra := self._extra_arguments(callee):
                return code(
                    "lambda *xs: ",
                    called(callee.name, [code("*xs"), *extra]),
                    precedence=CONDITIONAL,
                )
            return code(callee.name)
        if not isinstance(argument, Value):
            return literal(argument)
        if argument in self.context.keys:
            return called("next", [code(KEYS)])
        if self.context.weights.is_local(argument, self.path):
            return self.context.weights.item(self.context.weights.homes[argument], self.path or "")
        return self._inlined.get(argument) or code(self._variable(argument))

    def _variable(self, value: Value) -> _Variable:
        return _Variable(
            value, len(self.variables.get(value) or self._label(value) or "x" * _USUAL_NAME)
        )

    def _name(self, variable: _Variable) -> str:
        return self.variables[variable.value]

    def _label(self, value: Value, *, anywhere: bool = False) -> str:
        """The variable that held it in this module's PyTorch code, or else in any other's."""
        label = value.labels.get(self._labelled) or next(
            iter(value.labels.values() if anywhere else ()), ""
        )
        return "x" if label == "input" else label.strip("_") and identifier(label)

    def _extra_arguments(self, callee: Function) -> list[Code]:
        sizes = [
            code(f"{name}=", self.sizes.spell(size)) for size, name in callee.sizes.passed.items()
        ]
        return [*sizes, *callee.arguments]

    def _expression(self, node: Node) -> Code:
        if node.op != CALL:
            return calls.expression(node, self.spell)
        callee = self.callees[node.args[0]]
        arguments = [
            *([self._weights_of(callee)] if callee.takes_weights else []),
            *map(self.spell, callee.parameters),
            *[code(KEYS)] * callee.takes_keys,
            *self._extra_arguments(callee),
        ]
        call = called(callee.name, arguments)
        if node.origin.target == CHECKPOINT:
            arguments = [code("lambda: ", call), *_policy(node.origin.scope[-1].policy)]
            return code(called("jax.checkpoint", arguments), "()")
        return call

    def _weights_of(self, callee: Function) -> Code:
        return self.context.weights.item(callee.path or "", self.path or "")

    def _steps(self) -> list[tuple[Node | None, Code]]:
        """Each node that keeps a statement, with its expression. The others are inlined."""
        users, steps = self.graph.users, dict[Node, Code]()
        for node in self.graph.nodes:
            for value in reversed(node.operands):
                maker = self._makers.get(value)
                if maker in steps and maker and len(users[value]) == 1 and self._may_inline(maker):
                    is_adjacent = (
                        maker is next(reversed(steps)) or maker.origin.line == node.origin.line
                    )
                    self._inlined[value] = steps[maker]
                    if (
                        is_adjacent
                        and not self._label(value)
                        and _fits(self._expression(node), node)
                    ):
                        del steps[maker]
                    else:
                        del self._inlined[value]
            steps[node] = self._expression(node)
        last = next(reversed(steps), None)
        is_only_result = (
            last and self.graph.outputs == tuple(last.results) and self._is_single(last)
        )
        if last and is_only_result and self.stem != "apply" and not self.updates:
            self._inlined[last.results[0]] = steps.pop(last)
        return list(steps.items())

    def _is_single(self, node: Node) -> bool:
        if node.op == CALL:
            callee = self.callees[node.args[0]]
            return len(callee.results) == 1 and not callee.updates
        return len(node.results) == 1 and not isinstance(
            self.context.structure_of(node), list | tuple
        )

    def _may_inline(self, node: Node) -> bool:
        """The order of draws, and of the reads and updates of a buffer, must not change."""
        weights = self.context.weights
        touched = (weights.homes.get(x) for x in (*node.operands, *node.results))
        is_ordered = not self.context.keys.isdisjoint(
            node.operands
        ) or not weights.written.isdisjoint(touched)
        return node.op != CALL and not is_ordered and self._is_single(node)

    def _returned(self) -> list[Code]:
        items = [*map(self.spell, self.results), *[code(WEIGHTS)] * self.updates]
        return [code("return ", joined(items))] if items else []

    def _named(self, steps: list[tuple[Node | None, Code]]) -> list[Code]:
        """The statements, with a variable's name used again once its value is no longer read."""
        reads = [[x.value for x in each.leaves() if isinstance(x, _Variable)] for _, each in steps]
        last_read = {value: index for index, values in enumerate(reads) for value in values}
        wanted = self._chained([node for node, _ in steps if node])
        statements = []
        for index, (node, expression) in enumerate(steps):
            expression = expression.map(_Variable, self._name)
            dying = [value for value in dict.fromkeys(reads[index]) if last_read[value] == index]
            for value in dying:
                self.names.release(self.variables[value])
            for value in (x for x in (node.results if node else ()) if x in last_read):
                assert node
                heir = next((x for x in dying if _is_like(x, value)), None)
                dying = [x for x in dying if x is not heir]
                self.variables[value] = self.names.take(*self._choices(node, value, heir, wanted))
            targets = self._targets(node, last_read) if node else None
            statements.append(code(targets, " = ", expression) if targets else expression)
        return statements

    def _choices(
        self, node: Node, value: Value, heir: Value | None, wanted: Mapping[Value, str]
    ) -> list[str]:
        """Names for a result, the best first. ``heir`` is an operand that is not read again."""
        inherited = self.variables[heir] if heir else ""
        if heir and self._is_listed(node) and (heir in self.parameters or heir in wanted):
            return [inherited]
        source = self._source_of(node)
        module = source.origin.module.rpartition(".")[2]
        is_named_layer = source.origin.module != self._labelled and not module.isdecimal()
        is_single = len(node.results) == 1 or node.op == CALL or "norm" in node.op
        choices = [
            wanted.get(value),
            self.output_names.get(value),
            self._label(value),
            len(node.results) > 1 and node.op == CALL and self._label(value, anywhere=True),
            is_named_layer and identifier(module),
            is_single and inherited,
            self._label(value, anywhere=True),
            _result_name(source, value if source is node else source.results[0]),
        ]
        return [each for each in choices if isinstance(each, str) and each]

    def _is_listed(self, node: Node) -> bool:
        """Whether it is the call of one of a list of layers."""
        module = node.origin.module
        return module != self._labelled and module.rpartition(".")[2].isdecimal()

    def _source_of(self, node: Node) -> Node:
        """The node whose result ``node`` only rearranges, within one expression."""
        while node.op.removeprefix("ops.") in _REARRANGING and node.operands[0] in self._inlined:
            node = self._makers[node.operands[0]]
        return node

    def _chained(self, nodes: list[Node]) -> dict[Value, str]:
        """One name for what passes through a list of layers, so that they can be a loop."""
        wanted: dict[Value, str] = {}
        for node in filter(self._is_listed, reversed(nodes)):
            sources = [x for x in node.operands if len(self.graph.users[x]) == 1]
            for value in node.results:
                if source := next(
                    (
                        x
                        for x in sources
                        if _is_like(x, value) and x not in self.context.weights.homes
                    ),
                    None,
                ):
                    sources.remove(source)
                    wanted[source] = wanted.setdefault(value, self._label(value) or "x")
        return wanted

    def _targets(self, node: Node, is_read: Mapping[Value, int]) -> Code | None:
        def target(value: Value | None) -> Code:
            if value and self.context.weights.is_local(value, self.path):
                return self.spell(value)
            return code(self.variables[value] if value and value in is_read else "_")

        def unpacked(structure: Any, is_whole: bool = False) -> Code:
            if not isinstance(structure, list | tuple):
                return target(next(outputs, None))
            items = list(map(unpacked, structure))
            return joined(items) if is_whole and len(items) > 1 else tupled(items)

        if node.op == CALL:
            callee = self.callees[node.args[0]]
            items = [
                *map(target, callee.results),
                *([self._weights_of(callee)] if callee.updates else []),
            ]
            return joined(items) if items else None
        outputs = iter(node.outputs)
        return unpacked(self.context.structure_of(node), True) if node.results else None

    def dimensions(self) -> dict[str, Any]:
        """The sizes of the weights that it reads, by the code that gives each."""
        weights = self.context.weights
        local = [
            x
            for node in self.graph.nodes
            if node.op != CALL
            for x in node.operands
            if weights.is_local(x, self.path)
        ]
        return {
            f"{self.spell(x)}.shape[{axis}]": n
            for x in local
            for axis, n in enumerate(x.tensor.shape)
        }

    def header(self, lifted: list[Code]) -> Code:
        keywords = [*map(code, self.sizes.passed.values()), *lifted]
        names = [*[WEIGHTS] * self.takes_weights, *map(self.variables.get, self.parameters)]
        names += [KEYS] * self.takes_keys + ["*"] * bool(keywords)
        return code(Brackets("(", (*map(code, names), *keywords), ")"), ":")


def _regions(node: Node) -> list[tuple[str, Graph]]:
    """Each, with the stem of its function's name."""
    if node.op == CALL:
        kind = node.origin.target
        if kind == "Sequential":  # Its place says more than its class.
            kind = next(
                (x for x in reversed(node.origin.module.split(".")) if not x.isdecimal()), kind
            )
        stem = function_stem(kind.replace(CHECKPOINT, "checkpointed"))
        return [(f"{stem}_stack" if kind != node.origin.target else stem, node.args[0])]
    is_function = node.origin.target.endswith(".backward")
    default = function_stem(node.origin.target) if is_function else "backward"
    return list(zip(_REGION_NAMES.get(node.op, (default,)), node.regions, strict=False))


def _policy(policy: Any) -> list[Code]:
    names = [name for name, each in vars(jax.checkpoint_policies).items() if each is policy]
    if policy is not None and not names:
        raise ValueError(
            f"the policy {policy!r} has no name in jax.checkpoint_policies, and cannot be printed"
        )
    return [code(f"policy=jax.checkpoint_policies.{names[0]}")] if policy else []


def stems_in(graph: Graph) -> frozenset[str]:
    return frozenset(stem for node in graph.walk() for stem, _ in _regions(node))


def _fits(expression: Code, node: Node) -> bool:
    return len(str(expression)) <= _LONGEST_EXPRESSION and node.op != CALL


def _is_like(first: Value, second: Value) -> bool:
    return bool(first.type and second.type and first.type.dtype.kind == second.type.dtype.kind)


def _parameter_name(value: Value) -> str:
    if value.type is None:
        return "subkey" if value.name == "key" else "number"
    return {"b": "mask", "i": "indices", "u": "indices"}.get(value.type.dtype.kind, "x")


def _result_name(node: Node, value: Value) -> str:
    """As its op's documentation has it, or else after the op."""
    if not node.op.startswith("ops."):
        return "holds" if node.op == "runtime.check" else _parameter_name(value)
    op, place = node.op.removeprefix("ops."), node.outputs.index(value)
    if op in _REARRANGING or (value.type and value.type.dtype.kind == "b"):
        return _parameter_name(value)
    is_recurrent = op in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    names = ["output", "h_n", "c_n"] if is_recurrent else result_names(op) * (len(node.outputs) > 1)
    return identifier(names[place] if place < len(names) else op)
