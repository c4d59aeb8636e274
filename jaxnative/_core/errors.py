"""Puts the name of the op that the user called in front of an error's message."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from jax.errors import InconclusiveDimensionOperation

F = TypeVar("F", bound=Callable[..., Any])

BAD_INPUT = (ValueError, TypeError, IndexError, InconclusiveDimensionOperation)


def name_error(error: Exception, name: str) -> None:
    """Prefixes ``error`` with ``name``, in place of the name of any op that it has passed."""
    error.args = (f"{name}: {_unnamed_message(error)}",)


def locate_error(error: Exception, place: str) -> None:
    """Adds where in a pytree ``error`` arose."""
    vars(error)["_unnamed"] = message = f"{place}: {_unnamed_message(error)}"
    error.args = (message,)


def _unnamed_message(error: Exception) -> str:
    return str(vars(error).setdefault("_unnamed", str(error)))


@contextlib.contextmanager
def named_errors(name: str) -> Iterator[None]:
    """Prefixes errors from the block with ``name``."""
    try:
        yield
    except BAD_INPUT as error:
        name_error(error, name)
        raise


def entry_point(function: F) -> F:
    """Names the errors of a public function or method that is no op."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except BAD_INPUT as error:
            name_error(error, call.__qualname__)
            raise

    return cast(F, call)
