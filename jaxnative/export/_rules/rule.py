"""One record for each operator: its schema, its facts, and how its public function is called."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxnative import ops
from jaxnative._aten.schemas import REQUIRED, Parameter, parameters_of
from jaxnative._aten.table import overloads
from jaxnative._core.op import Declaration, declaration_of
from jaxnative.export._ir.graph import Node, Value, values_in
from jaxnative.export._ir.sizes import Expr
from jaxnative.export._rules.calls import CALLS, SCHEMAS, Call
from jaxnative.export._rules.facts import Facts, facts_of
from jaxnative.export._rules.variants import VARIANTS

KEY = "prng_key"
"""The argument under which a node that draws gets its key."""
NEXT_KEY = "next_key"
"""The op that gives a key early, for a draw that a pass copies."""

# JAX decides where an array lies, and a key takes the generator's place.
_ABOUT_STORAGE = frozenset("layout device pin_memory memory_format non_blocking generator".split())
_STATISTICS = ("running_mean", "running_var")
_NUMBERS = (int, float, complex, Expr)
_ACCEPTED: dict[str, tuple[type, ...]] = {
    "Tensor": _NUMBERS,
    "Scalar": _NUMBERS,
    "float": (int, float, Expr),
    **dict.fromkeys(["int", "SymInt", "bool"], (int, Expr)),
    "ScalarType": (np.dtype,),
    **dict.fromkeys(["str", "Device", "Layout"], (str,)),
    "MemoryFormat": (str, int),
    "Generator": (),
}


@dataclasses.dataclass(frozen=True)
class Rule:
    """An overload such as ``aten.add_.Tensor``, or a function that a pass or the user adds.

    Attributes:
        op: The name of the op that computes it, without the suffix of a form.
        outs: Its out parameters.
    """

    op: str
    facts: Facts
    parameters: tuple[Parameter, ...] = ()
    outs: tuple[str, ...] = ()

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Every argument, by its name in the schema. Refuses one of the wrong type."""
        names = [parameter.name for parameter in self.parameters]
        if self.op == "chunked_loss":  # Its further arguments tune PyTorch's kernel.
            args = args[: len(names)]
            kwargs = {name: x for name, x in kwargs.items() if name in names}
        given = dict(zip(names, args, strict=False), **kwargs)
        bound = {each.name: given.get(each.name, each.default) for each in self.parameters}
        is_missing = any(value is REQUIRED for value in bound.values())
        if is_missing or len(args) > len(names) or given.keys() - bound.keys():
            raise ValueError(f"takes {names}, got {len(args)} by position and {list(kwargs)}")
        for name, kind, *_ in self.parameters:
            if name in given and not _is_of(kind, given[name]):
                raise ValueError(f"{name} must be of type {kind}, got {given[name]!r:.80}")
        return bound

    @property
    def _declaration(self) -> Declaration:
        return declaration_of(getattr(ops, self.op, None)) or Declaration()

    @functools.cached_property
    def _own(self) -> Mapping[str, inspect.Parameter]:
        if not self.parameters:
            return {}
        return inspect.signature(CALLS.get(self.op) or getattr(ops, self.op)).parameters

    @functools.cached_property
    def _key(self) -> str | None:
        """The op's parameter for a PRNG key. Attention has a ``key`` of another kind."""
        taken = {parameter.name for parameter in self.parameters}
        return next((n for n in ("key", "dropout_key") if n in self._own and n not in taken), None)

    @functools.cached_property
    def is_in_place(self) -> bool:
        return bool(self.parameters) and self.parameters[0].is_written and not self.outs

    @functools.cached_property
    def changes_layout(self) -> bool:
        """Whether it is in place, but changes a tensor's shape or history and not its elements."""
        if not self.is_in_place:
            return False
        return self.op == "detach" or (self._declaration.changes_shape and self.op != "addbmm")

    def draws(self, arguments: Mapping[str, Any]) -> bool:
        switches = (arguments[name] for name in self.facts.draws_if)
        is_off = any(isinstance(switch, int | float) and not switch for switch in switches)
        return self._key is not None and not is_off

    def written(self, arguments: Mapping[str, Any]) -> list[Value]:
        """The tensors that it writes. Their new values are the last of its function's results."""
        if self.changes_layout:
            return []
        if self.facts.updates_if:
            names = [*self.outs, *_STATISTICS * bool(arguments[self.facts.updates_if])]
        else:
            names = [parameter.name for parameter in self.parameters if parameter.is_written]
        return values_in([arguments.get(name) for name in names])

    def call(self, arguments: Mapping[str, Any]) -> Call:
        """The call that computes a bound node, without its writes."""
        passed = {
            name: value
            for name, value in arguments.items()
            if name not in _ABOUT_STORAGE and name not in self.outs and name != KEY
        }
        kwargs = {self._key: arguments.get(KEY)} if self._key else {}
        if self.op in CALLS:
            return CALLS[self.op](**passed, **kwargs)
        places = [each for each in self._own.values() if each.kind <= each.VAR_POSITIONAL]
        args = [kwargs.pop(places[0].name)] if places and places[0].name == self._key else []
        is_in_step = True
        for name, value in passed.items():
            # ATen and the op list their parameters in one order, but not always by one name.
            place = places[len(args)].name if len(args) < len(places) else None
            is_renamed = place is not None and name not in self._own and place not in passed
            if is_in_step := is_in_step and (place == name or is_renamed):
                args.append(value)
            elif name in self._own or not self._is_default(name, value):
                kwargs["input" if name == "self" else name] = value
        return Call(f"ops.{self.op}", tuple(args), kwargs)

    def takes_dtype_of_out(self, arguments: Mapping[str, Any]) -> bool:
        is_open = bool(self.outs) and "dtype" in self._own and arguments.get("dtype") is None
        return is_open and ("self" not in arguments or self._declaration.dtype_from_out)

    def _is_default(self, name: str, value: Any) -> bool:
        [default] = (parameter.default for parameter in self.parameters if parameter.name == name)
        return type(value) is type(default) and value == default


