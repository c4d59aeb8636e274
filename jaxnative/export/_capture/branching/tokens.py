"""Lets a model search ``input_ids.tolist()`` for its special tokens, and leaves the others free.

Otherwise a vision-language model that does so would take only the example's prompt.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

_ARITHMETIC = "add sub mul floordiv truediv mod pow".split()


class _Token:
    """An int whose comparison with a number fixes only where that number occurs.

    Any other use fixes the whole list. It is no subclass of int, whose value C code reads unseen.
    """

    def __init__(self, value: int, find: Callable[[int], Any], fix: Callable[[], Any]) -> None:
        self._value, self._find, self._fix = value, find, fix

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # For isinstance.
        return int

    def __index__(self) -> int:
        self._fix()
        return self._value

    def __eq__(self, other: Any) -> Any:
        if type(other) is not int:
            return other is not None and int(self) == other
        self._find(other)
        return self._value == other

    def __hash__(self) -> int:
        return hash(int(self))

    def __bool__(self) -> bool:
        return self != 0

    def __repr__(self) -> str:
        return repr(int(self))


def _as_int(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    def call(token: _Token, *others: Any) -> Any:
        operands = int(token), *others
        return getattr(operator, f"__{name}__")(*(operands[::-1] if reflected else operands))

    return call


for _name in ("lt", "le", "gt", "ge", "neg", "abs", *_ARITHMETIC):
    setattr(_Token, f"__{_name}__", _as_int(_name))
for _name in _ARITHMETIC:
    setattr(_Token, f"__r{_name}__", _as_int(_name, reflected=True))


def holds_tokens(node: torch.fx.Node) -> bool:
    """Whether it is computed from an input that an embedding looks up."""
    while node.all_input_nodes:
        node = node.all_input_nodes[0]
    return any("embedding" in str(user.target) for user in node.users)


def lazy_tokens(tensor: torch.Tensor, values: list[int], read: Callable[[Any], Any]) -> list[Any]:
    """Stands for ``values``, the example's list. ``read`` fixes a tensor to the example's."""
    tensor = tensor.clone()  # The model may write to it before it uses the list.
    find = functools.cache(lambda token: read(tensor == token))
    fix = functools.cache(lambda: read(tensor))
    return [_Token(value, find, fix) for value in values]
