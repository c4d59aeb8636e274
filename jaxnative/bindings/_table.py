"""Expands the overloads in ``signatures.txt`` into one row for each binding."""

import functools
import importlib.resources
import re
from collections.abc import Iterator
from typing import NamedTuple

SUFFIXES = {"functional": "", "inplace": "_", "out": "_out"}

_LETTERS = {
    "Tensor": "t",
    "TensorList": "l",
    "int": "l",
    "IntList": "l",
    "float": "d",
    "FloatList": "a",
    "bool": "b",
    "BoolList": "a",
    "Scalar": "s",
    "ScalarList": "A",
    "ScalarType": "s",
    "str": "s",
    "Dimname": "n",
    "DimnameList": "N",
    "Generator": "G",
    "TensorOptions": "o",
    "Layout": "L",
    "Device": "D",
    "MemoryFormat": "M",
}
_OVERLOAD = re.compile(r"^(\w+)\(([^;)]*);?([^)]*)\) -> (.*)$", re.MULTILINE)
_VARIANT = re.compile(r"(\w+)(?:\((.*?)\))?")
_PARAMETER = re.compile(r"(\w+):?(\w*)(\??)")


class Parameter(NamedTuple):
    name: str
    type: str
    optional: bool


class Row(NamedTuple):
    operator: str
    variant: str
    outs: tuple[Parameter, ...]
    inputs: tuple[Parameter, ...]
    keywords: tuple[str, ...]

    @property
    def aten_name(self) -> str:
        """ATen's spelling of this variant of the operator, such as ``_foreach_add_out``."""
        return self.operator + SUFFIXES[self.variant]

    @property
    def name(self) -> str:
        return f"{self.aten_name}_{''.join(_LETTERS[p.type] for p in self.outs + self.inputs)}"


@functools.cache
def rows() -> dict[str, Row]:
    """Every binding's row, by its name."""
    text = (importlib.resources.files("jaxnative.bindings") / "signatures.txt").read_text("utf-8")
    return {row.name: row for line in _OVERLOAD.findall(text) for row in _expand(*line)}


def _expand(operator: str, parameters: str, keywords: str, variants: str) -> Iterator[Row]:
    for variant, listed in _VARIANT.findall(variants):
        outs = _parse(listed or "out") if variant == "out" else ()
        inputs: tuple[Parameter, ...] = ()
        groups = list(map(_parse, parameters.split("|")))
        for index, group in enumerate(groups, start=1):
            inputs += group
            # A binding that stops short of the generator takes a key by name.
            needs_key = any(p.type == "Generator" for later in groups[index:] for p in later)
            names = (*re.findall(r"\w+", keywords), *["key"] * needs_key)
            yield Row(operator, variant, outs, inputs, names)


def _parse(parameters: str) -> tuple[Parameter, ...]:
    return tuple(
        Parameter("from_" if name == "from" else name, kind or "Tensor", bool(optional))
        for name, kind, optional in _PARAMETER.findall(parameters)
    )
