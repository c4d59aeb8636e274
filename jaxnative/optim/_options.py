"""The values that hyperparameters may take."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import jax.numpy as jnp

from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.step_checks import real_number
from jaxnative._core.value_checks import is_traced

Reader: TypeAlias = Callable[[str, Any], Any]
"""From an option's name and value, gives the value with its numbers as Python floats.

It refuses what PyTorch refuses. A traced number stays as it is, and cannot be checked.
"""


def number(allowed: str, accepts: Callable[[Any], Any]) -> Reader:
    def read(name: str, value: Any) -> Any:
        value = real_number(name, value)
        if not is_traced(value) and not accepts(value):
            raise ValueError(f"{name} must be {allowed}, got {value}")
        return value

    return read


def several(*readers: Reader) -> Reader:
    def read(name: str, value: Any) -> Any:
        if not isinstance(value, tuple | list) or len(value) != len(readers):
            wanted = "a pair of" if len(readers) == 2 else len(readers)
            raise ValueError(f"{name} must be {wanted} numbers, got {value!r}")
        return tuple(own(f"{name}[{index}]", value[index]) for index, own in enumerate(readers))

    return read


def optional(reader: Reader) -> Reader:
    return lambda name, value: None if value is None else reader(name, value)


ANY = number("a number", lambda x: not math.isnan(x))
NON_NEGATIVE = number("at least 0", lambda x: x >= 0)
UNIT = number("in [0, 1]", lambda x: 0 <= x <= 1)
_BETA = number("in [0, 1)", lambda x: 0 <= x < 1)


def _rate(name: str, value: Any) -> Any:
    return value if callable(value) else NON_NEGATIVE(name, value)


def _switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return value


def _float_dtype(name: str, value: Any) -> Any:
    check_kind(Kind.FLOAT, **{name: jnp.dtype(value)})
    return value


def _iterations(name: str, value: Any) -> int:
    if not isinstance(value, int) or value >= 100:
        raise ValueError(f"{name} must be an int below 100, got {value!r}")
    return value


def _adjustment(name: str, value: Any) -> Any:
    if value not in ("original", "match_rms_adamw"):
        raise ValueError(f"{name} must be None, 'original' or 'match_rms_adamw', got {value!r}")
    return value


READERS: Mapping[str, Reader] = {
    "lr": _rate,
    "betas": several(_BETA, _BETA),
    "rho": UNIT,
    "beta2_decay": number("at most 0", lambda x: x <= 0),
    "d": number("at least 1", lambda x: x >= 1),
    "etas": several(number("in (0, 1)", lambda x: 0 < x < 1), number("above 1", lambda x: x > 1)),
    "step_sizes": several(ANY, ANY),
    "ns_coefficients": several(ANY, ANY, ANY),
    "ns_steps": _iterations,
    "adjust_lr_fn": optional(_adjustment),
    "moment_dtype": optional(_float_dtype),
    **dict.fromkeys(["alpha", "dampening", "lambd", "t0"], ANY),
    **dict.fromkeys(["eps", "weight_decay", "momentum", "momentum_decay"], NON_NEGATIVE),
    **dict.fromkeys(["lr_decay", "initial_accumulator_value"], NON_NEGATIVE),
    **dict.fromkeys(["amsgrad", "centered", "nesterov", "maximize"], _switch),
    **dict.fromkeys(["decoupled_weight_decay", "kahan_sum"], _switch),
}
"""Every hyperparameter of the family. A rule may read one in its own way."""

ADAFACTOR_EPS = several(optional(NON_NEGATIVE), NON_NEGATIVE)


def read_options(values: Mapping[str, Any], own: Mapping[str, Reader]) -> dict[str, Any]:
    return {name: own.get(name, READERS[name])(name, value) for name, value in values.items()}


def freeze_lists(options: Any) -> None:
    """As tuples, a frozen dataclass's lists let it be a static argument of jit."""
    for name, value in vars(options).items():
        if isinstance(value, list):
            object.__setattr__(options, name, tuple(value))
