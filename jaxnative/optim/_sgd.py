"""Stochastic gradient descent, with momentum."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnative._core.types import Scalar, Tree
from jaxnative._core.value_checks import is_traced
from jaxnative._kernels.optim.formula import Arrays, Coefficients, Formula, Leaf, is_on
from jaxnative.optim._base.optimizer import Optimizer, kernel_choice
from jaxnative.optim._groups import LearningRate
from jaxnative.optim._state.slots import Options, Slots


class SGDState(NamedTuple):
    """The state of SGD, a stored format. ``momentum_buffer`` is None without momentum."""

    count: Array  # type: ignore[assignment]
    steps: Array
    group_sizes: Array
    momentum_buffer: Tree
    compensation: Tree


def _update(x: Leaf, c: Coefficients) -> None:
    if "momentum_buffer" not in x:
        return x.descend(c.lr * x.grad)
    added = x.grad if c.undamped is None else c.grad_weight * x.grad
    x["momentum_buffer"] = c.momentum * x["momentum_buffer"] + added
    buffer = x["momentum_buffer"]
    return x.descend(c.lr * (x.grad + c.momentum * buffer if c.nesterov else buffer))


def _per_parameter(c: Coefficients, step: Array) -> Arrays:
    if c.undamped is None:
        return {}
    return {"grad_weight": jnp.where((step == 1) | (c.momentum == 0), 1, c.undamped)}


@dataclasses.dataclass(frozen=True)
class SGD(Optimizer[SGDState]):
    """``torch.optim.SGD``: steps by the gradient, or with momentum by a decaying sum of gradients.

    ``init(params)`` gives the first state, and ``step(params, grads, state)`` the next parameters
    and state. ``Optimizer`` explains those, and the keywords that every rule takes.

    Args:
        lr: The learning rate, or a function of the number of earlier steps.
        momentum: What that sum is multiplied by in each step. With 0, none is kept.
        dampening: The share of each gradient after the first that is left out of the sum.
        weight_decay: The multiple of each parameter that is added to its gradient (an L2 penalty).
        nesterov: Step by the gradient plus ``momentum`` times the sum, which looks a step ahead.
        maximize: Ascend the gradient instead.

    >>> opt, params = optim.SGD(lr=0.25, momentum=0.9), jnp.ones(2)
    >>> params, state = opt.step(params, jnp.array([3.0, -3.0]), opt.init(params))
    >>> params, state.momentum_buffer
    (Array([0.25, 1.75], dtype=float32), Array([ 3., -3.], dtype=float32))
    """

    lr: LearningRate = 1e-3
    momentum: Scalar = 0.0
    dampening: Scalar = 0.0
    weight_decay: Scalar = 0.0
    nesterov: bool = False
    _: dataclasses.KW_ONLY
    maximize: bool = False
    foreach: bool | None = kernel_choice(None)
    differentiable: bool = kernel_choice(False)
    fused: bool | None = kernel_choice(None)

    _slots = Slots(SGDState, switches={"momentum_buffer": "momentum"})
    _formula = Formula(_update, _per_parameter)

    def __post_init__(self) -> None:
        super().__post_init__()
        is_damped = not is_traced(self.dampening) and is_on(self.dampening)
        has_momentum = isinstance(self.momentum, Array) or is_on(self.momentum)
        if self.nesterov and (is_damped or not has_momentum):
            raise ValueError(
                "SGD: nesterov needs a momentum above 0 and a dampening of 0, "
                f"got {self.momentum} and {self.dampening}"
            )

    @staticmethod
    def _terms(options: Options) -> dict[str, Any]:
        return {
            "momentum": options["momentum"],
            "undamped": 1 - options["dampening"] if is_on(options["dampening"]) else None,
            "nesterov": options["nesterov"],
        }
