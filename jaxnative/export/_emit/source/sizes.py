"""How a printed function comes by its free sizes: from the shapes of its arguments, if it can."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxnative.export._emit.source.code import Code, code, joined
from jaxnative.export._emit.source.naming import Names
from jaxnative.export._ir.graph import Value
from jaxnative.export._ir.program import Signature
from jaxnative.export._ir.sizes import SYMBOL, Expr, spell, symbols_of

_LONGEST_TERM = 28


def name_symbols(signature: Signature) -> dict[Expr, str]:
    """By the place where each first occurs, as is usual for sequences and images."""
    names: dict[Expr, str] = {}
    for value in signature.tensors.values():
        shape = value.tensor.shape
        usual = (
            ["batch", "length", "features"]
            if len(shape) < 4
            else ["batch", "channels", "height", "width"]
        )
        for axis, size in enumerate(shape):
            for symbol in symbols_of(size):
                names.setdefault(
                    symbol, usual[axis] if axis < len(usual) >= len(shape) or not axis else "size"
                )
    return names


class SizeNames:
    """The sizes of one function.

    Attributes:
        passed: The symbols that no argument's shape gives, with the parameters that take them.
        derived: Sizes that the function computes from others, as the model's ``apply`` may have to.
    """

    def __init__(
        self,
        parameters: Sequence[Value],
        variable: Callable[[Value], Any],
        usual: Mapping[Expr, str],
        names: Names,
    ) -> None:
        self.passed: dict[Expr, str] = {}
        self.derived: dict[Expr, Callable[[], Code]] = {}
        self._variable, self._usual, self._names = variable, usual, names
        self._places: dict[Any, tuple[Value, int]] = {}
        for value in parameters:
            for axis, size in enumerate(value.type.shape if value.type else ()):
                self._places.setdefault(size, (value, axis))
        self._known: dict[Expr, str] = {}
        self._reads: dict[Value, dict[int, str]] = {}
        self._assignments: list[Code] = []

    def spell(self, size: Expr) -> Code:
        text, precedence = spell(size, lambda part: self._name(part, is_whole=part is size))
        return code(text, precedence=precedence)

    def _name(self, size: Expr, *, is_whole: bool) -> str | None:
        if size in self._known:
            return self._known[size]
        is_given = size in self._places or size.function == SYMBOL
        if not is_given and (is_whole or len(str(inner := self.spell(size))) <= _LONGEST_TERM):
            return None
        [symbol, *others] = size.symbols
        name = self._names.take("size" if others else self._usual.get(symbol, "size"))
        if size in self._places:
            value, axis = self._places[size]
            self._reads.setdefault(value, {})[axis] = name
        elif not is_given or size in self.derived:
            self._assignments.append(code(name, " = ", self.derived[size]() if is_given else inner))
        else:
            self.passed[size] = name
        return self._known.setdefault(size, name)

    def statements(self) -> list[Code]:
        found = []
        for value, names in self._reads.items():
            shape = code(self._variable(value), ".shape")
            if len(names) == 1:
                [(axis, name)] = names.items()
                found.append(code(name, " = ", shape, f"[{axis}]"))
            else:
                targets = (code(names.get(axis, "_")) for axis in range(len(value.tensor.shape)))
                found.append(code(joined(targets), " = ", shape))
        return [*found, *self._assignments]

    @property
    def names_in_use(self) -> list[str]:
        return list(self._known.values())
