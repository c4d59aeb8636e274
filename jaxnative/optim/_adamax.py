"""Adamax."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnative._core.types import Scalar, Tree
from jaxnative._kernels.optim import moments
from jaxnative._kernels.optim.formula import Arrays, Coefficients, Formula, Leaf
from jaxnative.optim._base.optimizer import Optimizer, kernel_choice
from jaxnative.optim._groups import LearningRate
from jaxnative.optim._state.slots import Options, Slots


class AdamaxState(NamedTuple):
    """The state of Adamax, a stored format. ``exp_inf`` is the gradients' decaying maximum."""

    count: Array  # type: ignore[assignment]
    steps: Array
    exp_avg: Tree
    exp_inf: Tree
    compensation: Tree


def _update(x: Leaf, c: Coefficients) -> None:
    x["exp_avg"] = moments.mean(x["exp_avg"], x.grad, c)
    x["exp_inf"] = jnp.maximum(c.beta2 * x["exp_inf"], jnp.abs(x.grad) + c.eps)
    x.descend(c.step_size * x["exp_avg"] / x["exp_inf"])


def _per_parameter(c: Coefficients, step: Array) -> Arrays:
    return {"step_size": c.lr / moments.mean_bias(step, c)}


@dataclasses.dataclass(frozen=True)
class Adamax(Optimizer[AdamaxState]):
    """``torch.optim.Adamax``: steps by the mean gradient over its decaying maximum.

    ``init(params)`` gives the first state, and ``step(params, grads, state)`` the next parameters
    and state. ``Optimizer`` explains those, and the keywords that every rule takes.

    Args:
        lr: The learning rate, or a function of the number of earlier steps.
        betas: The old value's share in the mean gradient, and the maximum's decay in a step.
        eps: Added to each gradient's magnitude, so that the maximum is never 0.
        weight_decay: The multiple of each parameter that is added to its gradient (an L2 penalty).
        maximize: Ascend the gradient instead.

    >>> opt, params = optim.Adamax(lr=0.25), jnp.ones(2)
    >>> params, state = opt.step(params, jnp.array([3.0, -3.0]), opt.init(params))
    >>> params
    Array([0.75, 1.25], dtype=float32)
    """

    lr: LearningRate = 2e-3
    betas: tuple[Scalar, Scalar] = (0.9, 0.999)
    eps: Scalar = 1e-8
    weight_decay: Scalar = 0.0
    foreach: bool | None = kernel_choice(None)
    _: dataclasses.KW_ONLY
    maximize: bool = False
    differentiable: bool = kernel_choice(False)
    capturable: bool = kernel_choice(False)

    _slots = Slots(AdamaxState)
    _formula = Formula(_update, _per_parameter)

    @staticmethod
    def _terms(options: Options) -> dict[str, Any]:
        beta1, beta2 = options["betas"]
        return moments.mean_terms(beta1) | {"beta2": beta2, "eps": options["eps"]}
