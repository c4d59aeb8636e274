"""Histograms of a million float32 points in three dimensions."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch

from benchmarks.harness import Contest, Jitted, Workload, close
from jaxnative import interop, ops

BINS = [32, 32, 32]


def nearly_close(result: Any, expected: Any) -> None:
    """``jnp.linspace`` rounds another way, which takes a few points across an edge."""
    counts = expected.hist.numpy()
    assert np.abs(np.asarray(result[0]) - counts).sum() <= 1e-4 * counts.sum()
    close()(result[1], expected.bin_edges)


def contest(scale: float) -> Contest:
    values = np.random.default_rng(0).normal(size=(round(1_000_000 * scale), len(BINS)))
    points = jnp.asarray(values, jnp.float32)
    return Contest(
        jaxnative=Jitted(lambda points: ops.histogramdd(points, BINS), points),
        stock=Jitted(lambda points: jnp.histogramdd(points, BINS), points),
        # PyTorch has this op on the CPU only.
        pytorch=functools.partial(torch.histogramdd, interop.to_torch(points), BINS),
        check=close(rtol=0, atol=0),
        stock_check=nearly_close,
    )


WORKLOADS = [Workload("reductions", "histogramdd, 1M points in 32 x 32 x 32", contest)]
