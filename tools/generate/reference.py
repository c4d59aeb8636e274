"""The reference page, from signatures and docstrings."""

import collections
import inspect
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxnative import export, fft, interop, kernels, linalg, nn, ops, optim, signal, special
from jaxnative._aten.table import overloads
from tools.generate.stub import homes

PATH = Path(__file__).parents[2] / "docs" / "reference.md"

_INTRODUCTION = """\
# Reference

`make generate` writes this page. `help()` has each function's details and an example.

In the column of forms, `out` is `ops.name_out(out, ...)` and `in-place` is `ops.name_(...)`; both
return new arrays. `named` means that the op takes the names of dimensions. An op's ATen name is
given if it differs.
"""
MODULES: tuple[ModuleType, ...] = (
    nn.functional,
    nn.init,
    linalg,
    fft,
    special,
    signal.windows,
    optim,
    optim.lr_scheduler,
    interop,
    export,
    kernels,
)


def signature_of(name: str, function: Any) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def _summary(member: Any) -> str:
    text = " ".join((inspect.getdoc(member) or "").partition("\n\n")[0].split())
    return re.sub("`+", "`", text)


def _table(heading: list[str], rows: Iterable[list[str]]) -> str:
    lines = (heading, ["---"] * len(heading), *rows)
    return "".join(
        f"| {' | '.join(c.replace('|', chr(92) + '|') for c in row)} |\n" for row in lines
    )


def _families() -> Iterator[str]:
    operators = collections.defaultdict(set)
    for overload in overloads().values():
        operators[overload.op.removesuffix("_out")].add(overload.name.partition(".")[0])

    def row(name: str) -> list[str]:
        function = getattr(ops, name)
        forms = {
            "out": hasattr(ops, f"{name}_out"),
            "in-place": hasattr(ops, f"{name}_"),
            "named": hasattr(function, "_derived_decorator"),
        }
        return [
            signature_of(name, function),
            ", ".join(form for form, present in forms.items() if present),
            ", ".join(f"`{operator}`" for operator in sorted(operators[name] - {name})),
            _summary(function),
        ]

    packages = {name: module.rpartition(".")[0] for name, module in homes().items()}
    forms = {name + suffix for name in packages for suffix in ("_", "_out")}
    names = sorted(
        packages.keys() - forms, key=lambda name: (packages[name], name.lstrip("_"), name)
    )
    for package, members in itertools.groupby(names, packages.__getitem__):
        title = package.rpartition("._")[2].replace("nn", "neural networks")
        title = title.replace(".", ": ").capitalize()
        table = _table(["Op", "Forms", "ATen", "Summary"], map(row, members))
        yield f"### {title}\n\n{_summary(sys.modules[package])}\n\n{table}"


def public_members(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """Its functions and classes, and their documented methods, by name."""
    for name, member in sorted(vars(module).items()):
        if name.startswith("_") or not getattr(member, "__module__", "").startswith("jaxnative"):
            continue
        if name not in getattr(module, "__all__", [name]):
            continue
        yield name, member
        if inspect.isclass(member):
            for key, method in inspect.getmembers(member, inspect.isfunction):
                is_own = method.__module__.startswith("jaxnative")
                if is_own and method.__doc__ and not key.startswith("_"):
                    yield f"{name}.{key}", method


def render() -> str:
    sections = [_INTRODUCTION, "## `jaxnative.ops`\n", *_families()]
    for module in MODULES:
        rows = ([signature_of(name, x), _summary(x)] for name, x in public_members(module))
        table = _table(["Name", "Summary"], rows)
        sections.append(f"## `{module.__name__}`\n\n{_summary(module)}\n\n{table}")
    return "\n".join(sections)
