"""Muon: momentum, orthogonalized."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from jax import Array

from jaxnative._core.types import Scalar, Tree
from jaxnative._kernels.optim import moments
from jaxnative._kernels.optim.formula import Coefficients, Formula, Leaf
from jaxnative._kernels.optim.orthogonal import orthogonalize
from jaxnative.optim._base.optimizer import Optimizer
from jaxnative.optim._groups import LearningRate
from jaxnative.optim._options.checks import Check
from jaxnative.optim._options.hyperparameters import hyperparameter
from jaxnative.optim._state.slots import Options, Slots, refuse_complex, refuse_shard


class MuonState(NamedTuple):
    """The state of Muon, a stored format. ``momentum_buffer`` averages the gradients."""

    count: Array  # type: ignore[assignment]
    steps: Array
    momentum_buffer: Tree
    compensation: Tree


def _update(x: Leaf, c: Coefficients) -> None:
    x["momentum_buffer"] = direction = moments.mean(x["momentum_buffer"], x.grad, c)
    if c.nesterov:
        direction = moments.interpolate(x.grad, direction, c.momentum)
    rows, columns = direction.shape
    if c.adjust_lr_fn == "match_rms_adamw":
        gain = 0.2 * math.sqrt(max(rows, columns))
    else:
        gain = math.sqrt(max(1, rows / max(columns, 1)))
    orthogonal = orthogonalize(direction, c.ns_coefficients, c.eps, c.ns_steps)
    x.descend(c.lr * gain * orthogonal.astype(direction.dtype))


@dataclasses.dataclass(frozen=True)
class Muon(Optimizer[MuonState]):
    """``torch.optim.Muon``: steps by the mean gradient, made nearly orthogonal.

    Every parameter must be a real matrix. The orthogonalization rounds to bfloat16.

    ``init(params)`` gives the first state, and ``step(params, grads, state)`` the next parameters
    and state. ``Optimizer`` explains those, and the keywords that every rule takes.

    Args:
        lr: The learning rate, or a function of the number of earlier steps.
        weight_decay: Each step first multiplies the parameters by ``1 - lr * weight_decay``.
        momentum: The old value's share in the running average of the gradient.
        nesterov: Mix the gradient into that average once more, which looks a step ahead.
        ns_coefficients: Those of the odd quintic that each Newton-Schulz iteration applies to the
            singular values.
        eps: The least norm that the matrix is divided by before the iterations.
        ns_steps: How many iterations there are.
        adjust_lr_fn: How the rate depends on the shape. With None or ``"original"`` it is
            multiplied by ``sqrt(max(1, rows / columns))``, and with ``"match_rms_adamw"`` by ``0.2
            * sqrt(max(rows, columns))``.

    >>> opt, params = optim.Muon(lr=0.1), jnp.ones((1, 2))
    >>> params, state = opt.step(params, jnp.array([[3.0, -3.0]]), opt.init(params))
    >>> jnp.sign(params - 1)
    Array([[-1.,  1.]], dtype=float32)
    """

    lr: LearningRate = 1e-3
    weight_decay: Scalar = 0.1
    momentum: Scalar = 0.95
    nesterov: bool = True
    ns_coefficients: tuple[Scalar, Scalar, Scalar] = (3.4445, -4.775, 2.0315)
    eps: Scalar = 1e-7
    ns_steps: int = 5
    adjust_lr_fn: str | None = None

    _slots = Slots(MuonState)
    _formula = Formula(_update, elementwise=False)
    _checks: ClassVar[Mapping[str, Check]] = {"eps": hyperparameter()}
    _decouples_decay = True

    @staticmethod
    def _terms(options: Options) -> dict[str, Any]:
        names = "momentum", "nesterov", "ns_coefficients", "eps", "ns_steps", "adjust_lr_fn"
        return moments.mean_terms(options["momentum"]) | {name: options[name] for name in names}

    @staticmethod
    def _check_parameter(param: Array) -> None:
        if param.ndim != 2:
            raise ValueError(f"a parameter must be a matrix, got shape {param.shape}")
        refuse_complex(param)
        refuse_shard(param)
