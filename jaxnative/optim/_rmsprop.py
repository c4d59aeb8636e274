"""RMSprop."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from jax import Array

from jaxnative._core.types import Scalar, Tree
from jaxnative._kernels.optim import moments
from jaxnative._kernels.optim.formula import Coefficients, Formula, Leaf
from jaxnative.optim._base.optimizer import Optimizer, kernel_choice
from jaxnative.optim._groups import LearningRate
from jaxnative.optim._options.checks import Check
from jaxnative.optim._options.hyperparameters import hyperparameter
from jaxnative.optim._state.slots import Options, Slots


class RMSpropState(NamedTuple):
    """The state of RMSprop, a stored format. A slot whose option is off is None."""

    count: Array  # type: ignore[assignment]
    steps: Array
    square_avg: Tree
    momentum_buffer: Tree
    grad_avg: Tree
    compensation: Tree


def _update(x: Leaf, c: Coefficients) -> None:
    x["square_avg"] = moments.mean_square(x["square_avg"], x.grad, c)
    variance = x["square_avg"]
    if "grad_avg" in x:
        x["grad_avg"] = moments.mean(x["grad_avg"], x.grad, c)
        variance = variance - x["grad_avg"] * x["grad_avg"]
    direction = x.grad / (moments.root(variance, c) + c.eps)
    if "momentum_buffer" in x:
        x["momentum_buffer"] = c.momentum * x["momentum_buffer"] + direction
    x.descend(c.lr * x.get("momentum_buffer", direction))


@dataclasses.dataclass(frozen=True)
class RMSprop(Optimizer[RMSpropState]):
    """``torch.optim.RMSprop``: divides the gradient by the root of its running mean square.

    ``init(params)`` gives the first state, and ``step(params, grads, state)`` the next parameters
    and state. ``Optimizer`` explains those, and the keywords that every rule takes.

    Args:
        lr: The learning rate, or a function of the number of earlier steps.
        alpha: The old value's share in the running averages.
        eps: Added to the divisor, so that it is never 0.
        weight_decay: The multiple of each parameter that is added to its gradient (an L2 penalty).
        momentum: If not 0, step by a sum of the quotients, which each step multiplies by this.
        centered: Divide by the gradient's standard deviation instead.
        maximize: Ascend the gradient instead.

    >>> opt, params = optim.RMSprop(lr=0.25, alpha=0.75), jnp.ones(2)
    >>> params, state = opt.step(params, jnp.array([3.0, -3.0]), opt.init(params))
    >>> params
    Array([0.5, 1.5], dtype=float32)
    """

    lr: LearningRate = 1e-2
    alpha: Scalar = 0.99
    eps: Scalar = 1e-8
    weight_decay: Scalar = 0.0
    momentum: Scalar = 0.0
    centered: bool = False
    capturable: bool = kernel_choice(False)
    foreach: bool | None = kernel_choice(None)
    maximize: bool = False
    differentiable: bool = kernel_choice(False)

    _slots = Slots(RMSpropState, switches={"momentum_buffer": "momentum", "grad_avg": "centered"})
    _formula = Formula(_update)
    _checks: ClassVar[Mapping[str, Check]] = {"alpha": hyperparameter(0)}

    @staticmethod
    def _terms(options: Options) -> dict[str, Any]:
        alpha, own = options["alpha"], {"momentum": options["momentum"]}
        return moments.mean_terms(alpha) | moments.square_terms(alpha, options["eps"]) | own
