"""Adagrad."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from jax import Array

from jaxnative._core.types import Scalar, Tree
from jaxnative._kernels.optim import moments
from jaxnative._kernels.optim.formula import Arrays, Coefficients, Formula, Leaf
from jaxnative.optim._base.optimizer import Optimizer, kernel_choice
from jaxnative.optim._groups import LearningRate
from jaxnative.optim._state.slots import Options, Slots


class AdagradState(NamedTuple):
    """The state of Adagrad, a stored format. ``sum`` adds up the squared gradients."""

    count: Array  # type: ignore[assignment]
    steps: Array
    sum: Tree
    compensation: Tree


def _update(x: Leaf, c: Coefficients) -> None:
    x["sum"] = moments.mean_square(x["sum"], x.grad, c)
    x.descend(c.step_size * x.grad / (moments.root(x["sum"], c) + c.eps))


def _per_parameter(c: Coefficients, step: Array) -> Arrays:
    return {"step_size": c.lr / (1 + (step - 1) * c.lr_decay)}


@dataclasses.dataclass(frozen=True)
class Adagrad(Optimizer[AdagradState]):
    """``torch.optim.Adagrad``: divides the gradient by the root of the sum of all its squares.

    ``init(params)`` gives the first state, and ``step(params, grads, state)`` the next parameters
    and state. ``Optimizer`` explains those, and the keywords that every rule takes.

    Args:
        lr: The learning rate, or a function of the number of earlier steps.
        lr_decay: After ``t`` steps, the rate is divided by ``1 + t * lr_decay``.
        weight_decay: The multiple of each parameter that is added to its gradient (an L2 penalty).
        initial_accumulator_value: Where the sum starts, in every group.
        eps: Added to the divisor, so that it is never 0.
        maximize: Ascend the gradient instead.

    >>> opt, params = optim.Adagrad(lr=0.25), jnp.ones(2)
    >>> params, state = opt.step(params, jnp.array([3.0, -3.0]), opt.init(params))
    >>> params, state.sum
    (Array([0.75, 1.25], dtype=float32), Array([9., 9.], dtype=float32))
    """

    lr: LearningRate = 1e-2
    lr_decay: Scalar = 0.0
    weight_decay: Scalar = 0.0
    initial_accumulator_value: Scalar = 0.0
    eps: Scalar = 1e-10
    foreach: bool | None = kernel_choice(None)
    _: dataclasses.KW_ONLY
    maximize: bool = False
    differentiable: bool = kernel_choice(False)
    fused: bool | None = kernel_choice(None)

    _slots = Slots(AdagradState, fills={"sum": "initial_accumulator_value"})
    _formula = Formula(_update, _per_parameter)

    @staticmethod
    def _terms(options: Options) -> dict[str, Any]:
        # A sum is a running average that gives the old value and the new a weight of 1 each.
        sums = moments.square_terms(1.0, options["eps"]) | {"one_minus_beta2": 1.0}
        return sums | {"lr_decay": options["lr_decay"]}
