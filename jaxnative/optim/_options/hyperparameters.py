"""The values that the optimizers' hyperparameters may take, which are those that PyTorch allows."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from jaxnative._core.dtypes import Kind, check_kind
from jaxnative.optim._options.checks import Check, number, one_of, optional, several, switch, whole

hyperparameter = functools.partial(number, may_be_traced=True)

_ANY, _NOT_NEGATIVE = hyperparameter(), hyperparameter(0)
_BETA = hyperparameter(0, 1, excluding=(1,))


def _rate(name: str, value: Any) -> Any:
    return value if callable(value) else _NOT_NEGATIVE(name, value)


def _float_dtype(name: str, value: Any) -> Any:
    check_kind(Kind.FLOAT, **{name: jnp.dtype(value)})
    return value


CHECKS: Mapping[str, Check] = {
    "lr": _rate,
    "betas": several(_BETA, _BETA),
    "rho": hyperparameter(0, 1),
    "beta2_decay": hyperparameter(most=0),
    "d": hyperparameter(1),
    "etas": several(hyperparameter(0, 1, excluding=(0, 1)), hyperparameter(1, excluding=(1,))),
    "step_sizes": several(_ANY, _ANY),
    "ns_coefficients": several(_ANY, _ANY, _ANY),
    "ns_steps": whole(0, 99),
    "adjust_lr_fn": one_of(None, "original", "match_rms_adamw"),
    "moment_dtype": optional(_float_dtype),
    **dict.fromkeys(["alpha", "dampening", "lambd", "t0"], _ANY),
    **dict.fromkeys(["eps", "weight_decay", "momentum", "momentum_decay"], _NOT_NEGATIVE),
    **dict.fromkeys(["lr_decay", "initial_accumulator_value"], _NOT_NEGATIVE),
    **dict.fromkeys(["amsgrad", "centered", "nesterov", "maximize"], switch),
    **dict.fromkeys(["decoupled_weight_decay", "kahan_sum"], switch),
}
"""The check for each hyperparameter. An optimizer's ``_checks`` may override an entry."""

ADAFACTOR_EPS = several(optional(_NOT_NEGATIVE), _NOT_NEGATIVE)


def read_options(values: Mapping[str, Any], own: Mapping[str, Check]) -> dict[str, Any]:
    """Checks ``values``, with ``own`` overriding ``CHECKS``. Traced numbers stay traced."""
    return {name: own.get(name, CHECKS[name])(name, value) for name, value in values.items()}


def freeze_lists(options: Any) -> None:
    """Turns a frozen dataclass's lists into tuples, so that it can be a static argument of jit."""
    for name, value in vars(options).items():
        if isinstance(value, list):
            object.__setattr__(options, name, tuple(value))
