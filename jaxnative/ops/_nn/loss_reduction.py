"""How every loss reads its ``reduction`` and applies it."""

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import DType

# In the order of ATen's codes.
_REDUCTIONS = ("none", "mean", "sum")


def reduction_name(
    reduction: str | int, size_average: bool | None = None, reduce: bool | None = None
) -> str:
    """Takes a name or ATen's code. Either of PyTorch's two older options overrides it."""
    if size_average is not None or reduce is not None:
        return "none" if reduce is False else "sum" if size_average is False else "mean"
    for code, name in enumerate(_REDUCTIONS):
        if reduction in (name, code):
            return name
    raise ValueError(f"reduction must be 'none', 'mean' or 'sum', got {reduction!r}")


def reduced(
    losses: Array, reduction: str | int, dtype: DType, weights: Array | None = None
) -> Array:
    """Reduces, and rounds to ``dtype``. With ``weights``, a mean divides by their sum."""
    name = reduction_name(reduction)
    if name == "none":
        return losses.astype(dtype)
    if name == "sum":
        return jnp.sum(losses).astype(dtype)
    return (jnp.mean(losses) if weights is None else jnp.sum(losses) / jnp.sum(weights)).astype(
        dtype
    )
