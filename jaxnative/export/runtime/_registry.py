"""JAX functions for operators outside ATen."""

import re
from collections.abc import Callable
from typing import Any

from jaxnative._core.errors import entry_point

REGISTERED: dict[str, Callable[..., Any]] = {}


@entry_point
def register(name: str, function: Callable[..., Any]) -> None:
    """Has later conversions call ``function`` for an operator, in place of any that they have.

    Args:
        name: As an error about unsupported operators spells it: ``"mylib.my_op.default"``.
        function: Takes the operator's arguments, with JAX arrays for tensors, and has its
            defaults. It returns new arrays: an operator that writes to its arguments, or
            returns views of them, cannot be registered.

    >>> export.register("mylib.halve.default", lambda x: x / 2)
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w+\.\w+\.\w+", name):
        raise ValueError(f"name must be like 'mylib.my_op.default', got {name!r}")
    if not callable(function):
        raise TypeError(f"function must be callable, got {function!r}")
    REGISTERED[name] = function


def registered(name: str) -> Callable[..., Any]:
    """The function that ``export.register`` was last given for an operator."""
    if name not in REGISTERED:
        raise ValueError(f"the model calls {name}; give it a function with export.register")
    return REGISTERED[name]
