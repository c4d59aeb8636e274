"""``where``: a choice between two arrays, or the indices of the non-zero elements."""

from __future__ import annotations

from typing import Any, TypeAlias, overload

import jax.numpy as jnp
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import broadcast_shape
from jaxnative._core.dtypes import Kind, check_kind, index_dtype
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.sizes import Padded, capacity, deliver, padded
from jaxnative._core.types import Tensor, Tree
from jaxnative._core.value_checks import is_traced
from jaxnative._kernels.order.masks import SHORTEST_PACKED, true_positions
from jaxnative._kernels.reduce.extremes import is_nonzero
from jaxnative._kernels.sparse.coordinates import unravel
from jaxnative._xla.cutting import reaches
from jaxnative.ops._pointwise.clamping import unify

Found: TypeAlias = tuple[tuple[Padded, ...], Array]


def nonzero_indices(condition: Tensor, size: int | None, fill_value: Tree) -> Found:
    """For each dimension, the padded indices of the non-zero elements; and their number."""
    if size is None and reaches(getattr(condition, "size", 0), SHORTEST_PACKED):
        # Counting first spares the work on most of the padding.
        _, length = _find(condition, 0, fill_value)
        if not is_traced(length):
            size = min(1 << int(length).bit_length(), condition.size)
    return _find(condition, size, fill_value)


@compiled(name="where")
def _find(condition: Tensor, size: int | None, fill_value: Tree) -> Found:
    shape = condition.shape or (1,)
    fills = _fills(fill_value, len(shape))
    flat, length = true_positions(is_nonzero(condition).ravel(), capacity(size, condition.size))
    indices = jnp.unstack(unravel(flat.astype(index_dtype()), shape))
    return tuple(padded(i, length, fill) for i, fill in zip(indices, fills, strict=True)), length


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


@overload
def where(condition: Tensor, input: Tensor, other: Tensor) -> Array: ...
@overload
def where(
    condition: Tensor, *, size: int | None = ..., fill_value: Tree = ..., with_length: bool = ...
) -> Any: ...
@op(jit=False)
def where(
    condition: Tensor,
    input: Tensor | None = None,
    other: Tensor | None = None,
    *,
    size: int | None = None,
    fill_value: Tree = None,
    with_length: bool = False,
) -> Any:
    """Takes ``input`` where ``condition`` is true, and ``other`` elsewhere.

    Given only ``condition``, returns the indices of its non-zero elements, an array for each
    dimension. The keywords belong to that overload.

    Args:
        size: A fixed length for the indices, which ``jit`` and ``vmap`` need.
        fill_value: What pads them up to ``size``, if not 0: an int, or one for each dimension.
        with_length: Return ``(indices, length)``, where ``length`` is the number of non-zero
            elements. It exceeds ``size`` if some were dropped.

    >>> ops.where(jnp.array([True, False]), 1, 0.5)
    Array([1. , 0.5], dtype=float32)
    >>> ops.where(jnp.array([0, 5, 0, 5]), size=3, fill_value=-1)
    (Array([ 1,  3, -1], dtype=int32),)
    """
    if input is None and other is None:
        return deliver(*nonzero_indices(condition, size, fill_value), size, with_length)
    if size is not None or fill_value is not None or with_length:
        raise TypeError("size, fill_value and with_length cannot go with input and other")
    return _choose(condition, input, other)


@compiled(name="where")
def _choose(condition: Tensor, input: Tensor, other: Tensor) -> Array:
    if condition.dtype != jnp.uint8:  # PyTorch still takes its older mask type.
        check_kind(Kind.BOOL, condition=condition)
    broadcast_shape(condition=condition, input=input, other=other)
    chosen, otherwise = unify(input=input, other=other)
    return jnp.where(condition, chosen, otherwise)
