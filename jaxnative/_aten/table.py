"""Reads ``overloads.tsv``, which ``make generate`` writes from the ops and PyTorch's schemas."""

import collections
import functools
import importlib.resources
import re
from typing import NamedTuple


class Overload(NamedTuple):
    """One of ATen's overloads."""

    name: str
    """As a graph spells it after ``aten.``, such as ``add_.Tensor``."""
    op: str
    """The member of ``jaxnative.ops`` that computes it, such as ``add_``."""
    outs: tuple[str, ...]
    """Its out parameters."""
    schema: str
    """Its parameters and results in ATen's notation. Empty if PyTorch no longer has it."""


class Form(NamedTuple):
    """An out form, or without ``outs`` an in-place one."""

    origin: str
    outs: tuple[str, ...]


@functools.cache
def overloads() -> dict[str, Overload]:
    """Every overload, by its name."""
    text = (importlib.resources.files(__package__) / "overloads.tsv").read_text("utf-8")
    rows = (line.split("\t") for line in text.splitlines() if not line.startswith("#"))
    return {
        name: Overload(name, op, tuple(outs.split()), schema) for name, op, outs, schema in rows
    }


@functools.cache
def op_names() -> dict[str, str]:
    """The op for each name of ATen's C++ interface, such as ``_foreach_add_out``."""
    return {
        overload.name.partition(".")[0] + "_out" * bool(overload.outs): overload.op
        for overload in overloads().values()
    }


@functools.cache
def forms() -> dict[str, Form]:
    """Every form, by its name. If overloads differ in their outs, the plainest names win."""
    choices = collections.defaultdict(list)
    for _, op, outs, _ in overloads().values():
        if outs or op.endswith("_"):
            choices[op].append(Form(op.removesuffix("_out" if outs else "_"), outs))

    def rank(form: Form) -> tuple[bool, bool]:
        return form.outs != ("out",), "out0" not in form.outs

    return {op: min(forms, key=rank) for op, forms in choices.items()}


def result_names(operator: str) -> list[str]:
    """The fields of the named tuple that an operator such as ``topk`` returns, if it has one."""
    schemas = (x.schema for x in overloads().values() if x.name.partition(".")[0] == operator)
    found = (
        re.findall(r" (\w+)[,)]", schema.rpartition(") -> ")[2].replace(", ", ","))
        for schema in schemas
    )
    return max(found, key=len, default=[])
