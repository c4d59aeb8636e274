"""Adadelta."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnative._core.types import Scalar, Tree
from jaxnative._kernels.math.elementary import safe_sqrt
from jaxnative._kernels.optim import moments
from jaxnative._kernels.optim.formula import Coefficients, Formula, Leaf
from jaxnative.optim._base.optimizer import Optimizer, kernel_choice
from jaxnative.optim._groups import LearningRate
from jaxnative.optim._state.slots import Options, Slots


class AdadeltaState(NamedTuple):
    """The state of Adadelta, a stored format. ``acc_delta`` averages the squared updates."""

    count: Array  # type: ignore[assignment]
    steps: Array
    square_avg: Tree
    acc_delta: Tree
    compensation: Tree


def _update(x: Leaf, c: Coefficients) -> None:
    """The update is ``grad * sqrt((acc_delta + eps) / (square_avg + eps))``.

    That is the old ``acc_delta``, which is gone by then. Solving its recurrence for the quotient
    gives a form in the new one, all of whose terms are positive.
    """
    added = c.one_minus_beta2 * x.grad * x.grad
    x["square_avg"] = moments.mean_square(x["square_avg"], x.grad, c)
    spread = x["square_avg"] + c.eps
    share = jnp.where(spread == jnp.inf, 0, added / spread)
    x["acc_delta"] = c.beta2 * x["acc_delta"] + share * (x["acc_delta"] + c.eps)
    divisor = c.beta2 * spread + added
    quotient = (x["acc_delta"] + c.beta2 * c.eps) / jnp.where(divisor == 0, 1, divisor)
    x.descend(c.lr * x.grad * safe_sqrt(quotient))


@dataclasses.dataclass(frozen=True)
class Adadelta(Optimizer[AdadeltaState]):
    """``torch.optim.Adadelta``: scales the gradient by the size of recent updates over its own.

    ``init(params)`` gives the first state, and ``step(params, grads, state)`` the next parameters
    and state. ``Optimizer`` explains those, and the keywords that every rule takes.

    Args:
        lr: A factor on each update, or a function of the number of earlier steps.
        rho: The old value's share in the running averages of squared gradients and updates.
        eps: Added to both averages. It sets the size of the first updates.
        weight_decay: The multiple of each parameter that is added to its gradient (an L2 penalty).
        maximize: Ascend the gradient instead.

    >>> opt, params = optim.Adadelta(rho=0.75), jnp.ones(2)
    >>> params, state = opt.step(params, jnp.array([3.0, -3.0]), opt.init(params))
    >>> state.square_avg
    Array([2.25, 2.25], dtype=float32)
    """

    lr: LearningRate = 1.0
    rho: Scalar = 0.9
    eps: Scalar = 1e-6
    weight_decay: Scalar = 0.0
    foreach: bool | None = kernel_choice(None)
    _: dataclasses.KW_ONLY
    capturable: bool = kernel_choice(False)
    maximize: bool = False
    differentiable: bool = kernel_choice(False)

    _slots = Slots(AdadeltaState)
    _formula = Formula(_update)

    @staticmethod
    def _terms(options: Options) -> dict[str, Any]:
        return moments.square_terms(options["rho"], options["eps"])
