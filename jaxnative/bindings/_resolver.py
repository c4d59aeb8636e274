"""Turns a row of the table into a function that calls its op."""

import inspect
from collections.abc import Callable
from typing import Any

from jaxnative import ops
from jaxnative._aten.table import op_names
from jaxnative._core.errors import entry_point
from jaxnative.bindings._adapters import ADAPTERS
from jaxnative.bindings._options import TensorOptions
from jaxnative.bindings._table import Parameter, Row

_OP_KEYWORDS = {"self": "input", "generator": "key"}


def build(row: Row) -> Callable[..., Any]:
    """The binding for ``row``. It passes every argument to the op by name."""
    op = getattr(ops, op_names()[row.aten_name])
    target = ADAPTERS.get(row.aten_name, op)
    signature = _signature(row, target)
    names = tuple(p.name for p in row.outs + row.inputs)
    not_optional = tuple(p for p in row.inputs if not p.optional)
    needs_key = "key" in row.keywords and signature.parameters["key"].default is signature.empty

    def binding(*args: Any, **kwargs: Any) -> Any:
        if needs_key and kwargs.get("key") is None:
            raise TypeError("pass a PRNG key as key=, for there is no default generator")
        if len(args) == len(names) and all(name in row.keywords for name in kwargs):
            arguments = dict(zip(names, args, strict=True), **kwargs)
        else:
            arguments = signature.bind(*args, **kwargs).arguments
        for parameter in not_optional:
            # An op would take None as a choice of another overload.
            if arguments[parameter.name] is None:
                wanted = (
                    "a PRNG key" if parameter.type == "Generator" else f"of type {parameter.type}"
                )
                raise TypeError(f"{parameter.name} must be {wanted}, got None")
        if "options" in arguments:
            arguments |= _unpack(arguments.pop("options"))
        return target(**{_OP_KEYWORDS.get(name, name): x for name, x in arguments.items()})

    binding.__name__ = binding.__qualname__ = row.name
    binding.__module__ = "jaxnative.bindings"
    binding.__doc__ = (
        f"ATen's ``{row.operator}``. See ``jaxnative.ops.{op.__name__}``.\n\n"
        + (inspect.getdoc(op) or "").partition("\n")[0]
    )
    vars(binding)["__signature__"] = signature
    return entry_point(binding)


def _signature(row: Row, target: Callable[..., Any]) -> inspect.Signature:
    known = inspect.signature(target).parameters
    keywords = (known[name].replace(kind=inspect.Parameter.KEYWORD_ONLY) for name in row.keywords)
    return inspect.Signature([*map(_positional, row.outs + row.inputs), *keywords])


def _positional(parameter: Parameter) -> inspect.Parameter:
    annotation = parameter.type + " | None" * parameter.optional
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Parameter(parameter.name, kind, annotation=annotation)


def _unpack(options: TensorOptions) -> dict[str, Any]:
    if not isinstance(options, TensorOptions):
        raise TypeError(f"options must be a TensorOptions, got {options!r}")
    return vars(options)
