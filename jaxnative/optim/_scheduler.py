"""What an optimizer asks of a scheduler."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any

from jax import Array


@dataclasses.dataclass(frozen=True)
class LRScheduler(abc.ABC):
    """The base of the schedulers: an immutable, hashable function of the optimizer's call count."""

    @abc.abstractmethod
    def options_at(
        self, count: Array, base: Mapping[str, Any], group: int, groups: int
    ) -> dict[str, Any]:
        """One group's ``lr``, and its ``momentum`` if that is scheduled too.

        Args:
            count: How often the optimizer has been called before, as an int32 scalar.
            base: The group's own ``lr`` and ``momentum``. The latter is ``beta1`` for a rule
                with betas, and None for a rule with neither.
            group: The group's index. The default group, if it has members, is the last.
            groups: How many there are.
        """
