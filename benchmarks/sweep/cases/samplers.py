"""Samplers."""

from typing import Any

import torch

from benchmarks.sweep.arrays import (
    INTS,
    ODD,
    POSITIVE,
    VECTOR,
    M,
    X,
)
from benchmarks.sweep.case import Case, case, near
from benchmarks.sweep.inputs import (
    Input,
    integers,
    normal,
    uniform,
)


def _filling(op: str, like: Input, *parameters: float) -> Case:
    def fill(x: torch.Tensor, *parameters: float) -> Any:
        return getattr(torch.empty_like(x), f"{op}_")(*parameters)

    return case(op, like, *parameters, pytorch=fill)


_RATES, _SHARES = uniform(0.1, 30, 300_000), uniform(0.05, 0.95, 300_000)
# PyTorch's derivatives of draws are off by up to 2%, and by more far out in a tail.
_ROUGH = near(5e-2)

CASES = [
    *(_filling(op, X) for op in ("uniform", "cauchy", "exponential", "log_normal")),
    *(_filling(op, normal(ODD)) for op in ("uniform", "exponential")),
    _filling("geometric", X, 0.1),
    _filling("random", INTS, 100),
    *(case("normal", 0.0, 1.0, (size,)) for size in (M, ODD, 300_001)),
    case("normal", VECTOR, POSITIVE),
    case("poisson", _RATES),
    case("poisson", uniform(0.1, 30, 300_001)),
    case("binomial", integers(1, 200, 300_000).to(torch.float32), _SHARES),
    case("standard_gamma", _RATES),
    case("standard_gamma", uniform(0.1, 30, 300_001)),
    case("sample_dirichlet", uniform(0.1, 10, 30_000, 10)),
    case("standard_gamma_grad", *[uniform(0.5, 10, 300_000)] * 2, check=_ROUGH),
    case("dirichlet_grad", _SHARES, uniform(1, 5, 300_000), uniform(6, 10, 300_000), check=_ROUGH),
]
