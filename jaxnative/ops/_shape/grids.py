"""Ops that list the ways of picking elements from vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_shape, size_list
from jaxnative._core.dtypes import check_same_dtype, index_dtype
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._kernels.indexing.places import slices_at
from jaxnative._kernels.indexing.subsets import subsets
from jaxnative.ops._shape.arguments import arrays_from_varargs, by_position, check_arrays
from jaxnative.ops._shape.repeating import broadcast_argument


@op(jit=False)
def meshgrid(*tensors: Tensor, indexing: str | None = None) -> tuple[Array, ...]:
    """Spreads each vector over a grid that has a dimension for each.

    Args:
        indexing: ``"ij"``, the default, keeps the dimensions in order. ``"xy"``, which is NumPy's
            default, swaps the first two.

    >>> ops.meshgrid(jnp.array([1, 2]), jnp.array([7, 8, 9]))[0]
    Array([[1, 1, 1],
           [2, 2, 2]], dtype=int32)
    """
    return _meshgrid(arrays_from_varargs(tensors), indexing)


@compiled(name="meshgrid")
def _meshgrid(tensors: Sequence[Tensor], indexing: str | None) -> tuple[Array, ...]:
    check_arrays(tensors)
    vectors = by_position(list(map(jnp.atleast_1d, tensors)))
    check_shape(("length",), **vectors)
    check_same_dtype(**vectors)
    if indexing not in (None, "ij", "xy"):
        raise ValueError(f"indexing must be 'ij' or 'xy', got {indexing!r}")
    lines = jnp.meshgrid(*vectors.values(), indexing=indexing or "ij", sparse=True)
    shape = jnp.broadcast_shapes(*(line.shape for line in lines))
    return tuple(
        broadcast_argument(name, line, shape) for name, line in zip(vectors, lines, strict=True)
    )


@op(jit=False)
def cartesian_prod(*tensors: Tensor) -> Array:
    """A row for each way of taking an element from each vector. One vector gives itself.

    >>> ops.cartesian_prod(jnp.array([1, 2]), jnp.array([7]))
    Array([[1, 7],
           [2, 7]], dtype=int32)
    """
    return _cartesian_prod(arrays_from_varargs(tensors))


@compiled(name="cartesian_prod")
def _cartesian_prod(tensors: Sequence[Tensor]) -> Array:
    check_arrays(tensors, 1)
    columns = [grid.ravel() for grid in _meshgrid(tensors, "ij")]
    return jnp.stack(columns, 1) if len(columns) > 1 else columns[0]


@op
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Array:
    """A row for each way of taking ``r`` elements of a vector, in the order of ``itertools``.

    >>> ops.combinations(jnp.array([1, 2, 3]))
    Array([[1, 2],
           [1, 3],
           [2, 3]], dtype=int32)
    """
    check_shape(("length",), input=input)
    size_list(r, "r")
    if is_symbolic_dim(input.size) or is_symbolic_dim(r):
        raise ValueError(f"the length of input and r must be known, got {input.size} and {r}")
    if r == 0:
        return jnp.zeros(0, input.dtype)
    # Taking i from the i-th position turns a rising row into one that may repeat.
    choices = input.size + r - 1 if with_replacement else input.size
    if math.comb(choices, r) > np.iinfo(index_dtype()).max:
        raise ValueError(f"there are too many ways of taking {r} of {input.size} elements")
    positions = subsets(choices, r)
    if with_replacement:
        positions -= lax.iota(positions.dtype, r)
    return slices_at(input.shape, {0: positions}, inside=True).read(input)
