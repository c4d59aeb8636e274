"""Ops that find coordinates."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import size_list
from jaxnative._core.dtypes import Kind, check_kind, index_dtype
from jaxnative._core.marks import missing
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.sizes import Padded, capacity, padded, trim_padding
from jaxnative._core.types import Dims, Scalar, Tensor, Tree
from jaxnative._core.value_checks import is_traced, require
from jaxnative._kernels.order.masks import SHORTEST_PACKED, true_positions
from jaxnative._kernels.reduce.extremes import is_nonzero
from jaxnative._kernels.sparse.coordinates import unravel
from jaxnative._xla.cutting import known_at_least
from jaxnative._xla.host import to_host

R = TypeVar("R")
Found: TypeAlias = tuple[tuple[Padded, ...], Array]


def compute_padded(
    compute: Callable[[int | None], tuple[R, Array]], size: int | None, *arrays: Tensor
) -> tuple[R, Array]:
    """``compute(size)``, which gives a padded result and its length.

    With no ``size`` and a large array, an eager call first counts the entries, and so avoids most
    of the padding.
    """
    large = [x.size for x in arrays if known_at_least(getattr(x, "size", 0), SHORTEST_PACKED)]
    if size is None and large:
        _, length = compute(0)
        if not is_traced(length):
            count = int(to_host(length))
            size = min(1 << count.bit_length(), max(*large, count))
    return compute(size)


def true_coordinates(x: Array, room: int) -> tuple[tuple[Array, ...], Array]:
    """The coordinates of the first ``room`` non-zero elements, and the count of all."""
    flat, length = true_positions(is_nonzero(x).ravel(), room)
    flat = flat.astype(index_dtype())
    return (flat,) if x.ndim <= 1 else jnp.unstack(unravel(flat, x.shape)), length


@compiled(name="nonzero")
def _find(input: Tensor, size: int | None, fill_value: Tree) -> Found:
    coordinates, length = true_coordinates(input, capacity(size, input.size))
    pairs = zip(coordinates, _fills(fill_value, len(coordinates)), strict=True)
    return tuple(padded(each, length, fill) for each, fill in pairs), length


@compiled(name="nonzero")
def _find_rows(input: Tensor, size: int | None, fill_value: Tree) -> tuple[Padded, Array]:
    columns, length = _find(input, size, fill_value)
    rows = jnp.stack([column.array for column in columns], 1)
    return Padded(rows[:, : input.ndim], 0), length


def _fills(fill_value: Tree, ndim: int) -> list[Array]:
    several = isinstance(fill_value, list | tuple)
    given = fill_value if several else [0 if fill_value is None else fill_value] * ndim
    if len(given) != ndim:
        raise ValueError(f"fill_value must have an item for each of {ndim} dims, got {len(given)}")
    for fill in map(jnp.asarray, given):
        check_kind(Kind.INTEGER, fill_value=fill)
        if fill.ndim:
            raise TypeError(f"fill_value must hold numbers, got an array of shape {fill.shape}")
    return [scalar_as("fill_value", fill, index_dtype()) for fill in given]


@op(jit=False)
def nonzero(
    input: Tensor,
    *,
    as_tuple: bool = False,
    size: int | None = None,
    fill_value: Tree = None,
    with_length: bool = False,
) -> Any:
    """The coordinates of the non-zero elements, with a row for each in row-major order.

    Args:
        as_tuple: Return a vector for each dimension instead, as NumPy does.
        size: A fixed number of coordinates, which ``jit`` and ``vmap`` need.
        fill_value: What pads them up to ``size``, if not 0: an int, or one for each dimension.
        with_length: Return ``(coordinates, length)``, where ``length`` is the number of non-zero
            elements. It exceeds ``size`` if some were dropped.

    >>> ops.nonzero(jnp.array([[0, 5], [5, 0]]))
    Array([[0, 1],
           [1, 0]], dtype=int32)
    """
    find: Callable[..., tuple[Any, Array]] = _find if as_tuple else _find_rows
    found = compute_padded(lambda room: find(input, room, fill_value), size, input)
    return trim_padding(*found, size, with_length)


@op(jit=False)
def argwhere(
    input: Tensor, *, size: int | None = None, fill_value: Tree = None, with_length: bool = False
) -> Any:
    """``nonzero``, under NumPy's name for the form with rows.

    >>> ops.argwhere(jnp.array([0, 5, 0]))
    Array([[1]], dtype=int32)
    """
    return nonzero(input, size=size, fill_value=fill_value, with_length=with_length)


@op
def nonzero_static(input: Tensor, *, size: int, fill_value: Scalar = -1) -> Array:
    """The first ``size`` rows of ``nonzero``, padded with ``fill_value``.

    >>> ops.nonzero_static(jnp.array([0, 5, 0]), size=2)
    Array([[ 1],
           [-1]], dtype=int32)
    """
    return _find_rows(input, size, fill_value)[0].array


@op
def unravel_index(indices: Tensor, shape: Dims) -> tuple[Array, ...]:
    """For each dimension of ``shape``, the coordinates of the row-major positions ``indices``.

    >>> ops.unravel_index(jnp.array([1, 5]), (2, 3))
    (Array([0, 1], dtype=int32), Array([1, 2], dtype=int32))
    """
    check_kind(Kind.INTEGER, indices=indices)
    sizes, rest, coordinates = size_list(shape, "shape"), indices.astype(index_dtype()), []
    for size in reversed(sizes):
        rest, coordinate = jnp.divmod(rest, jax.core.max_dim(size, 1))
        coordinates.append(coordinate)
    # The number of elements need not fit the dtype, so the test is on what is left over.
    count = math.prod(sizes)
    inside = (rest == jnp.where(indices < 0, -1, 0)) & (count != 0)
    message = f"indices must be in [{-count}, {count}), got {{index}}"
    require(inside, message, IndexError, index=indices)
    return tuple(jnp.where(inside, x, missing(x.dtype)) for x in reversed(coordinates))
