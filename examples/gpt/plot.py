"""The plot of a run's losses."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from examples.gpt.corpus import InputError


def plot_losses(
    train: ArrayLike,
    held_out: ArrayLike,
    path: Path,
    *,
    title: str,
    unit: str,
    baseline: tuple[str, float],
) -> None:
    """A held-out loss is NaN at a step where none was measured. ``baseline`` is one to beat."""
    train, held_out = np.asarray(train), np.asarray(held_out)
    steps, measured = np.arange(1, len(train) + 1), ~np.isnan(held_out)
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(steps, train, linewidth=0.6, alpha=0.6, label="training")
    axes.plot(steps[measured], held_out[measured], marker="o", markersize=4, label="held out")
    axes.axhline(baseline[1], color="gray", linestyle="--", label=f"{baseline[0]}, held out")
    axes.set(xlabel="step", ylabel=f"loss (nats a {unit})", title=title)
    axes.legend()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=120)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot save the plot as {path}: {error}") from None
