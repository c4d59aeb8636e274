"""Sums and products."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.dtypes import (
    Kind,
    check_kind,
    compute_dtype,
    kind_of,
)
from jaxnative._core.op import op
from jaxnative._core.reduction import reduce, total_dtype
from jaxnative._core.types import Tensor
from jaxnative._kernels.reduce.extremes import is_nonzero
from jaxnative._kernels.reduce.folding import product
from jaxnative.ops._dimension_names import takes_names


@takes_names
@op
def prod(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Array:
    """The product over ``dim``, or over everything, after a cast to ``dtype``.

    >>> ops.prod(jnp.array([200, 2], jnp.uint8))
    Array(400, dtype=int32)
    """
    target = total_dtype(input, dtype)
    if kind_of(target) == Kind.BOOL:
        return reduce(jnp.all, is_nonzero(input), dim, keepdim)
    return reduce(product, input, dim, keepdim, dtype=target)


@op
def trace(input: Tensor) -> Array:
    """The sum of a matrix's diagonal."""
    check_kind(Kind.NUMERIC, input=input)
    if input.ndim != 2:
        raise ValueError(f"input must be a matrix, got shape {input.shape}")
    dtype = total_dtype(input)
    # jnp.trace would read the whole matrix.
    steps = jnp.arange(min(input.shape))
    return jnp.sum(input[steps, steps], dtype=compute_dtype(dtype)).astype(dtype)
