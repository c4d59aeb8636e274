"""Plain arithmetic, spelled so that XLA does not rewrite it into something worse."""

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxnative._xla.platforms import on_cpu


def exact_quotient(a: Array, b: Array) -> Array:
    """``a / b``, correctly rounded.

    XLA turns division by a broadcast value into multiplication by its reciprocal, after which
    49 / 49 is not 1. A divisor that depends on the dividend is no longer a broadcast.
    """
    return a / jnp.where(jnp.isnan(a), a, b)


def as_dtype(x: Array, dtype: DTypeLike) -> Array:
    """``x.astype(dtype)``. XLA turns a product with cast bools into a choice, which drops NaN."""
    is_mask = x.dtype == jnp.bool_ and jnp.issubdtype(dtype, jnp.inexact)
    return (x.astype(jnp.uint8) if is_mask else x).astype(dtype)


def reciprocal_root(x: Array) -> Array:
    """``1 / sqrt(x)``. The choice stops XLA from making an rsqrt, which on CPU is slower."""
    return on_cpu(
        lambda x: 1 / jnp.where(jnp.isnan(x), x, jnp.sqrt(x)), lambda x: 1 / jnp.sqrt(x), x
    )


def nan_unless_finite(x: Array) -> Array:
    """0 for a finite element and NaN for any other.

    XLA's CPU back end sums this in one pass, whereas ``isfinite`` makes it store a mask.
    """
    return x - x
