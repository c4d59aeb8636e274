"""Resilient backpropagation."""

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


class RpropState(NamedTuple):
    """The state of Rprop, a stored format. ``step_size`` is 0 before the first step."""

    count: Array  # type: ignore[assignment]
    steps: Array
    prev: Tree
    step_size: Tree
    compensation: Tree


def _update(x: Leaf, c: Coefficients) -> None:
    agreement = _sign(x.grad) * x["prev"]
    factor = jnp.where(agreement > 0, c.growth, jnp.where(agreement < 0, c.backoff, 1))
    size = jnp.maximum(jnp.where(c.step == 1, c.lr, x["step_size"]) * factor, c.least)
    # XLA would repeat a plain minimum in the later passes, and copy the slots to do so.
    x["step_size"] = jnp.where(size > c.most, c.most, size)
    x["prev"] = jnp.where(agreement < 0, 0, x.grad)
    x.descend(_sign(x["prev"]) * x["step_size"])


def _sign(x: Array) -> Array:
    """The sign, which as in PyTorch is 0 for NaN."""
    return jnp.where(x > 0, 1, jnp.where(x < 0, -1, jnp.zeros_like(x)))


def _per_parameter(c: Coefficients, step: Array) -> Arrays:
    return {"step": step}


@dataclasses.dataclass(frozen=True)
class Rprop(Optimizer[RpropState]):
    """``torch.optim.Rprop``: steps each element by its gradient's sign, with a size of its own.

    ``init(params)`` gives the first state, and ``step(params, grads, state)`` the next parameters
    and state. ``Optimizer`` explains those, and the keywords that every rule takes.

    Args:
        lr: The first step size. It has no later effect.
        etas: What a step size is multiplied by when the sign flips, and when it holds.
        step_sizes: The least and the greatest step size.
        maximize: Ascend the gradient instead.

    >>> opt, params = optim.Rprop(lr=0.25), jnp.ones(2)
    >>> params, state = opt.step(params, jnp.array([3.0, -3.0]), opt.init(params))
    >>> params
    Array([0.75, 1.25], dtype=float32)
    """

    lr: LearningRate = 1e-2
    etas: tuple[Scalar, Scalar] = (0.5, 1.2)
    step_sizes: tuple[Scalar, Scalar] = (1e-6, 50)
    _: dataclasses.KW_ONLY
    capturable: bool = kernel_choice(False)
    foreach: bool | None = kernel_choice(None)
    maximize: bool = False
    differentiable: bool = kernel_choice(False)

    _slots = Slots(RpropState)
    _formula = Formula(_update, _per_parameter)

    @staticmethod
    def _terms(options: Options) -> dict[str, Any]:
        (backoff, growth), (least, most) = options["etas"], options["step_sizes"]
        return {"backoff": backoff, "growth": growth, "least": least, "most": most}
