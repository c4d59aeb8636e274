"""Samplers in float32. Streams differ, so the draws are compared with PyTorch's by distribution."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array
from scipy import stats

from benchmarks.harness import Contest, Jitted, Workload, tensors_of, torch_device
from jaxnative import ops

Sampler = Callable[..., Any]
_BANDS = 8


def same_distribution(order: Any) -> Callable[[Array, torch.Tensor], None]:
    """A two-sample test in each of several bands of the elements, taken in ``order``."""

    def check(result: Array, expected: torch.Tensor) -> None:
        draws, reference = np.asarray(result), expected.cpu().numpy()
        np.testing.assert_equal((draws.shape, draws.dtype), (reference.shape, reference.dtype))
        for band in np.array_split(order, _BANDS):
            chance = stats.ks_2samp(draws[band], reference[band], method="asymp").pvalue
            if not chance > 1e-6:
                raise AssertionError(f"the draws differ from PyTorch's, with p = {chance}")

    return check


def filling(ours: Sampler, stock: Sampler, pytorch: Sampler, scale: float) -> Contest:
    shape, key = (round(4_000_000 * scale),), jax.random.key(0)
    return Contest(
        jaxnative=Jitted(lambda key: ours(key, shape), key),
        stock=Jitted(lambda key: stock(key, shape, jnp.float32), key),
        pytorch=functools.partial(pytorch, shape, device=torch_device()),
        check=same_distribution(np.arange(shape[0])),
    )


def by_element(
    name: str, stock: Sampler, draw_parameters: Callable[..., list[Any]], scale: float
) -> Contest:
    values = draw_parameters(np.random.default_rng(0), round(300_000 * scale))
    key, parameters = jax.random.key(0), [jnp.asarray(value, jnp.float32) for value in values]
    return Contest(
        jaxnative=Jitted(getattr(ops, name), key, *parameters),
        stock=Jitted(lambda *args: stock(*args).astype(jnp.float32), key, *parameters),
        pytorch=functools.partial(
            getattr(torch, name, None) or getattr(torch, f"_{name}"), *tensors_of(parameters)
        ),
        check=same_distribution(np.argsort(np.prod(values, axis=0))),
    )


def row(name: str, build: Callable[..., Contest], *args: Any) -> Workload:
    return Workload("samplers", name, functools.partial(build, *args))


# The parameters lie on both sides of each sampler's switch of algorithm.
WORKLOADS = [
    row("uniform, 4M", filling, ops.uniform, jax.random.uniform, torch.rand),
    row(
        "normal, 4M",
        filling,
        lambda key, shape: ops.normal(key, 0.0, 1.0, shape),
        jax.random.normal,
        torch.randn,
    ),
    row(
        "standard_gamma, 300k shapes in [0.1, 10]",
        by_element,
        "standard_gamma",
        jax.random.gamma,
        lambda rng, n: [rng.uniform(0.1, 10, n)],
    ),
    row(
        "poisson, 300k rates in [0, 50]",
        by_element,
        "poisson",
        jax.random.poisson,
        lambda rng, n: [rng.uniform(0, 50, n)],
    ),
    row(
        "binomial, 300k counts to 200",
        by_element,
        "binomial",
        jax.random.binomial,
        lambda rng, n: [rng.integers(1, 201, n), rng.uniform(0, 1, n)],
    ),
]
