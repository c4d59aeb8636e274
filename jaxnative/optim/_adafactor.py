"""Adafactor."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.types import Scalar, Tree
from jaxnative._kernels.math.elementary import safe_sqrt
from jaxnative._kernels.optim import moments
from jaxnative._kernels.optim.formula import Arrays, Coefficients, Formula, Leaf
from jaxnative.optim._base.optimizer import Optimizer, kernel_choice
from jaxnative.optim._groups import LearningRate
from jaxnative.optim._options.checks import Check
from jaxnative.optim._options.hyperparameters import ADAFACTOR_EPS
from jaxnative.optim._state.slots import Options, Shape, Slots, refuse_complex, refuse_shard


class AdafactorState(NamedTuple):
    """The state of Adafactor, a stored format. Only a vector or scalar has ``variance``."""

    count: Array  # type: ignore[assignment]
    steps: Array
    group_sizes: Array
    row_var: Tree
    col_var: Tree
    variance: Tree
    compensation: Tree


def _shape_of(slot: str, shape: Shape) -> Shape | None:
    if len(shape) < 2:
        return shape if slot == "variance" else None
    return {"row_var": (*shape[:-1], 1), "col_var": (*shape[:-2], 1, shape[-1])}.get(slot)


def _mean(x: Array, axis: int | None = None) -> Array:
    """The mean, which is 0 if there are no elements."""
    total = jnp.sum(x, axis, keepdims=axis is not None)
    return total / jnp.maximum(float(x.size if axis is None else x.shape[axis]), 1)


def _update(x: Leaf, c: Coefficients) -> None:
    floor = float(jnp.finfo(x.dtype).eps) if c.eps1 is None else c.eps1
    square = x.grad * x.grad
    if "variance" in x:
        x["variance"] = variance = moments.interpolate(x["variance"], square, c.weight)
    else:
        x["row_var"] = moments.interpolate(x["row_var"], _mean(square, -1), c.weight)
        x["col_var"] = moments.interpolate(x["col_var"], _mean(square, -2), c.weight)
        variance = x["row_var"] / jnp.maximum(_mean(x["row_var"], -2), floor) * x["col_var"]
    update = x.grad * lax.rsqrt(jnp.maximum(variance, floor * floor))
    scale = jnp.fmax(safe_sqrt(_mean(x["param"] * x["param"])), c.eps2)
    excess = jnp.fmax(safe_sqrt(_mean(update * update)) / c.d, 1)
    x.descend(c.step_size * scale / excess * update)


def _per_parameter(c: Coefficients, step: Array) -> Arrays:
    return {"weight": step**c.beta2_decay, "step_size": jnp.minimum(c.lr, lax.rsqrt(step))}


@dataclasses.dataclass(frozen=True)
class Adafactor(Optimizer[AdafactorState]):
    """``torch.optim.Adafactor``: keeps a matrix's second moment as one row and one column.

    Every parameter must be real.

    ``init(params)`` gives the first state, and ``step(params, grads, state)`` the next parameters
    and state. ``Optimizer`` explains those, and the keywords that every rule takes.

    Args:
        lr: The largest step, as a share of the parameter's root mean square, or a function of the
            number of earlier steps. At step ``t`` it is at most ``1 / sqrt(t)``.
        beta2_decay: At step ``t``, the new squared gradient has the share ``t ** beta2_decay``.
        eps: The least root of a second moment (with None, the dtype's epsilon), and the least root
            mean square that a parameter counts as having.
        d: The root mean square to which an update is clipped, before it is scaled.
        weight_decay: Each step first multiplies the parameters by ``1 - lr * weight_decay``.
        maximize: Ascend the gradient instead.

    >>> opt, params = optim.Adafactor(lr=0.25), jnp.ones((4, 3))
    >>> params, state = opt.step(params, params, opt.init(params))
    >>> state.row_var.shape, state.col_var.shape
    ((4, 1), (1, 3))
    """

    lr: LearningRate = 1e-2
    beta2_decay: Scalar = -0.8
    eps: tuple[Scalar | None, Scalar] = (None, 1e-3)
    d: Scalar = 1.0
    weight_decay: Scalar = 0.0
    _: dataclasses.KW_ONLY
    foreach: bool | None = kernel_choice(None)
    maximize: bool = False

    _slots = Slots(AdafactorState, shape_of=_shape_of)
    _formula = Formula(_update, _per_parameter, elementwise=False)
    _checks: ClassVar[Mapping[str, Check]] = {"eps": ADAFACTOR_EPS}
    _decouples_decay = True

    @staticmethod
    def _terms(options: Options) -> dict[str, Any]:
        own = {name: options[name] for name in ("beta2_decay", "d")}
        return own | {"eps1": options["eps"][0], "eps2": options["eps"][1]}

    @staticmethod
    def _check_parameter(param: Array) -> None:
        refuse_complex(param)
        refuse_shard(param)
