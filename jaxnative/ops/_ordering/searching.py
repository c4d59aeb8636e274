"""Searching for elements."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import Kind, check_kind, index_dtype
from jaxnative._core.marks import mark_unless
from jaxnative._core.op import op
from jaxnative._core.promotion import result_type
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.order.binary_search import insertion_points, is_among


@op
def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Array:
    """The indices at which the elements of ``input`` would keep ``sorted_sequence`` in order.

    Args:
        sorted_sequence: One sequence, or one along the last dimension for each row of ``input``.
        right: Whether an element goes after its equals. ``side="right"`` says the same.
        sorter: The indices that sort ``sorted_sequence``, if it is not sorted.

    >>> ops.searchsorted(jnp.array([1, 3, 3, 7]), jnp.array([3, 5]), side="right")
    Array([3, 3], dtype=int32)
    """
    if side not in (None, "left", "right"):
        raise ValueError(f"side must be 'left' or 'right', got {side!r}")
    if right and side == "left":
        raise ValueError("side is 'left', but right is True")
    shape = sorted_sequence.shape
    if not shape:
        raise ValueError("sorted_sequence must have at least one dimension, got shape ()")
    if len(shape) > 1 and shape[:-1] != input.shape[:-1]:
        raise ValueError(
            "sorted_sequence must be 1-D or match input in all but the last dimension, "
            f"got shapes {shape} and {input.shape}"
        )
    check_kind(Kind.ORDERED, sorted_sequence=sorted_sequence, input=input)
    dtype = result_type(sorted_sequence, input)
    check_kind(Kind.REAL, input=dtype)
    if sorter is not None:
        sorter, is_valid = _checked_sorter(sorter, shape)
    sequence, values = sorted_sequence.astype(dtype), input.astype(dtype)
    points = insertion_points(sequence, values, right or side == "right", sorter)
    points = points.astype(jnp.int32 if out_int32 else index_dtype())
    return points if sorter is None else mark_unless(is_valid, points)


def _checked_sorter(sorter: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Indices that are safe to read, and for each sequence whether they are those given."""
    check_kind(Kind.INTEGER, sorter=sorter)
    if sorter.shape != shape:
        raise ValueError(f"sorter must have sorted_sequence's shape {shape}, got {sorter.shape}")
    indices = sorter.astype(index_dtype())
    message = f"sorter must hold indices in [0, {shape[-1]}), got {{index}}"
    inside = (indices >= 0) & (indices < shape[-1])
    require(inside, message, IndexError, index=sorter)
    return jnp.where(inside, indices, 0), jnp.all(inside, -1, keepdims=len(shape) > 1)


@op
def bucketize(
    input: Tensor, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Array:
    """The bucket of each element. With ``right``, one on a boundary goes to the higher bucket.

    >>> ops.bucketize(jnp.array([0.5, 1.0, 9.0]), jnp.array([1.0, 2.0]))
    Array([0, 0, 2], dtype=int32)
    """
    if boundaries.ndim != 1:
        raise ValueError(f"boundaries must be 1-D, got shape {boundaries.shape}")
    check_kind(Kind.ORDERED, boundaries=boundaries)
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@op(aliases={"element": "elements", "test_element": "test_elements"})
def isin(
    elements: Tensor, test_elements: Tensor, *, assume_unique: bool = False, invert: bool = False
) -> Array:
    """Whether each of ``elements`` equals one of ``test_elements``. NaN equals nothing.

    Args:
        assume_unique: Has no effect.
        invert: Gives the opposite answers.

    >>> ops.isin(jnp.array([1, 2, 3]), jnp.array([3, 1])).tolist()
    [True, False, True]
    """
    check_kind(Kind.REAL, elements=elements, test_elements=test_elements)
    if test_elements.size == 0:
        return jnp.full_like(elements, invert, bool)
    dtype = result_type(elements, test_elements)
    found = is_among(elements.astype(dtype), test_elements.astype(dtype).ravel())
    return ~found if invert else found
