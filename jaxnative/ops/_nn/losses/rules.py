"""What the losses share: their ``reduction``, and checks on their arguments."""

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import DType
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import require, require_or_mark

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


def nan_unless(valid: Array, rule: str, **argument: Array) -> Array:
    """Returns the one keyword argument, and requires ``valid``. A traced failure gives NaN."""
    [(name, value)] = argument.items()
    # A scalar option may only select a branch, so that its NaN would not reach the gradient. It
    # therefore marks the whole result.
    check = require if value.ndim else require_or_mark
    check(valid, f"{name} {rule}, got {{value}}", value=value)
    return value * jnp.where(valid, 1, jnp.nan)


def check_same_ndim(**arrays: Tensor) -> None:
    """Refuses arrays that would broadcast against each other's batch."""
    if len(set(map(jnp.ndim, arrays.values()))) > 1:
        described = ", ".join(f"{name} {jnp.shape(x)}" for name, x in arrays.items())
        raise ValueError(f"these shapes must have the same number of dimensions: {described}")
