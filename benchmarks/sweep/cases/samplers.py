"""Samplers."""

from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import Array, random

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


def _stock_multinomial(count: int, replace: bool) -> Any:
    def stock(key: Array, weights: Array) -> Array:
        def draw(key: Array, row: Array) -> Array:
            return random.choice(key, len(row), (count,), replace, row / jnp.sum(row))

        return jax.vmap(draw)(random.split(key, len(weights)), weights)

    return stock


_WEIGHTS = uniform(0, 1, 1000, 1000)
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
    case("rand", M, stock=lambda key: random.uniform(key, (M,))),
    case("randn", M, stock=lambda key: random.normal(key, (M,))),
    case("randint", 1000, (M,), stock=lambda key: random.randint(key, (M,), 0, 1000)),
    case("rand_like", X, stock=lambda key, x: random.uniform(key, x.shape)),
    case("randn_like", X, stock=lambda key, x: random.normal(key, x.shape)),
    case("randint_like", INTS, 1000, stock=lambda key, x: random.randint(key, x.shape, 0, 1000)),
    case("randperm", M // 10, stock=lambda key: random.permutation(key, M // 10)),
    case("bernoulli", _WEIGHTS, stock=lambda key, p: random.bernoulli(key, p).astype(p.dtype)),
    case(
        "bernoulli_",
        X,
        0.3,
        stock=lambda key, x: random.bernoulli(key, 0.3, x.shape).astype(x.dtype),
    ),
    *(
        case("multinomial", _WEIGHTS, count, replace, stock=_stock_multinomial(count, replace))
        for count, replace in ((1, False), (10, False), (100, True))
    ),
    case("poisson", _RATES),
    case("poisson", uniform(0.1, 30, 300_001)),
    case("binomial", integers(1, 200, 300_000).to(torch.float32), _SHARES),
    case("standard_gamma", _RATES),
    case("standard_gamma", uniform(0.1, 30, 300_001)),
    case("sample_dirichlet", uniform(0.1, 10, 30_000, 10)),
    case("standard_gamma_grad", *[uniform(0.5, 10, 300_000)] * 2, check=_ROUGH),
    case("dirichlet_grad", _SHARES, uniform(1, 5, 300_000), uniform(6, 10, 300_000), check=_ROUGH),
]
