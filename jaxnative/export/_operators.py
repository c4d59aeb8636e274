"""Calls the library's op for an ATen overload, with the arguments that a graph gives it."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxnative import ops
from jaxnative._aten.schemas import REQUIRED, Parameter, parameters_of
from jaxnative._aten.table import overloads
from jaxnative._core.op import Declaration, declaration_of
from jaxnative.export._adapters import ADAPTERS, SCHEMAS
from jaxnative.export._graph import leaves
from jaxnative.export._views import DROPOUTS

# JAX decides where an array lies, and a key takes the generator's place.
_ABOUT_STORAGE = frozenset("layout device pin_memory memory_format non_blocking generator".split())
# For the ops that are random only by option: the chance, and the switch.
_DRAWS_IF = {
    **dict.fromkeys([*DROPOUTS, "native_dropout"], ("p", "train")),
    **dict.fromkeys(["lstm", "gru", "rnn_tanh", "rnn_relu"], ("dropout", "train")),
    **dict.fromkeys(
        ["scaled_dot_product_attention", "triton_scaled_dot_attention"], ("dropout_p",)
    ),
    **dict.fromkeys(["rrelu", "rrelu_with_noise_functional"], ("training",)),
}
# These write their statistics if the switch is on, which only one of their schemas says.
_UPDATES_IF = {
    "batch_norm": "training",
    "native_batch_norm": "training",
    "native_batch_norm_legit": "training",
    "instance_norm": "use_input_stats",
}
_STATISTICS = ("running_mean", "running_var")
_INT64, _INT32 = np.iinfo(np.int64), np.iinfo(np.int32)


@dataclasses.dataclass(frozen=True)
class Operator:
    """One overload.

    Attributes:
        op: The name of the op that computes it, without the suffix of a form.
        outs: Its out parameters.
    """

    op: str
    function: Callable[..., Any]
    parameters: tuple[Parameter, ...]
    outs: tuple[str, ...]

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Every argument, by its name in the schema."""
        names = [parameter.name for parameter in self.parameters]
        given = dict(zip(names, args, strict=False), **kwargs)
        bound = {each.name: given.get(each.name, each.default) for each in self.parameters}
        is_missing = any(value is REQUIRED for value in bound.values())
        if is_missing or len(args) > len(names) or given.keys() - bound.keys():
            raise TypeError(f"takes {names}, got {len(args)} by position and {list(kwargs)}")
        return bound

    @property
    def _declaration(self) -> Declaration:
        return declaration_of(self.function) or Declaration()

    @functools.cached_property
    def _own(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @functools.cached_property
    def _key(self) -> str | None:
        """The op's parameter for a PRNG key. Attention has a ``key`` of another kind."""
        taken = {parameter.name for parameter in self.parameters}
        return next((n for n in ("key", "dropout_key") if n in self._own and n not in taken), None)

    @property
    def changes_layout(self) -> bool:
        """Whether it is in place, but changes a tensor's shape or history and not its elements."""
        reshapes = self._declaration.changes_shape and self.op != "addbmm"
        return self.parameters[0].is_written and (reshapes or self.op == "detach")

    def draws(self, arguments: Mapping[str, Any]) -> bool:
        switches = (arguments[name] for name in _DRAWS_IF.get(self.op, ()))
        is_off = any(isinstance(switch, int | float) and not switch for switch in switches)
        return self._key is not None and not is_off

    def written(self, arguments: Mapping[str, Any]) -> list[Any]:
        """The tensors that it writes. Their new values are the last of ``compute``'s results."""
        if self.op in _UPDATES_IF:
            names = (*self.outs, *_STATISTICS * arguments[_UPDATES_IF[self.op]])
        else:
            names = tuple(parameter.name for parameter in self.parameters if parameter.is_written)
        return [each for name in names for each in leaves(arguments.get(name)) if each is not None]

    def compute(self, arguments: Mapping[str, Any], key: Array | None = None) -> list[Any]:
        """The results, flattened."""
        if self.op in ADAPTERS:
            given = {name: x for name, x in arguments.items() if self._is_passed(name)}
            return leaves(self.function(**given, **{self._key: key} if self._key else {}))
        places = [each for each in self._own.values() if each.kind <= each.VAR_POSITIONAL]
        args: list[Any] = []
        kwargs = {self._key: key} if self._key else {}
        if places and places[0].name == self._key:
            args.append(kwargs.pop(self._key))
        names = [name for name in arguments if self._is_passed(name)]
        is_in_step = True
        for name in names:
            value = _fitted(arguments[name])
            place = places[len(args)] if len(args) < len(places) else None
            is_renamed = place is not None and name not in self._own and place.name not in names
            if (
                is_in_step := is_in_step
                and place is not None
                and (place.name == name or is_renamed)
            ):
                args.append(value)
            elif name in self._own or not self._is_default(name, value):
                kwargs["input" if name == "self" else name] = value
        is_open = self.outs and "dtype" in self._own and kwargs.get("dtype") is None
        if is_open and ("self" not in arguments or self._declaration.dtype_from_out):
            kwargs["dtype"] = arguments[self.outs[0]].dtype
        return leaves(self.function(*args, **kwargs))

    def _is_passed(self, name: str) -> bool:
        return name not in _ABOUT_STORAGE and name not in self.outs

    def _is_default(self, name: str, value: Any) -> bool:
        [default] = (parameter.default for parameter in self.parameters if parameter.name == name)
        return type(value) is type(default) and value == default


def _fitted(value: Any) -> Any:
    """With x64 off, the limits of int64 stand for those of int32."""
    if type(value) is not int or jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        return value
    return {_INT64.max: _INT32.max, _INT64.min: _INT32.min}.get(value, value)


@functools.cache
def operator_for(target: str) -> Operator | None:
    """None unless ``target`` is ``aten.`` and an overload that is known."""
    namespace, _, name = target.partition(".")
    overload = SCHEMAS.get(name) or overloads().get(name)
    if namespace != "aten" or overload is None or not overload.schema:
        return None
    form = ops._namespace.forms.get(overload.op)
    op = form.origin if form else overload.op
    if overload.outs and not form:  # An out form that is declared, and not derived.
        op = op.removesuffix("_out")
    function = ADAPTERS.get(op) or getattr(ops, op)
    return Operator(op, function, parameters_of(overload.schema), overload.outs)