def _is_of(kind: str, value: Any) -> bool:
    if kind.endswith("?"):
        return value is None or _is_of(kind[:-1], value)
    if kind.endswith("]"):
        item, _, length = kind[:-1].rpartition("[")
        if not isinstance(value, list | tuple):  # A list of a stated length may be one number.
            return bool(length) and _is_of(item, value)
        return all(_is_of(item, each) for each in value)
    if isinstance(value, Value):
        return kind == "Tensor" or (value.type is None and Expr in _ACCEPTED[kind])
    return isinstance(value, _ACCEPTED[kind]) or (kind == "Tensor" and value is None)


def is_operator(target: str) -> bool:
    """Whether ``target``, such as ``aten.add.Tensor``, has a rule of the library's."""
    return bool(rule_named(target).parameters)


@functools.lru_cache(maxsize=4096)
def rule_named(target: str) -> Rule:
    if target in VARIANTS:
        return Rule(target, Facts(), parameters_of(f"({VARIANTS[target].parameters}) -> ()"))
    namespace, _, name = target.partition(".")
    overload = SCHEMAS.get(target) or (overloads().get(name) if namespace == "aten" else None)
    if overload is None or not overload.schema:
        return Rule(target, facts_of(target))
    form = ops._namespace.forms.get(overload.op)
    op = form.origin if form else overload.op
    if overload.outs and not form:  # An out form that is declared, and not derived.
        op = op.removesuffix("_out")
    return Rule(op, facts_of(op), parameters_of(overload.schema), overload.outs)


def rule_of(node: Node) -> Rule:
    return rule_named(node.op)


def draws(node: Node) -> bool:
    """Whether a bound node, or a node in one of its regions, draws, and has no key yet."""
    if node.op == NEXT_KEY or any(x.type is None and x.name == "key" for x in node.operands):
        return node.op == NEXT_KEY
    inner = (each for region in node.regions for each in region.nodes)
    return rule_of(node).draws(node.kwargs) or any(map(draws, inner))
