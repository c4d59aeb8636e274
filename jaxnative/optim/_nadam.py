"""Adam with Nesterov's momentum."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnative._core.types import Scalar, Tree
from jaxnative._kernels.optim import moments
from jaxnative._kernels.optim.formula import Arrays, Coefficients, Formula, Leaf
from jaxnative.optim._base.optimizer import Optimizer, kernel_choice
from jaxnative.optim._groups import LearningRate
from jaxnative.optim._state.slots import Options, Slots


class NAdamState(NamedTuple):
    """The state of NAdam, a stored format. ``mu_product`` is a vector like ``steps``."""

    count: Array  # type: ignore[assignment]
    steps: Array
    mu_product: Array
    exp_avg: Tree
    exp_avg_sq: Tree
    compensation: Tree


def _update(x: Leaf, c: Coefficients) -> None:
    x["exp_avg"] = moments.mean(x["exp_avg"], x.grad, c)
    x["exp_avg_sq"] = moments.mean_square(x["exp_avg_sq"], x.grad, c)
    ahead = c.grad_weight * x.grad + c.mean_weight * x["exp_avg"]
    x.descend(ahead / (moments.root(x["exp_avg_sq"], c) * c.root_correction + c.eps))


def _per_parameter(c: Coefficients, step: Array, mu_product: Array) -> Arrays:
    now, following = (c.beta1 * (1 - jnp.exp(c.log_decay * t) / 2) for t in (step, step + 1))
    product = (mu_product * now).astype(jnp.float32)
    return {
        "mu_product": product,
        "grad_weight": c.lr * (1 - now) / (1 - product.astype(now.dtype)),
        "mean_weight": c.lr * following / (1 - product * following),
        "root_correction": 1 / jnp.sqrt(moments.square_bias(step, c)),
    }


@dataclasses.dataclass(frozen=True)
class NAdam(Optimizer[NAdamState]):
    """``torch.optim.NAdam``: Adam with Nesterov's momentum.

    ``init(params)`` gives the first state, and ``step(params, grads, state)`` the next parameters
    and state. ``Optimizer`` explains those, and the keywords that every rule takes.

    Args:
        lr: The learning rate, or a function of the number of earlier steps.
        betas: The old value's share in the running averages of the gradient and of its square.
        eps: Added to the divisor, so that it is never 0.
        weight_decay: The multiple of each parameter that is added to its gradient (an L2 penalty).
        momentum_decay: How fast the momentum rises from half of ``betas[0]`` to all of it.
        decoupled_weight_decay: Shrink the parameters by ``lr * weight_decay`` instead, as AdamW
            does.
        maximize: Ascend the gradient instead.

    >>> opt, params = optim.NAdam(lr=0.25, betas=(0.0, 0.75)), jnp.ones(2)
    >>> params, state = opt.step(params, jnp.array([3.0, -3.0]), opt.init(params))
    >>> params
    Array([0.75, 1.25], dtype=float32)
    """

    lr: LearningRate = 2e-3
    betas: tuple[Scalar, Scalar] = (0.9, 0.999)
    eps: Scalar = 1e-8
    weight_decay: Scalar = 0.0
    momentum_decay: Scalar = 4e-3
    decoupled_weight_decay: bool = False
    _: dataclasses.KW_ONLY
    foreach: bool | None = kernel_choice(None)
    maximize: bool = False
    capturable: bool = kernel_choice(False)
    differentiable: bool = kernel_choice(False)

    _slots = Slots(NAdamState, scalars={"mu_product": 1.0})
    _formula = Formula(_update, _per_parameter)

    @staticmethod
    def _terms(options: Options) -> dict[str, Any]:
        beta1, beta2 = options["betas"]
        own = {"beta1": beta1, "log_decay": math.log(0.96) * options["momentum_decay"]}
        return moments.mean_terms(beta1) | moments.square_terms(beta2, options["eps"]) | own
