"""The stub through which editors and type checkers see each op and each derived form."""

import ast
import builtins
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxnative import ops

PATH = Path(__file__).parents[2] / "jaxnative" / "ops" / "__init__.pyi"
_HEADER = """\
# Written by `make generate`.
from typing import overload

from jaxnative._core.namespace import Namespace
from jaxnative._core.types import Tree
"""
_BY_NAME = "({outs}, input: NamedTensor, *args: Any, **kwargs: Any) -> Any"
_FOOTER = "\n_namespace: Namespace\n"


def _definition(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function as it is written in the source."""
    while original := vars(function)["_declaration"].alias_of:
        function = getattr(ops, original)
    source: Callable[..., Any] = inspect.unwrap(function)
    return source


def homes() -> dict[str, str]:
    """The module that declares each op. An alias and a generated op do not know their own."""
    modules = sorted(name for name in sys.modules if name.startswith("jaxnative.ops."))
    return {
        name: module
        for module in modules
        for name in ops._namespace.declared.keys() & _defined_in(module)
        if getattr(sys.modules[module], name) is ops._namespace.declared[name]
    }


@functools.cache
def _statements(module: str) -> list[ast.stmt]:
    return ast.parse(inspect.getsource(sys.modules[module])).body


def _defined_in(module: str) -> set[str]:
    imported = {
        name.asname or name.name
        for node in _statements(module)
        if isinstance(node, ast.ImportFrom)
        for name in node.names
    }
    return vars(sys.modules[module]).keys() - imported


def _imports(signature: inspect.Signature, module: str) -> Iterator[str]:
    """What the annotations need, from where ``module`` has it."""
    texts = [signature.return_annotation, *(p.annotation for p in signature.parameters.values())]
    nodes = (node for text in texts for node in ast.walk(ast.parse(text)))
    for name in {node.id for node in nodes if isinstance(node, ast.Name)} - vars(builtins).keys():
        value = vars(sys.modules[module]).get(name)
        sources = (
            node.module
            for node in _statements(module)
            if isinstance(node, ast.ImportFrom) and name in (each.name for each in node.names)
        )
        if inspect.ismodule(value):
            yield f"import {value.__name__}" + f" as {name}" * (value.__name__ != name)
        elif name != "Tree":
            yield f"from {next(sources, module)} import {name}"


class _Text(str):
    __repr__ = str.__str__


def _written(signature: inspect.Signature) -> str:
    parameters = [
        p.replace(
            annotation=_Text(p.annotation),
            default=p.empty if p.default is p.empty else _Text("..."),
        )
        for p in signature.parameters.values()
    ]
    return str(inspect.Signature(parameters, return_annotation=_Text(signature.return_annotation)))


def _out_signatures(origin: Callable[..., Any], outs: tuple[str, ...]) -> list[inspect.Signature]:
    source = _definition(origin)
    signatures = [inspect.signature(each) for each in typing.get_overloads(source) or [source]]
    written = [
        inspect.Parameter(out, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation="Tree")
        for out in outs
    ]
    for index, signature in enumerate(signatures):
        parameters = list(signature.parameters.values())
        start = int(parameters[0].name == "key")
        parameters[start:start] = written
        signatures[index] = signature.replace(parameters=parameters)
    return signatures


def render() -> str:
    declared, modules = ops._namespace.declared, homes()
    imports = {"from typing import Any", "from jaxnative.tensors import NamedTensor"}
    definitions = []
    for name, (origin, outs) in sorted(ops._namespace.forms.items()):
        if not outs:
            definitions.append(f"{name} = {origin}\n")
            continue
        signatures = _out_signatures(declared[origin], outs)
        for signature in signatures:
            imports.update(_imports(signature, _definition(declared[origin]).__module__))
        texts = list(map(_written, signatures))
        if hasattr(declared[origin], "_derived_decorator"):
            texts.insert(0, _BY_NAME.format(outs=", ".join(f"{out}: Tree" for out in outs)))
        decorator = "@overload\n" * (len(texts) > 1)
        definitions += [f"{decorator}def {name}{text}: ...\n" for text in texts]
    exports = (f"from {modules[name]} import {name} as {name}" for name in declared)
    lines = "".join(f"{line}\n" for line in sorted({*imports, *exports}))
    return f"{_HEADER}{lines}\n{''.join(definitions)}{_FOOTER}"
