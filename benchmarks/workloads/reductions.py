"""Reductions of float32 arrays, and the matrix exponential."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array

from benchmarks.harness import Contest, Jitted, Workload, close, tensors_of
from jaxnative import ops


def normal(*shape: int) -> Array:
    return jnp.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))


def whole_array(name: str, stock: Callable[[Array], Any], scale: float) -> Contest:
    x = normal(round(4_000_000 * scale))
    function, tensor = getattr(torch, name), tensors_of(x)
    # PyTorch's float32 norm drifts as the array grows: it is off by 0.3% at 40M elements.
    exact = function(tensor.double())
    return Contest(
        jaxnative=Jitted(getattr(ops, name), x),
        stock=Jitted(stock, x),
        pytorch=functools.partial(function, tensor),
        check=lambda result, _: close(rtol=1e-5)(result, exact),
    )


def segment_sum(shape: tuple[int, ...], segments: int, scale: float) -> Contest:
    rows, segments = round(shape[0] * scale), round(segments * scale)
    owners = np.random.default_rng(0).integers(segments, size=rows)
    data, lengths = normal(rows, *shape[1:]), jnp.asarray(np.bincount(owners, minlength=segments))

    def stock(data: Array, lengths: Array) -> Array:
        ids = jnp.repeat(jnp.arange(segments), lengths, total_repeat_length=rows)
        return jax.ops.segment_sum(data, ids, segments, indices_are_sorted=True)

    values, counts = tensors_of([data, lengths])
    return Contest(
        jaxnative=Jitted(lambda x, n: ops.segment_reduce(x, "sum", lengths=n), data, lengths),
        stock=Jitted(stock, data, lengths),
        pytorch=lambda: torch.segment_reduce(values, "sum", lengths=counts),
    )


def matrix_exp(scale: float) -> Contest:
    matrices = normal(round(200 * scale), 20, 20)
    return Contest(
        jaxnative=Jitted(ops.matrix_exp, matrices),
        stock=Jitted(jax.scipy.linalg.expm, matrices),
        pytorch=functools.partial(torch.matrix_exp, tensors_of(matrices)),
        # Entries reach several hundred, and the error of each is relative to the largest.
        check=close(atol=1e-3),
    )


def var_mean(x: Array) -> tuple[Array, Array]:
    return jnp.var(x, ddof=1), jnp.mean(x)


def std(x: Array) -> Array:
    return jnp.std(x, ddof=1)


row = functools.partial(Workload, "reductions")

WORKLOADS = [
    row("var_mean, 4M", functools.partial(whole_array, "var_mean", var_mean)),
    row("std, 4M", functools.partial(whole_array, "std", std)),
    row("norm, 4M", functools.partial(whole_array, "norm", jnp.linalg.norm)),
    row("segment sum, 1M in 10k segments", functools.partial(segment_sum, (1_000_000,), 10_000)),
    row("segment sum, 60k x 64 in 3k segments", functools.partial(segment_sum, (60_000, 64), 3000)),
    row("matrix_exp, 200 of 20 x 20", matrix_exp),
]
