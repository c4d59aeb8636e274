"""Python expressions as trees, laid out in lines as a formatter would leave them.

Text from a model reaches a tree only through ``quoted``, ``literal`` or ``naming.identifier``.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxnative.export._ir.arithmetic import ATOM, UNARY

WIDTH = 88
INDENT = "    "
_WIDEST_FORMATTER = 100
"""Up to this width a formatter would join a call's lines, unless they end in a comma."""


@dataclasses.dataclass(frozen=True)
class Constant:
    """An argument in which two otherwise equal functions may differ. It then becomes a parameter.

    Attributes:
        name: For that parameter.
        is_default: Whether the argument may be left out.
    """

    code: Code
    name: str
    is_default: bool = False


@dataclasses.dataclass(frozen=True)
class Brackets:
    """Items between commas, which may take a line each."""

    opening: str
    items: tuple[Code, ...]
    closing: str


@dataclasses.dataclass(frozen=True)
class Code:
    """Its parts are text, ``Code``, ``Brackets``, a ``Constant``, or a later step's placeholder."""

    parts: tuple[Any, ...]
    precedence: int = ATOM

    def leaves(self) -> Iterator[Any]:
        for part in self.parts:
            if isinstance(part, Code | Brackets):
                for inner in part.items if isinstance(part, Brackets) else [part]:
                    yield from inner.leaves()
            else:
                yield part

    def map(self, kind: type, function: Callable[[Any], Any]) -> Code:
        """With ``function`` of each leaf of this kind in its place, from left to right."""

        def mapped(part: Any) -> Any:
            if isinstance(part, Brackets):
                items = tuple(each.map(kind, function) for each in part.items)
                return dataclasses.replace(part, items=items)
            if isinstance(part, Code):
                return part.map(kind, function)
            return function(part) if isinstance(part, kind) else part

        return Code(tuple(map(mapped, self.parts)), self.precedence)

    @property
    def is_omitted(self) -> bool:
        return isinstance(self.parts[-1], Constant) and self.parts[-1].is_default

    def __str__(self) -> str:
        return "".join(map(_flat, self.parts))


def _shown(brackets: Brackets) -> list[Code]:
    return [item for item in brackets.items if not item.is_omitted]


def _flat(part: Any) -> str:
    if isinstance(part, Brackets):
        return f"{part.opening}{', '.join(map(str, _shown(part)))}{part.closing}"
    return str(part.code if isinstance(part, Constant) else part)


def code(*parts: Any, precedence: int = ATOM) -> Code:
    return Code(parts, precedence)


def called(function: Any, arguments: Iterable[Code]) -> Code:
    return code(function, Brackets("(", tuple(arguments), ")"))


def listed(items: Iterable[Code]) -> Code:
    return code(Brackets("[", tuple(items), "]"))


def tupled(items: Iterable[Code]) -> Code:
    items = tuple(items)
    return code(Brackets("(", items, ",)" if len(items) == 1 else ")"))


def joined(items: Iterable[Code]) -> Code:
    """A tuple that has parentheses only if it takes several lines."""
    items = tuple(items)
    return items[0] if len(items) == 1 else code(Brackets("", items, ""))


def operand(inner: Code, least: int) -> Code:
    """In parentheses, unless it binds at least as tightly as ``least``."""
    return inner if inner.precedence >= least else code("(", inner, ")")


def quoted(text: str) -> str:
    escaped = text.encode("unicode_escape").decode("ascii")
    if '"' in text and "'" not in text:
        return f"'{escaped}'"
    return '"' + escaped.replace('"', '\\"') + '"'


def string(text: str) -> Code:
    """A long one is split at spaces, into pieces that fit a line each."""
    pieces = [""]
    for word in text.split(" "):
        if pieces[-1] and len(quoted(pieces[-1] + word)) > WIDTH - 4 * len(INDENT):
            pieces.append("")
        pieces[-1] += f"{word} "
    pieces[-1] = pieces[-1][:-1]
    return code("\n".join(map(quoted, pieces)))


def literal(value: Any) -> Code:
    if isinstance(value, str):
        return string(value)
    if isinstance(value, np.dtype):
        return code(f"jnp.{jnp.dtype(value).name}")
    if isinstance(value, list | tuple):
        return (listed if isinstance(value, list) else tupled)(map(literal, value))
    if isinstance(value, slice):
        return called("slice", [literal(None)])
    if isinstance(value, complex | np.complexfloating):
        return called("complex", map(literal, (value.real, value.imag)))
    if value is None or isinstance(value, bool | np.bool_):
        return code(str(value))
    if isinstance(value, int | np.integer):
        text = str(int(value))
    elif math.isfinite(number := float(value)):
        # A float32 has fewer digits than the double that equals it.
        text = repr(float(str(value)) if isinstance(value, np.float32) else number).replace(
            "e+", "e"
        )
    else:
        text = "jnp.nan" if math.isnan(number) else "-" * (number < 0) + "jnp.inf"
    return code(text, precedence=UNARY if text[0] == "-" else ATOM)


def lines(statement: Code, depth: int, suffix: str = "") -> list[str]:
    """One line if that fits. Else the items in the last brackets take one line, or one each."""
    indent, flat = INDENT * depth, f"{statement}{suffix}"
    if len(indent + flat) <= WIDTH and "\n" not in flat:
        return [indent + flat]
    parts = list(_unwrapped(statement))
    places = [index for index, x in enumerate(parts) if isinstance(x, Brackets) and _shown(x)]
    if not places:
        return [indent + each for each in flat.split("\n")]
    brackets = parts[places[-1]]
    head, tail = (
        "".join(map(_flat, each)) for each in (parts[: places[-1]], parts[places[-1] + 1 :])
    )
    inner = [line for item in _shown(brackets) for line in lines(item, depth + 1, ",")]
    together = indent + INDENT + ", ".join(map(str, _shown(brackets)))
    is_call = (
        brackets.opening == "(" and head[-1:] not in (" ", "", "=") and len(_shown(brackets)) > 1
    )
    if (
        is_call
        and len(together) <= WIDTH
        and len(indent + flat) > _WIDEST_FORMATTER
        and "\n" not in flat
    ):
        inner = [together]
    return [
        f"{indent}{head}{brackets.opening or '('}",
        *inner,
        f"{indent}{brackets.closing.lstrip(',') or ')'}{tail}{suffix}",
    ]


def _unwrapped(whole: Code) -> Iterator[Any]:
    for part in whole.parts:
        inner = part.code if isinstance(part, Constant) else part
        yield from _unwrapped(inner) if isinstance(inner, Code) else [inner]
