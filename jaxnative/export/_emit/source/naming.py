"""Python identifiers, from the names of a module's classes, submodules and variables."""

import builtins
import keyword
import re
from collections.abc import Iterable

from jaxnative.export._rules.calls import MODULES

WEIGHTS, KEYS, INDEX = "p", "keys", "i"

_USED_BUILTINS = "abs all complex float int len max min next pow range round slice".split()
RESERVED = frozenset(
    {*keyword.kwlist, *MODULES, *_USED_BUILTINS, WEIGHTS, KEYS, INDEX}
    | {
        "apply",
        "buffers",
        "conditions",
        "key",
        "kwargs",
        "name",
        "params",
        "updated",
        "xs",
        "l",
        "I",
        "O",
    }
)
_LONGEST = 40


def identifier(text: str) -> str:
    """In snake case, and of ASCII letters, digits and underscores alone."""
    text = re.sub(
        r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=\d)(?=[A-Z].)", "_", text[: 2 * _LONGEST]
    )
    text = re.sub(r"[^a-z0-9]+", "_", text.lower())[:_LONGEST].strip("_")
    return text if text[:1].isalpha() else f"x{text}"


def is_safe(name: str) -> bool:
    """Whether a model's name for an argument can be the name of a parameter as it is."""
    return bool(re.fullmatch(r"[A-Za-z]\w{0,60}", name, re.ASCII)) and name not in RESERVED


def _is_reserved(name: str) -> bool:
    return name in RESERVED or (hasattr(builtins, name) and name != "input")


def function_stem(text: str) -> str:
    """The name of a function, before a number tells it from others of its kind."""
    stem = re.sub(r"_(?=[\d_]+$)", "", identifier(text))
    return f"{stem}_layer" if _is_reserved(stem) or stem == "x" else stem


def _without_number(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


class Names:
    """Hands out names that are not in use."""

    def __init__(self, taken: Iterable[str] = (), stems: Iterable[str] = ()) -> None:
        """``stems`` are those of the functions, which no variable may hide with any number."""
        self._taken, self._stems = {*RESERVED, *taken}, frozenset(stems)

    def take(self, *choices: str) -> str:
        """The first of the two best choices that is free, or else the best with a number."""
        usable = list(map(self._usable, choices[:2]))
        name = next((each for each in usable if each not in self._taken), usable[0])
        stem, number = _without_number(name), 1
        while name in self._taken:
            name = f"{stem}_{(number := number + 1)}"
        self._taken.add(name)
        return name

    def _usable(self, name: str) -> str:
        name = "key_states" if name == "key" else name
        while _is_reserved(name) or _without_number(name) in self._stems:
            name = f"{_without_number(name)}_out"
        return name

    def claim(self, name: str) -> str:
        """For a name that has to be this one."""
        self._taken.add(name)
        return name

    def release(self, name: str) -> None:
        self._taken.discard(name)
