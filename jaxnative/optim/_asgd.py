"""Averaged stochastic gradient descent."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnative._core.types import Scalar, Tree
from jaxnative._kernels.optim.formula import Arrays, Coefficients, Formula, Leaf
from jaxnative.optim._base.optimizer import Optimizer, kernel_choice
from jaxnative.optim._groups import LearningRate
from jaxnative.optim._state.slots import Options, Slots


class ASGDState(NamedTuple):
    """The state of ASGD, a stored format. ``eta`` and ``mu`` are vectors like ``steps``."""

    count: Array  # type: ignore[assignment]
    steps: Array
    eta: Array
    mu: Array
    ax: Tree
    compensation: Tree


def _update(x: Leaf, c: Coefficients) -> None:
    x["param"] = x["param"] * c.kept - c.step_size * x.grad
    x["ax"] = jnp.where(c.weight == 1, x["param"], x["ax"] + c.weight * (x["param"] - x["ax"]))


def _per_parameter(c: Coefficients, step: Array, eta: Array, mu: Array) -> Arrays:
    """Each step computes the rate of the next. The first step uses the current ``lr``."""
    rate = jnp.where(step == 1, c.lr, eta)
    return {
        "step_size": rate,
        "kept": 1 - c.lambd * rate,
        "weight": mu,
        "eta": c.lr / (1 + c.lambd * c.lr * step) ** c.alpha,
        "mu": 1 / jnp.maximum(step - c.t0, 1),
    }


@dataclasses.dataclass(frozen=True)
class ASGD(Optimizer[ASGDState]):
    """``torch.optim.ASGD``: gradient descent that averages the parameters, in ``state.ax``.

    ``init(params)`` gives the first state, and ``step(params, grads, state)`` the next parameters
    and state. ``Optimizer`` explains those, and the keywords that every rule takes.

    Args:
        lr: The learning rate, or a function of the number of earlier steps.
        lambd: How fast the rate falls. Each step also shrinks the parameters by it times the rate.
        alpha: After ``t`` steps, the rate is ``lr / (1 + lambd * lr * t) ** alpha``.
        t0: The step at which averaging starts.
        weight_decay: The multiple of each parameter that is added to its gradient (an L2 penalty).
        maximize: Ascend the gradient instead.

    >>> opt, params = optim.ASGD(lr=0.25, lambd=0.0), jnp.ones(2)
    >>> params, state = opt.step(params, jnp.array([3.0, -3.0]), opt.init(params))
    >>> state.ax
    Array([0.25, 1.75], dtype=float32)
    """

    lr: LearningRate = 1e-2
    lambd: Scalar = 1e-4
    alpha: Scalar = 0.75
    t0: Scalar = 1e6
    weight_decay: Scalar = 0.0
    foreach: bool | None = kernel_choice(None)
    maximize: bool = False
    differentiable: bool = kernel_choice(False)
    capturable: bool = kernel_choice(False)

    _slots = Slots(ASGDState, scalars={"eta": 0.0, "mu": 1.0})
    _formula = Formula(_update, _per_parameter)

    @staticmethod
    def _terms(options: Options) -> dict[str, Any]:
        return {name: options[name] for name in ("lambd", "alpha", "t0")}
