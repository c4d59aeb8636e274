"""Hyperparameters, their checks, and the groups that override them."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.errors import named_errors
from jaxnative._core.types import Scalar
from jaxnative._core.value_checks import is_traced
from jaxnative.ops._fused.adam_update import real_number

LearningRate: TypeAlias = Scalar | Callable[[Array], Scalar]
"""A number, or a function from the number of earlier calls to one."""


@dataclasses.dataclass(frozen=True)
class ParamGroup:
    """Overrides hyperparameters for the parameters that ``select(name, leaf)`` accepts.

    ``name`` is dotted, such as ``blocks.0.weight``. A parameter joins the first group that accepts
    it. A hyperparameter left as None is the optimizer's.

    >>> no_decay = optim.ParamGroup(lambda name, leaf: leaf.ndim < 2, weight_decay=0.0)
    """

    select: Callable[[str, Array], bool]
    _: dataclasses.KW_ONLY
    lr: LearningRate | None = None
    betas: tuple[Scalar, Scalar] | None = None
    eps: Scalar | None = None
    weight_decay: Scalar | None = None
    amsgrad: bool | None = None
    maximize: bool | None = None
    decoupled_weight_decay: bool | None = None
    moment_dtype: DTypeLike | None = None

    def __post_init__(self) -> None:
        with named_errors("ParamGroup"):
            if not callable(self.select):
                raise TypeError(f"select must be a function of (name, leaf), got {self.select!r}")
            check_hyperparameters(**overrides(self))


HYPERPARAMETERS = tuple(field.name for field in dataclasses.fields(ParamGroup)[1:])


def overrides(group: ParamGroup) -> dict[str, Any]:
    """The hyperparameters that ``group`` sets."""
    values = {name: getattr(group, name) for name in HYPERPARAMETERS}
    return {name: value for name, value in values.items() if value is not None}


def warn_of_idle_groups(count: int, membership: Sequence[int], names: Sequence[str]) -> None:
    """Warns the caller of ``init`` if any of ``count`` groups has no member."""
    for index in sorted(set(range(count)) - set(membership)):
        shown = ", ".join(map(repr, names[:5])) + ", ..." * (len(names) > 5)
        rivals = " that an earlier group has not" if index > min(membership) else ""
        warnings.warn(
            f"groups[{index}] selects no parameter{rivals}; they are named {shown}", stacklevel=3
        )


def check_hyperparameters(**values: Any) -> None:
    """Refuses what ``torch.optim.Adam`` refuses. A traced value cannot be checked."""
    for name, value in values.items():
        if name in ("eps", "weight_decay") or (name == "lr" and not callable(value)):
            _check_range(name, value)
        elif name == "betas":
            if not isinstance(value, tuple | list) or len(value) != 2:
                raise ValueError(f"betas must be a pair of numbers, got {value!r}")
            for index, beta in enumerate(value):
                _check_range(f"betas[{index}]", beta, below=1)
        elif name == "moment_dtype":
            if value is not None:
                check_kind(Kind.FLOAT, moment_dtype=jnp.dtype(value))
        elif name != "lr" and not isinstance(value, bool):
            raise TypeError(f"{name} must be True or False, got {value!r}")


def _check_range(name: str, value: Any, below: float | None = None) -> None:
    number = real_number(name, value)
    if not is_traced(number) and not (number >= 0 and (below is None or number < below)):
        allowed = "at least 0" if below is None else f"in [0, {below})"
        raise ValueError(f"{name} must be {allowed}, got {number}")
