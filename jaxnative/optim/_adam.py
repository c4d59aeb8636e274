"""Adam and AdamW."""

from __future__ import annotations

import dataclasses
from typing import Any

from jaxnative._core.types import Scalar
from jaxnative._kernels.optim import moments
from jaxnative._kernels.optim.adam import ADAM
from jaxnative.optim._base.optimizer import Optimizer, kernel_choice
from jaxnative.optim._groups import LearningRate
from jaxnative.optim._state import AdamState, KahanAdamState
from jaxnative.optim._state.slots import Options, Slots


@dataclasses.dataclass(frozen=True)
class Adam(Optimizer[AdamState]):
    """``torch.optim.Adam``: steps by the mean gradient over the root of the mean square.

    ``init(params)`` gives the first state, and ``step(params, grads, state)`` the next parameters
    and state. ``Optimizer`` explains those, and the keywords that every rule takes.

    Args:
        lr: The learning rate, or a function of the number of earlier steps.
        betas: The old value's share in the running averages of the gradient and of its square.
        eps: Added to the divisor, so that it is never 0.
        weight_decay: The multiple of each parameter that is added to its gradient (an L2 penalty).
        amsgrad: Divide by the largest second moment so far, and not by the present one.
        maximize: Ascend the gradient instead.
        decoupled_weight_decay: Shrink the parameters by ``lr * weight_decay`` instead, as AdamW
            does.

    >>> opt, params = optim.Adam(lr=0.1), jnp.ones(2)
    >>> params, state = opt.step(params, jnp.array([3.0, -3.0]), opt.init(params))
    >>> params
    Array([0.9, 1.1], dtype=float32)
    """

    lr: LearningRate = 1e-3
    betas: tuple[Scalar, Scalar] = (0.9, 0.999)
    eps: Scalar = 1e-8
    weight_decay: Scalar = 0.0
    amsgrad: bool = False
    _: dataclasses.KW_ONLY
    maximize: bool = False
    decoupled_weight_decay: bool = False
    foreach: bool | None = kernel_choice(None)
    capturable: bool = kernel_choice(False)
    differentiable: bool = kernel_choice(False)
    fused: bool | None = kernel_choice(None)

    _slots = Slots(AdamState, KahanAdamState, switches={"max_exp_avg_sq": "amsgrad"})
    _formula = ADAM

    @staticmethod
    def _terms(options: Options) -> dict[str, Any]:
        beta1, beta2 = options["betas"]
        return moments.mean_terms(beta1) | moments.square_terms(beta2, options["eps"])


@dataclasses.dataclass(frozen=True)
class AdamW(Adam):
    """``torch.optim.AdamW``: Adam whose weight decay shrinks the parameters directly.

    ``init(params)`` gives the first state, and ``step(params, grads, state)`` the next parameters
    and state. ``Optimizer`` explains those, and the keywords that every rule takes.

    Args:
        lr: The learning rate, or a function of the number of earlier steps.
        betas: The old value's share in the running averages of the gradient and of its square.
        eps: Added to the divisor, so that it is never 0.
        weight_decay: Each step first multiplies the parameters by ``1 - lr * weight_decay``.
        amsgrad: Divide by the largest second moment so far, and not by the present one.
        maximize: Ascend the gradient instead.

    >>> opt, params = optim.AdamW(lr=0.25, weight_decay=1.0), jnp.ones(2)
    >>> params, state = opt.step(params, jnp.zeros(2), opt.init(params))
    >>> params
    Array([0.75, 0.75], dtype=float32)
    """

    weight_decay: Scalar = 1e-2
    decoupled_weight_decay: bool = dataclasses.field(default=True, init=False, repr=False)
