"""Rectified Adam."""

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


class RAdamState(NamedTuple):
    """The state of RAdam, a stored format. Its moments are Adam's."""

    count: Array  # type: ignore[assignment]
    steps: Array
    exp_avg: Tree
    exp_avg_sq: Tree
    compensation: Tree


_SHORTEST = 5
"""Until the second moment averages more steps than this, it is not used."""


def _update(x: Leaf, c: Coefficients) -> None:
    x["exp_avg"] = moments.mean(x["exp_avg"], x.grad, c)
    x["exp_avg_sq"] = moments.mean_square(x["exp_avg_sq"], x.grad, c)
    divisor = jnp.where(c.length > _SHORTEST, moments.root(x["exp_avg_sq"], c) + c.eps, 1)
    x.descend(c.step_size * x["exp_avg"] / divisor)


def _per_parameter(c: Coefficients, step: Array) -> Arrays:
    limit = 2 / c.one_minus_beta2 - 1
    length = _rho(step, limit, c)
    now, at_last = (_variance_term(jnp.maximum(x, _SHORTEST)) for x in (length, limit))
    rectifier = jnp.sqrt(now / at_last * moments.square_bias(step, c))
    rate = c.lr / moments.mean_bias(step, c)
    return {"length": length, "step_size": jnp.where(length > _SHORTEST, rate * rectifier, rate)}


def _variance_term(length: Array) -> Array:
    return (length - 4) * (length - 2) / length


def _rho(step: Array, limit: Array, c: Coefficients) -> Array:
    """How many steps the second moment averages, in effect: the paper's rho.

    Early on, its definition subtracts two numbers near ``limit``, and in float32 leaves 3 digits.
    """
    half = jnp.minimum(-c.log_beta2 / 2, 1)
    early = step + _langevin(half) - step * _langevin(jnp.minimum(step * half, 1))
    bias = moments.square_bias(step, c)
    return jnp.where(step * half < 1, early, limit - 2 * step * (1 - bias) / bias)


def _langevin(x: Array) -> Array:
    """``coth(x) - 1 / x`` up to 1, by its continued fraction."""
    tail = jnp.full_like(x, 19)
    for odd in range(17, 1, -2):
        tail = odd + x * x / tail
    return x / tail


@dataclasses.dataclass(frozen=True)
class RAdam(Optimizer[RAdamState]):
    """``torch.optim.RAdam``: Adam that warms itself up, as its second moment becomes reliable.

    ``init(params)`` gives the first state, and ``step(params, grads, state)`` the next parameters
    and state. ``Optimizer`` explains those, and the keywords that every rule takes.

    Args:
        lr: The learning rate, or a function of the number of earlier steps.
        betas: The old value's share in the running averages of the gradient and of its square.
        eps: Added to the divisor, so that it is never 0.
        weight_decay: The multiple of each parameter that is added to its gradient (an L2 penalty).
        decoupled_weight_decay: Shrink the parameters by ``lr * weight_decay`` instead, as AdamW
            does.
        maximize: Ascend the gradient instead.

    >>> opt, params = optim.RAdam(lr=0.25, betas=(0.5, 0.999)), jnp.ones(2)
    >>> params, state = opt.step(params, jnp.array([3.0, -3.0]), opt.init(params))
    >>> params
    Array([0.25, 1.75], dtype=float32)
    """

    lr: LearningRate = 1e-3
    betas: tuple[Scalar, Scalar] = (0.9, 0.999)
    eps: Scalar = 1e-8
    weight_decay: Scalar = 0.0
    decoupled_weight_decay: bool = False
    _: dataclasses.KW_ONLY
    foreach: bool | None = kernel_choice(None)
    maximize: bool = False
    capturable: bool = kernel_choice(False)
    differentiable: bool = kernel_choice(False)

    _slots = Slots(RAdamState)
    _formula = Formula(_update, _per_parameter)

    @staticmethod
    def _terms(options: Options) -> dict[str, Any]:
        beta1, beta2 = options["betas"]
        return moments.mean_terms(beta1) | moments.square_terms(beta2, options["eps"])
