"""Checks on a scheduler's options. Each returns its option in a hashable form."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

from jaxnative._core.arguments import admit_static

Check: TypeAlias = Callable[[str, Any], Any]


def _real(name: str, value: Any) -> float:
    value = admit_static(name, value)
    if not isinstance(value, int | float):
        is_optimizer = hasattr(value, "step")
        hint = "; leave out the optimizer, and give it this as scheduler=" * is_optimizer
        shown = f"a {type(value).__name__}" if is_optimizer else repr(value)
        raise TypeError(f"{name} must be a number, got {shown}{hint}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, got {value}")
    return value


def number(
    least: float = -math.inf, most: float = math.inf, *, excluding: float = math.nan
) -> Check:
    """Accepts a number from ``least`` to ``most``, one of which may be excluded."""

    def check(name: str, value: Any) -> float:
        real = _real(name, value)
        if not least <= real <= most or real == excluding:
            bounds = [f"{'above' if least == excluding else 'at least'} {least}"]
            bounds += [f"{'below' if most == excluding else 'at most'} {most}"] * (most < math.inf)
            raise ValueError(f"{name} must be {' and '.join(bounds)}, got {real}")
        return real

    return check


NOT_NEGATIVE, POSITIVE, FRACTION = number(0), number(0, excluding=0), number(0, 1)


def whole(least: int) -> Check:
    """Accepts a whole number, of any type."""

    def check(name: str, value: Any) -> int:
        real = _real(name, value)
        if real < least or real % 1:
            raise ValueError(f"{name} must be a whole number of at least {least}, got {real}")
        return int(real)

    return check


def one_of(*choices: Any) -> Check:
    def check(name: str, value: Any) -> Any:
        if value not in choices:
            raise ValueError(f"{name} must be one of {list(choices)}, got {value!r}")
        return value

    return check


def function(name: str, value: Any) -> Any:
    if not (callable(value) and isinstance(value, Hashable)):
        raise TypeError(f"{name} must be a function, or a hashable callable, got {value!r}")
    return value


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def each(check: Check) -> Check:
    def check_all(name: str, values: Any) -> tuple[Any, ...]:
        if not isinstance(values, Iterable):
            raise TypeError(f"{name} must be a list, got a {type(values).__name__}")
        return tuple(check(f"{name}[{index}]", value) for index, value in enumerate(values))

    return check_all


def per_group(check: Check) -> Check:
    """Accepts one value for all the groups, or a list with one for each."""
    return lambda name, value: (each(check) if isinstance(value, list | tuple) else check)(
        name, value
    )


def of_group(name: str, value: Any, group: int, groups: int) -> Any:
    """One group's value, of an option that ``per_group`` accepted."""
    if not isinstance(value, tuple):
        return value
    if len(value) != groups:
        raise ValueError(f"{name} has {len(value)} values, but there are {groups} groups")
    return value[group]
