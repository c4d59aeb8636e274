"""The diagonals and Vandermonde matrices of batches."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._xla.cutting import known_at_least
from jaxnative.ops._creation.vander import vander
from jaxnative.ops._shape.diagonals import diagonal


@op
def linalg_diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
    """Like ``ops.diagonal``, by default in the last two dimensions.

    >>> linalg.diagonal(jnp.arange(8).reshape(2, 2, 2))
    Array([[0, 3],
           [4, 7]], dtype=int32)
    """
    return diagonal(A, offset, dim1, dim2)


@op
def linalg_vander(x: Tensor, *, N: int | None = None) -> Array:
    """The ascending powers 0 to ``N - 1`` of each element. By default the matrices are square.

    >>> linalg.vander(jnp.array([2, 3]), N=3)
    Array([[1, 2, 4],
           [1, 3, 9]], dtype=int32)
    """
    check_kind(Kind.NUMERIC, x=x)
    x = jnp.atleast_1d(x)
    count = x.shape[-1] if N is None else N
    if known_at_least(2 - count, 1):
        raise ValueError(f"N must be 2 or more, got {count}")
    return vander(x.ravel(), count, True).reshape(*x.shape, count)
