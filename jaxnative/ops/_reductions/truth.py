"""Tests of all of an array's elements."""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import (
    Kind,
    kind_of,
)
from jaxnative._core.op import op
from jaxnative._core.promotion import result_type
from jaxnative._core.reduction import reduce
from jaxnative._core.types import Dims, Tensor
from jaxnative._kernels.math.float_bits import to_bits
from jaxnative._kernels.reduce.extremes import is_nonzero


def _truth(kernel: Callable[..., Array], input: Array, dim: Dims | None, keepdim: bool) -> Array:
    truths = is_nonzero(input)
    result = truths if dim == () else reduce(kernel, truths, dim, keepdim)
    return result.astype(jnp.uint8) if input.dtype == jnp.uint8 else result


@op
def all(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Array:
    """Whether no element is zero. uint8 gives uint8, and an empty ``dim`` reduces nothing.

    >>> ops.all(jnp.array([[1, 2], [0, 3]]), 1).tolist()
    [True, False]
    """
    return _truth(jnp.all, input, dim, keepdim)


@op
def any(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Array:
    """Whether some element is not zero. uint8 gives uint8, and an empty ``dim`` reduces nothing.

    >>> ops.any(jnp.array([[0, 0], [0, 3]]), 1).tolist()
    [False, True]
    """
    return _truth(jnp.any, input, dim, keepdim)


def _same(a: Array, b: Array) -> Array:
    """``a == b``, which unlike XLA's tells subnormals apart."""
    if kind_of(a.dtype) == Kind.COMPLEX:
        return _same(a.real, b.real) & _same(a.imag, b.imag)
    if kind_of(a.dtype) != Kind.FLOAT:
        return jnp.equal(a, b)
    return ((to_bits(a) == to_bits(b)) & ~jnp.isnan(a)) | ~(is_nonzero(a) | is_nonzero(b))


@op
def equal(input: Tensor, other: Tensor) -> Array:
    """Whether the shapes and all elements are equal, as a 0-dim bool array. NaN equals nothing.

    >>> bool(ops.equal(jnp.array([1, 2]), jnp.array([1.0, 2.0])))
    True
    """
    if input.shape != other.shape:
        return jnp.asarray(False)
    dtype = result_type(input, other)
    return jnp.all(_same(input.astype(dtype), other.astype(dtype)))
