"""Reads the parameters of an overload from its schema, such as ``(Tensor(a!) self, int dim=0)``."""

import functools
import inspect
import json
import re
from typing import Any, NamedTuple

import numpy as np

_PARAMETER = re.compile(
    r"(?P<type>\w+)(?P<alias>\([^)]*\))?(?P<suffix>[\[\]\d?]*) (?P<name>\w+)"
    r"(=(?P<default>\[[^]]*]|[^,]+))?"
)
_WORDS = {"None": None, "True": True, "False": False}
_DEFAULT_DTYPES = {"4": np.dtype(np.int64)}
REQUIRED = inspect.Parameter.empty


class Parameter(NamedTuple):
    name: str
    type: str
    """Such as ``Tensor?`` or ``int[2]``."""
    default: Any
    is_written: bool
    is_viewed: bool
    """Whether the result may share its storage."""


@functools.cache
def parameters_of(schema: str) -> tuple[Parameter, ...]:
    declared = schema.rpartition(") -> ")[0].removeprefix("(")
    return tuple(
        Parameter(
            found["name"],
            found["type"] + found["suffix"],
            _default(found["type"], found["default"]),
            "!" in alias,
            bool(alias),
        )
        for found in _PARAMETER.finditer(declared)
        for alias in [found["alias"] or ""]
    )


def _default(kind: str, text: str | None) -> Any:
    if text is None:
        return REQUIRED
    if text in _WORDS:
        return _WORDS[text]
    if kind == "ScalarType":
        return _DEFAULT_DTYPES[text]
    return float(text) if text.endswith(".") else json.loads(text)
