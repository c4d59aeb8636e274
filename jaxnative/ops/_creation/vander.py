"""Vandermonde matrices."""

from __future__ import annotations

import functools

import jax.numpy as jnp
from jax import Array, lax
from jax.export import is_symbolic_dim

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dims import size_list
from jaxnative._core.dtypes import Kind, index_dtype, kind_of, widen
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._kernels.math.power import power
from jaxnative.ops._reductions import overflow

# A running product is faster than pow, but drifts from PyTorch's, which is kept in float64.
_LONGEST_UNROLLED = 32


@op
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Array:
    """A row of the powers 0 to ``N - 1`` for each element of a vector, highest first by default.

    >>> ops.vander(jnp.array([2, 3]), 3)
    Array([[4, 2, 1],
           [9, 3, 1]], dtype=int32)
    """
    if x.ndim != 1:
        raise ValueError(f"x must have 1 dimension, got shape {x.shape}")
    [count] = size_list(x.size if N is None else N, "N")
    dtype = x.dtype if kind_of(x.dtype) in Kind.INEXACT else index_dtype()
    powers = with_derivatives(functools.partial(_powers, count=count), _power_rule)
    result = powers(widen(x.astype(dtype))).astype(dtype)
    if overflow.product_may_overflow(x.dtype):
        result = overflow.require_near(_powers(overflow.as_estimates(x, dtype), count), result)
    return result if increasing else result[:, ::-1]


def _powers(x: Array, count: int) -> Array:
    base, exponents = x[:, None], jnp.arange(count)[None]
    if not is_symbolic_dim(count) and count <= _LONGEST_UNROLLED:
        powers = jnp.ones_like(base) + jnp.zeros_like(exponents, x.dtype)
        for step in range(1, count):
            powers = jnp.where(exponents >= step, powers * base, powers)
        return powers
    if kind_of(x.dtype) == Kind.FLOAT:
        return power(base, exponents.astype(x.dtype))
    _, powers = lax.scan(lambda last, _: (last * x, last), jnp.ones_like(x), length=count)
    return powers.T


def _power_rule(tangent: Array, powers: Array, x: Array) -> Array:
    lower = jnp.concatenate([jnp.zeros_like(powers[:, :1]), powers[:, :-1]], 1)
    return tangent[:, None] * (jnp.arange(powers.shape[1]).astype(x.dtype)[None] * lower)
