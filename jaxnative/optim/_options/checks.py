"""The checks on options that the optimizers, the schedulers and the scaler are built from."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

from jaxnative._core.arguments import admit_static
from jaxnative._core.step_checks import real_number
from jaxnative._core.value_checks import is_traced

Check: TypeAlias = Callable[[str, Any], Any]
"""From an option's name and value, gives the value in a hashable form, or refuses it."""


def _constant(name: str, value: Any) -> float:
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
    least: float = -math.inf,
    most: float = math.inf,
    *,
    excluding: tuple[float, ...] = (),
    may_be_traced: bool = False,
) -> Check:
    """Accepts a number from ``least`` to ``most``, either of which may be excluded.

    Args:
        may_be_traced: If so, a traced number passes unchecked, and any other becomes a float. If
            not, the number must be finite and known at trace time.
    """
    bounds = [f"{'above' if least in excluding else 'at least'} {least}"] * (least > -math.inf)
    bounds += [f"{'below' if most in excluding else 'at most'} {most}"] * (most < math.inf)

    def check(name: str, value: Any) -> Any:
        value = (real_number if may_be_traced else _constant)(name, value)
        if not is_traced(value) and (not least <= value <= most or value in excluding):
            raise ValueError(f"{name} must be {' and '.join(bounds) or 'a number'}, got {value}")
        return value

    return check


NOT_NEGATIVE, POSITIVE, FRACTION = number(0), number(0, excluding=(0,)), number(0, 1)


def whole(least: int, most: float = math.inf) -> Check:
    """Accepts a whole number, of any type."""
    bounds = f"at least {least}" + f" and at most {most}" * (most < math.inf)

    def check(name: str, value: Any) -> int:
        real = _constant(name, value)
        if not least <= real <= most or real % 1:
            raise ValueError(f"{name} must be a whole number of {bounds}, got {real}")
        return int(real)

    return check


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return value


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


def several(*checks: Check) -> Check:
    """Accepts a tuple or a list with one number for each check."""

    def check_all(name: str, values: Any) -> tuple[Any, ...]:
        if not isinstance(values, tuple | list) or len(values) != len(checks):
            wanted = "a pair of" if len(checks) == 2 else len(checks)
            raise ValueError(f"{name} must be {wanted} numbers, got {values!r}")
        return tuple(own(f"{name}[{index}]", values[index]) for index, own in enumerate(checks))

    return check_all


def each(check: Check) -> Check:
    """Accepts a list of any length."""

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
