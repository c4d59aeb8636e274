"""What the schedulers that are functions of the count share."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.errors import named_errors
from jaxnative._core.types import Scalar, Static, Tensor
from jaxnative._core.value_checks import require
from jaxnative.optim._options.checks import Check, of_group, whole
from jaxnative.optim._schedules.functions import NO_RATE
from jaxnative.optim._schedules.scheduler import LAST_EPOCH, LRScheduler
from jaxnative.optim.lr_scheduler._curves import as_float, reached

_EPOCHS_IN_BLOCK = 2048


class Group(NamedTuple):
    """The group that a scheduler is asked about, and the rate that it starts from."""

    lr: Scalar
    number: int
    total: int


class Move(NamedTuple):
    """One step of a PyTorch scheduler, as an affine map of the rate.

    ``lr`` becomes ``pivot + exp(log_scale) * (lr - pivot) + shift``. The default is the identity.
    """

    log_scale: Scalar = 0.0
    pivot: Scalar = 0.0
    shift: Scalar = 0.0

    @classmethod
    def to(cls, lr: Scalar) -> Move:
        return cls(-math.inf, shift=lr)

    def only_if(self, condition: Array) -> Move:
        return Move(*(jnp.where(condition, part, 0.0) for part in self))


@dataclasses.dataclass(frozen=True)
class Curve(LRScheduler):
    """A scheduler whose rate is a formula of the epoch, the number of times it has advanced."""

    every: int = dataclasses.field(default=1, kw_only=True)

    _checks: ClassVar[Mapping[str, Check]] = {}

    def __post_init__(self) -> None:
        checks = {**self._checks, "last_epoch": whole(-1), "every": whole(1)}
        with named_errors(type(self).__name__):
            for name, check in checks.items():
                if hasattr(self, name):
                    object.__setattr__(self, name, check(name, getattr(self, name)))
            self._check_together()

    def options_at(
        self, count: Array, base: Mapping[str, Any], group: int, groups: int
    ) -> dict[str, Any]:
        with named_errors(type(self).__name__):
            options = _options_at(count, base["lr"], self, group, groups)
            if "momentum" in options and base["momentum"] is None:
                raise ValueError(
                    "cycle_momentum is True, but the optimizer has neither momentum nor betas"
                )
        return options

    def _check_together(self) -> None:
        """Refuses options that are wrong only in combination."""

    def _own(self, name: str, group: Group) -> Any:
        """The value of the option ``name`` for ``group``."""
        return of_group(name, getattr(self, name), group.number, group.total)

    @property
    def _first_epoch(self) -> int:
        return int(getattr(self, "last_epoch", -1)) + 1

    def _epoch(self, count: Array) -> Array:
        first = min(self._first_epoch, LAST_EPOCH)
        return jnp.minimum(count // min(self.every, LAST_EPOCH), LAST_EPOCH - first) + first

    @property
    def _epochs(self) -> float:
        """How many epochs have a rate."""
        return math.inf

    @property
    def _counts(self) -> float:
        """How many of the optimizer's steps have a rate."""
        return (self._epochs - self._first_epoch) * self.every

    @property
    def _calls_a_function(self) -> bool:
        """Whether the rate depends on a function of the user's, which may have no value."""
        return False

    @property
    def _may_end(self) -> bool:
        return self._calls_a_function or self._counts < math.inf

    @property
    def _cycles_momentum(self) -> bool:
        return bool(getattr(self, "cycle_momentum", False))

    @abc.abstractmethod
    def _rate(self, epoch: Array, group: Group) -> Scalar: ...

    def _momentum(self, epoch: Array, group: Group) -> Scalar | None:
        """The momentum in ``epoch``, or None if this scheduler does not set it."""
        return None

    def _initial_lr(self, group: Group, is_first: bool) -> Scalar:
        """The rate that schedulers made after this one start from, as its ``initial_lr``."""
        return group.lr

    def _group_keys(self, group: Group) -> dict[str, Scalar]:
        """What PyTorch's scheduler keeps in each of its optimizer's ``param_groups``."""
        return {"initial_lr": self._initial_lr(group, True)}

    @property
    def _overwrites(self) -> bool:
        """Whether each step sets the rate without reading the previous one."""
        return True

    def _moves(self, epoch: Array, group: Group) -> list[Move]:
        """What the step into ``epoch`` does to a rate that other schedulers move too."""
        return [Move.to(self._rate(epoch, group))]


@compiled(name="scheduler")
def _options_at(
    count: Tensor, lr: Scalar, curve: Static[Curve], number: int, total: int
) -> dict[str, Array]:
    count, group = count.astype(jnp.int32), Group(as_float(lr), number, total)
    epoch = curve._epoch(count)
    lr, momentum = curve._rate(epoch, group), curve._momentum(epoch, group)
    if curve._counts < math.inf:
        is_over = reached(count, curve._counts)
        message = f"the schedule ends at a count of {curve._counts - 1}, got {{count}}"
        require(~is_over, message, count=count)
        lr = jnp.where(is_over, jnp.nan, lr)
    if curve._calls_a_function:
        require(~jnp.isnan(lr), NO_RATE, count=count)
    return {"lr": as_float(lr)} | ({} if momentum is None else {"momentum": as_float(momentum)})


def replay(
    moves: Callable[[Array], list[Move]], lr: Scalar, first: Array, last: Array, origin: float = 0.0
) -> Array:
    """``lr`` after the moves of the epochs from ``first`` to ``last``, in linear time.

    The loop tracks ``lr - origin``, which keeps moves whose pivot is ``origin`` exact.
    """

    def compose(epoch: Array) -> tuple[Array, Array]:
        log_scale = shift = as_float(0)
        for move in moves(epoch):
            drift = (origin - move.pivot) * jnp.expm1(move.log_scale) + move.shift
            log_scale, shift = log_scale + move.log_scale, shift * jnp.exp(move.log_scale) + drift
        return log_scale, shift

    def block(index: Array, height: Array) -> Array:
        start, offsets = (
            first + index * _EPOCHS_IN_BLOCK,
            jnp.arange(_EPOCHS_IN_BLOCK, dtype="int32"),
        )
        log_scales, shifts = (
            jnp.where(offsets <= last - start, part, 0)
            for part in jax.vmap(compose)(start + offsets)
        )
        later = lax.cumsum(jnp.append(log_scales, 0), reverse=True)
        return jnp.sum(jnp.append(height, shifts) * jnp.exp(later))

    blocks = (last - first) // _EPOCHS_IN_BLOCK + 1
    height: Array = lax.fori_loop(jnp.int32(0), blocks, block, as_float(lr) - origin)
    return height + origin
