"""Plots how far AdamW moves weights in bfloat16, with and without ``kahan_sum``."""

import argparse
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from jaxnative import optim

STEPS, LR = 3000, 2e-5
RUNS: dict[str, tuple[str, dict[str, Any], str]] = {
    "float32": ("float32", {}, "k-"),
    "bfloat16, kahan_sum=True": ("bfloat16", {"kahan_sum": True}, "C1--"),
    "bfloat16, moment_dtype=float32": ("bfloat16", {"moment_dtype": "float32"}, "C2-"),
    "bfloat16": ("bfloat16", {}, "C0:"),
}


def distances(dtype: str, **options: Any) -> Array:
    """After each step of a linear regression, the weights' root mean square change."""
    draw = np.random.default_rng(0).standard_normal
    start, target = (jnp.asarray(draw((64, 16)) / 8, jnp.bfloat16).astype(dtype) for _ in range(2))
    opt = optim.AdamW(LR, **options)

    def loss(weights: Array, inputs: Array) -> Array:
        return jnp.mean((inputs @ weights - inputs @ target) ** 2, dtype=jnp.float32)

    def step(carry: Any, inputs: Array) -> tuple[Any, Array]:
        weights, state = opt.step(carry[0], jax.grad(loss)(carry[0], inputs), carry[1])
        change = weights.astype(jnp.float32) - start.astype(jnp.float32)
        return (weights, state), jnp.sqrt(jnp.mean(change**2))

    batches = jnp.asarray(draw((STEPS, 32, 64), np.float32), dtype)
    return jax.lax.scan(step, (start, opt.init(start)), batches)[1]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.half_precision", description=__doc__
    )
    parser.add_argument("chart", type=Path, help="an image file to draw in")
    chart = parser.parse_args().chart
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    for label, (dtype, options, style) in RUNS.items():
        moved = distances(dtype, **options)
        print(f"{label}: {moved[-1]:.5f}")
        axes.plot(np.arange(1, STEPS + 1), moved, style, label=label, linewidth=2)
    axes.set(xlabel=f"Steps of AdamW at a rate of {LR:g}", ylabel="Distance moved (RMS)")
    axes.legend(frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
