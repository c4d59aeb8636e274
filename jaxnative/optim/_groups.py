"""Groups of parameters that have hyperparameters of their own."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.errors import named_errors
from jaxnative._core.types import Scalar
from jaxnative.optim._options.hyperparameters import (
    ADAFACTOR_EPS,
    CHECKS,
    freeze_lists,
    read_options,
)
from jaxnative.optim._schedules.functions import Schedule

LearningRate: TypeAlias = Scalar | Schedule
"""A number, or a function from the number of earlier calls to one."""


@dataclasses.dataclass(frozen=True)
class ParamGroup:
    """Overrides hyperparameters for the parameters that ``select(name, leaf)`` accepts.

    A parameter joins the first group that accepts it. A hyperparameter left as None is the
    optimizer's, which refuses any that it does not have.

    Args:
        select: A function of a parameter's dotted name, such as ``blocks.0.weight``, and its array.
        may_be_empty: Whether ``init`` lets the group get no parameter. By default it takes that for
            a mistake in ``select``, after which the overrides would have no effect.

    >>> no_decay = optim.ParamGroup(lambda name, leaf: leaf.ndim < 2, weight_decay=0.0)
    """

    select: Callable[[str, Array], bool]
    _: dataclasses.KW_ONLY
    lr: LearningRate | None = None
    betas: tuple[Scalar, Scalar] | None = None
    eps: Scalar | tuple[Scalar | None, Scalar] | None = None
    weight_decay: Scalar | None = None
    amsgrad: bool | None = None
    maximize: bool | None = None
    decoupled_weight_decay: bool | None = None
    moment_dtype: DTypeLike | None = None
    kahan_sum: bool | None = None
    momentum: Scalar | None = None
    dampening: Scalar | None = None
    nesterov: bool | None = None
    alpha: Scalar | None = None
    centered: bool | None = None
    lr_decay: Scalar | None = None
    rho: Scalar | None = None
    momentum_decay: Scalar | None = None
    beta2_decay: Scalar | None = None
    d: Scalar | None = None
    lambd: Scalar | None = None
    t0: Scalar | None = None
    etas: tuple[Scalar, Scalar] | None = None
    step_sizes: tuple[Scalar, Scalar] | None = None
    ns_coefficients: tuple[Scalar, Scalar, Scalar] | None = None
    ns_steps: int | None = None
    adjust_lr_fn: str | None = None
    may_be_empty: bool = False

    def __post_init__(self) -> None:
        with named_errors("ParamGroup"):
            if not callable(self.select):
                raise TypeError(f"select must be a function of (name, leaf), got {self.select!r}")
            freeze_lists(self)
            is_pair = isinstance(self.eps, tuple)
            read_options(overrides(self), {"eps": ADAFACTOR_EPS} if is_pair else {})

    def __repr__(self) -> str:
        own = "".join(f", {name}={value!r}" for name, value in overrides(self).items())
        return f"ParamGroup({self.select!r}{own})"


GROUP_OPTIONS = tuple(
    field.name for field in dataclasses.fields(ParamGroup) if field.name in CHECKS
)


def overrides(group: ParamGroup) -> dict[str, Any]:
    """The hyperparameters that ``group`` sets."""
    values = {name: getattr(group, name) for name in GROUP_OPTIONS}
    return {name: value for name, value in values.items() if value is not None}


def refuse_empty_groups(
    groups: Sequence[ParamGroup], membership: Sequence[int], names: Sequence[str]
) -> None:
    """Refuses a group that selects no parameter, unless it has ``may_be_empty``."""
    for index, group in enumerate(groups):
        if index not in membership and not group.may_be_empty:
            shown = ", ".join(map(repr, names[:5])) + ", ..." * (len(names) > 5)
            rivals = " that an earlier group has not" if index > min(membership) else ""
            raise ValueError(
                f"groups[{index}] selects no parameter{rivals}; they are named {shown}. "
                "If that is meant, give the group may_be_empty=True"
            )
