"""Functions of square matrices."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dims import check_square
from jaxnative._core.dtypes import (
    widen,
)
from jaxnative._core.op import alias, op
from jaxnative._core.types import Tensor
from jaxnative._kernels.linalg.matrix_exponential import matrix_exponential


@op(aliases={"A": "input"})
def linalg_matrix_exp(input: Tensor) -> Array:
    """The exponential of each square matrix.

    >>> ops.linalg_matrix_exp(jnp.array([[0.0, 3.0], [0.0, 0.0]]))
    Array([[1., 3.],
           [0., 1.]], dtype=float32)
    """
    check_square("input", input)
    exponential = jnp.exp if input.shape[-1] in (0, 1) else matrix_exponential
    result: Array = exponential(widen(input))
    return result.astype(input.dtype)


matrix_exp = alias(linalg_matrix_exp, "matrix_exp")
