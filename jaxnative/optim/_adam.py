"""Adam and AdamW."""

from __future__ import annotations

import dataclasses
from typing import Any

from jaxnative._core.types import Scalar
from jaxnative._kernels.optim import moments
from jaxnative._kernels.optim.adam import ADAM
from jaxnative.optim._base import Optimizer, kernel_choice
from jaxnative.optim._groups import LearningRate
from jaxnative.optim._slots import Options, Slots
from jaxnative.optim._state import AdamState, KahanAdamState


@dataclasses.dataclass(frozen=True)
class Adam(Optimizer[AdamState]):
    """``torch.optim.Adam``, with all that ``Optimizer`` has.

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

    >>> opt, params = optim.AdamW(lr=0.25, weight_decay=1.0), jnp.ones(2)
    >>> params, state = opt.step(params, jnp.zeros(2), opt.init(params))
    >>> params
    Array([0.75, 0.75], dtype=float32)
    """

    weight_decay: Scalar = 1e-2
    decoupled_weight_decay: bool = dataclasses.field(default=True, init=False, repr=False)
