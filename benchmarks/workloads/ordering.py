"""Sorting, selection, grouping and search."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch
from jax import Array, lax

from benchmarks.harness import Contest, Jitted, Workload, close, tensors_of
from jaxnative import ops

MILLION = 1_000_000
exactly = close(rtol=0, atol=0)


def normal(*shape: int) -> Array:
    return jnp.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))


def integers(high: int, *shape: int) -> Array:
    return jnp.asarray(np.random.default_rng(0).integers(high, size=shape, dtype=np.int32))


def sort(rows: int, length: int, scale: float) -> Contest:
    def stock(x: Array) -> Any:
        return lax.sort_key_val(x, lax.broadcasted_iota(jnp.int32, x.shape, 1))

    x = normal(rows, round(length * scale))
    pytorch = functools.partial(torch.sort, tensors_of(x), stable=True)
    return Contest(Jitted(ops.sort, x), Jitted(stock, x), pytorch, exactly)


def topk(make: Callable[..., Array], scale: float) -> Contest:
    x, k = make(64, round(50_000 * scale)), 50

    def check(result: Any, expected: Any) -> None:
        # PyTorch's choice among tied elements is unspecified.
        values, indices = result
        exactly([values, jnp.take_along_axis(x, indices, -1)], [expected.values] * 2)

    return Contest(
        Jitted(lambda x: ops.topk(x, k), x),
        Jitted(lambda x: lax.top_k(x, k), x),
        functools.partial(torch.topk, tensors_of(x), k),
        check,
    )


def quantile(scale: float) -> Contest:
    x = normal(round(MILLION * scale))
    pytorch = functools.partial(torch.quantile, tensors_of(x), 0.9)
    return Contest(Jitted(ops.quantile, x, 0.9), Jitted(jnp.quantile, x, 0.9), pytorch)


def unique(high: int, scale: float) -> Contest:
    x = integers(high, round(MILLION * scale))
    size = len(np.unique(x))
    return Contest(
        Jitted(lambda x: ops.unique(x, return_counts=True, size=size), x),
        Jitted(lambda x: jnp.unique(x, return_counts=True, size=size), x),
        functools.partial(torch.unique, tensors_of(x), return_counts=True),
        exactly,
    )


def searchsorted(scale: float) -> Contest:
    arrays = jnp.sort(normal(5000)), normal(round(MILLION * scale))
    pytorch = functools.partial(torch.searchsorted, *tensors_of(arrays))
    return Contest(
        Jitted(ops.searchsorted, *arrays), Jitted(jnp.searchsorted, *arrays), pytorch, exactly
    )


_BUILDERS: dict[str, Callable[[float], Contest]] = {
    "sort, 1M": functools.partial(sort, 1, MILLION),
    "sort, 1000 rows of 1000": functools.partial(sort, 1000, 1000),
    "topk float32, 50 of 64 x 50k": functools.partial(topk, normal),
    "topk int32, 50 of 64 x 50k": functools.partial(topk, functools.partial(integers, 2**31)),
    "quantile, 1M": quantile,
    "unique with counts, 1M int32 below 10k": functools.partial(unique, 10_000),
    "unique with counts, 1M int32 below 2^31": functools.partial(unique, 2**31),
    "searchsorted, 1M in 5000": searchsorted,
}
WORKLOADS = [Workload("ordering", name, build) for name, build in _BUILDERS.items()]
