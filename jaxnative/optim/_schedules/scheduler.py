"""What an optimizer asks of a scheduler."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

LAST_EPOCH = 2**31 - 1
"""The largest int32, at which step counts and epochs saturate."""


@dataclasses.dataclass(frozen=True)
class LRScheduler(abc.ABC):
    """The base of the schedulers: an immutable, hashable function of the optimizer's call count."""

    @abc.abstractmethod
    def options_at(
        self, count: Array, base: Mapping[str, Any], group: int, groups: int
    ) -> dict[str, Any]:
        """One group's ``lr``, and its ``momentum`` if that is scheduled too.

        An ``lr`` of NaN says that the schedule has ended. The step then changes no parameter.

        Args:
            count: How often the optimizer has been called before, as an int32 scalar.
            base: The group's own ``lr`` and ``momentum``. The latter is ``beta1`` for a rule
                with betas, and None for a rule with neither.
            group: The group's index. The default group, if it has members, is the last.
            groups: How many there are.
        """

    @property
    def _may_end(self) -> bool:
        """Whether some count may have no rate. If none does, a step need not check."""
        return True

    @property
    def _cycles_momentum(self) -> bool:
        """Whether the scheduler sets the momentum. Used when the groups are not known yet."""
        base = {"lr": 1.0, "momentum": 0.0}
        return "momentum" in self.options_at(jnp.zeros((), jnp.int32), base, 0, 1)
