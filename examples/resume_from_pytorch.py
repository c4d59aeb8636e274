"""Trains in PyTorch, and then continues in both PyTorch and JAX. Needs torch."""

import argparse
import functools
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array
from matplotlib.figure import Figure

from jaxnative import export, interop, optim

MOVE_AT, STEPS = 50, 150
MAX_NORM = 1.0


def decay(step: int) -> float:
    """The factor on the learning rate."""
    return min(step / 10, 1 / (1 + step / 100))


def batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
    inputs = torch.randn(64, 4, generator=torch.Generator().manual_seed(step))
    return inputs, torch.sin(inputs).sum(1, keepdim=True) / math.sqrt(2)


class TorchRun:
    def __init__(self) -> None:
        torch.manual_seed(0)
        self.model = torch.nn.Sequential(
            torch.nn.Linear(4, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1)
        )
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.model.parameters() if p.ndim == 2]},
            {"params": [p for p in self.model.parameters() if p.ndim == 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, lr=1e-2, weight_decay=0.1, amsgrad=True)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, decay)
        self.scaler = torch.amp.GradScaler("cpu", growth_interval=20)

    def step(self, inputs: torch.Tensor, targets: torch.Tensor) -> float:
        self.optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(self.model(inputs), targets)
        self.scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), MAX_NORM)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.scheduler.step()
        return loss.item()


def continue_in_jax(source: TorchRun) -> list[float]:
    model = export.from_torch(source.model, batch(0)[:1])
    params, buffers, opt, state, scaler = interop.run_from_torch(
        source.model, source.optimizer, source.scheduler, source.scaler, steps=STEPS
    )

    def loss_of(params: dict[str, Array], inputs: Array, targets: Array) -> Array:
        return jnp.mean((model.apply(params, buffers, inputs)[0] - targets) ** 2)

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(params: Any, state: optim.AdamState, scaler: optim.GradScaler, batch: Any) -> Any:
        grads = jax.grad(lambda p: scaler.scale(loss_of(p, *batch)))(params)
        stepped = scaler.step(opt, params, grads, state, max_grad_norm=MAX_NORM)
        return *stepped[:3], loss_of(params, *batch)

    losses = []
    for index in range(MOVE_AT, STEPS):
        params, state, scaler, loss = step(params, state, scaler, interop.from_torch(batch(index)))
        losses.append(float(loss))
    return losses


def compare(plot: Path) -> float:
    """Plots both runs, and returns the largest difference between their losses."""
    run = TorchRun()
    torch_losses = [run.step(*batch(index)) for index in range(MOVE_AT)]
    jax_losses = continue_in_jax(run)
    torch_losses += [run.step(*batch(index)) for index in range(MOVE_AT, STEPS)]
    difference = np.subtract(jax_losses, torch_losses[MOVE_AT:])

    figure = Figure(figsize=(7, 5), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    top.semilogy(torch_losses, label="PyTorch")
    top.semilogy(range(MOVE_AT, STEPS), jax_losses, "--", label=f"jaxnative, from step {MOVE_AT}")
    top.set(ylabel="loss")
    top.legend()
    bottom.plot(range(MOVE_AT, STEPS), difference)
    bottom.set(xlabel="step", ylabel="difference")
    plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(plot, dpi=120)
    return float(np.abs(difference).max())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        prog="python -m examples.resume_from_pytorch", description=__doc__
    )
    parser.add_argument("--plot", type=Path, default=Path("out/resume.png"), metavar="FILE")
    plot = parser.parse_args().plot
    print(f"The losses differ by at most {compare(plot):.1e}. Saved the plot as {plot}.")
