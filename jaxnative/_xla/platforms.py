"""Keeps what pays only on CPU out of the code that other devices get."""

from collections.abc import Callable
from typing import Any, TypeVar

from jax import lax

R = TypeVar("R")


def on_cpu(tuned: Callable[..., R], plain: Callable[..., R], *operands: Any) -> R:
    """``tuned(*operands)`` on CPU, and ``plain(*operands)`` elsewhere. They must agree."""
    result: R = lax.platform_dependent(*operands, cpu=tuned, default=plain)
    return result
