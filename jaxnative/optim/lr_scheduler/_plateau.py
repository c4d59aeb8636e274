"""The one scheduler that has state."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, overload

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.errors import entry_point, named_errors
from jaxnative._core.promotion import one_element
from jaxnative._core.pytrees import Frozen, register
from jaxnative._core.types import Scalar, Tensor, Tree
from jaxnative.optim._options.checks import (
    NOT_NEGATIVE,
    number,
    of_group,
    one_of,
    per_group,
    whole,
)
from jaxnative.optim._schedules.scheduler import LAST_EPOCH
from jaxnative.optim.lr_scheduler._curves import as_float

_CHECKS = {
    "mode": one_of("min", "max"),
    "factor": number(0, 1, excluding=(1,)),
    "patience": whole(0),
    "threshold": number(),
    "threshold_mode": one_of("rel", "abs"),
    "cooldown": whole(0),
    "min_lr": per_group(NOT_NEGATIVE),
    "eps": NOT_NEGATIVE,
}


@register
class ReduceLROnPlateau(Frozen):
    """Multiplies the rates by ``factor`` when a metric has stopped improving. An immutable pytree.

    Its leaves are ``best``, a float32 scalar, and the int32 scalars ``num_bad_epochs``,
    ``cooldown_counter``, ``last_epoch`` and ``reductions``.

    Args:
        mode: Whether a lower or a higher metric is better.
        factor: What each reduction multiplies the rates by.
        patience: How many steps without improvement are let pass.
        threshold: The least change that is an improvement, as ``threshold_mode`` measures it.
        threshold_mode: Whether that is a share of the best metric, or an absolute amount.
        cooldown: How many steps after a reduction are not counted against ``patience``.
        min_lr: The rate falls no further. It may be a list, with one for each group.
        eps: A reduction of no more than this is not made.

    >>> plateau = optim.lr_scheduler.ReduceLROnPlateau(factor=0.5, patience=0)
    >>> plateau.step(2.0).step(2.1).get_last_lr(0.1)
    Array(0.05, dtype=float32)
    """

    best: Array
    num_bad_epochs: Array
    cooldown_counter: Array
    last_epoch: Array
    reductions: Array
    mode: str
    factor: float
    patience: int
    threshold: float
    threshold_mode: str
    cooldown: int
    min_lr: float | tuple[float, ...]
    eps: float

    _arrays = ("best", "num_bad_epochs", "cooldown_counter", "last_epoch", "reductions")
    _static = tuple(_CHECKS)

    def __init__(
        self,
        mode: Literal["min", "max"] = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: Literal["rel", "abs"] = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        given = mode, factor, patience, threshold, threshold_mode, cooldown, min_lr, eps
        with named_errors("ReduceLROnPlateau"):
            settings = {
                name: check(name, value)
                for (name, check), value in zip(_CHECKS.items(), given, strict=True)
            }
        counters = {name: jnp.zeros((), jnp.int32) for name in self._arrays[1:]}
        worst = jnp.float32(math.inf if mode == "min" else -math.inf)
        self.__setstate__({"best": worst, **counters, **settings})

    @entry_point
    def step(self, metrics: Tensor) -> ReduceLROnPlateau:
        """The scheduler after one more measurement, such as a validation loss.

        Args:
            metrics: The measurement, as a number or an array of one element.

        Returns:
            A new scheduler. This one is unchanged.
        """
        return _step(self, metrics)  # type: ignore[no-any-return]

    @overload
    def get_last_lr(self, lr: list[Scalar] | tuple[Scalar, ...]) -> list[Array]: ...
    @overload
    def get_last_lr(self, lr: float | Array) -> Array: ...
    @entry_point
    def get_last_lr(self, lr: Tree) -> Array | list[Array]:
        """Applies the reductions so far to a rate. Pass the result to ``step(..., lr=)``.

        Args:
            lr: The rate before any reduction, or a list with one for each group.

        Returns:
            The reduced rate as a scalar array, or a list of them.
        """
        if not isinstance(lr, list | tuple):
            return self.get_last_lr([lr])[0]
        floors = (of_group("min_lr", self.min_lr, group, len(lr)) for group in range(len(lr)))
        return [
            _reduced(own, self.reductions, self.factor, floor, self.eps)
            for own, floor in zip(lr, floors, strict=True)
        ]


@compiled(name="step")
def _step(plateau: Tree, metrics: Tensor) -> Tree:
    value, best = one_element("metrics", metrics).astype(jnp.float32), plateau.best
    sign = -1 if plateau.mode == "min" else 1
    margin = sign * plateau.threshold
    bar = best * (1 + margin) if plateau.threshold_mode == "rel" else best + margin
    is_better, is_cooling = sign * value > sign * bar, plateau.cooldown_counter > 0
    bad = jnp.where(is_better | is_cooling, 0, plateau.num_bad_epochs + 1)
    reduces = bad > min(plateau.patience, LAST_EPOCH)
    return plateau._replace(
        best=jnp.where(is_better, value, best),
        num_bad_epochs=jnp.where(reduces, 0, bad),
        cooldown_counter=jnp.where(
            reduces, min(plateau.cooldown, LAST_EPOCH), plateau.cooldown_counter - is_cooling
        ),
        last_epoch=plateau.last_epoch + 1,
        reductions=plateau.reductions + reduces,
    )


@compiled(name="get_last_lr")
def _reduced(lr: Scalar, reductions: Tensor, factor: Scalar, floor: Scalar, eps: Scalar) -> Array:
    def lower(lr: Array) -> Array:
        return jnp.maximum(lr * as_float(factor), as_float(floor))

    # Stops at the first reduction of at most eps: the rate then stays, so all later reductions
    # would be too small as well.
    return lax.while_loop(
        lambda at: (at[0] < reductions) & (at[1] - lower(at[1]) > eps),
        lambda at: (at[0] + 1, lower(at[1])),
        (jnp.int32(0), as_float(lr)),
    )[1]
