"""The ``unique`` family, whose results' shapes depend on values."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import wrap_dim
from jaxnative._core.dtypes import Kind, check_kind, index_dtype
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.sizes import capacity, padded, trim_padding
from jaxnative._core.types import Scalar, Tensor, Tree
from jaxnative._kernels.order.grouping import consecutive_groups, sorted_groups


@op(jit=False)
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
    *,
    size: int | None = None,
    fill_value: Scalar | None = None,
    with_length: bool = False,
) -> Any:
    """The distinct elements, or slices along ``dim``, in ascending order whatever ``sorted`` is.

    Every NaN is distinct, and comes last. A value's gradient goes to its first occurrence.

    Args:
        return_inverse: Also return each element's index in the result.
        return_counts: Also return how often each value occurs.
        size: A fixed length for the values and counts, which ``jit`` and ``vmap`` need. Further
            values are dropped, though the inverse still refers to them.
        fill_value: What pads the values up to ``size``, if not the first. Counts are padded with 0.
        with_length: Return ``(result, length)``, where ``length`` is the number of distinct
            values. It exceeds ``size`` if some were dropped.

    >>> x = jnp.array([7, 2, 7, 7])
    >>> print(*ops.unique(x, return_counts=True))
    [2 7] [1 3]
    >>> print(*jax.jit(lambda x: ops.unique(x, size=3, fill_value=-1, with_length=True))(x))
    [ 2  7 -1] 2
    """
    result, length = _group(input, dim, False, return_inverse, return_counts, size, fill_value)
    return trim_padding(
        _asked_for(result, return_inverse, return_counts), length, size, with_length
    )


@op(jit=False)
def unique_consecutive(
    input: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
    *,
    size: int | None = None,
    fill_value: Scalar | None = None,
    with_length: bool = False,
) -> Any:
    """The first of each run of equal elements or slices. The arguments are those of ``unique``.

    >>> print(*ops.unique_consecutive(jnp.array([7, 7, 2, 7]), return_counts=True))
    [7 2 7] [2 1 1]
    """
    result, length = _group(input, dim, True, return_inverse, return_counts, size, fill_value)
    return trim_padding(
        _asked_for(result, return_inverse, return_counts), length, size, with_length
    )


@op(jit=False)
def _unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    *,
    size: int | None = None,
    fill_value: Scalar | None = None,
    with_length: bool = False,
) -> Any:
    """Like ``unique``, and returns ``(values, inverse)``. The inverse is empty unless asked for.

    >>> print(*ops._unique(jnp.array([7, 2, 7]), return_inverse=True))
    [2 7] [1 0 1]
    """
    result, length = _group(input, None, False, return_inverse, False, size, fill_value)
    return trim_padding(result[:2], length, size, with_length)


@op(jit=False)
def _unique2(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    size: int | None = None,
    fill_value: Scalar | None = None,
    with_length: bool = False,
) -> Any:
    """Like ``unique``, and returns ``(values, inverse, counts)``, empty where not asked for.

    >>> print(*ops._unique2(jnp.array([7, 2, 7]), return_counts=True))
    [2 7] [] [1 2]
    """
    result, length = _group(input, None, False, return_inverse, return_counts, size, fill_value)
    return trim_padding(result, length, size, with_length)


@op(jit=False)
def unique_dim(
    input: Tensor,
    dim: int,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    size: int | None = None,
    fill_value: Scalar | None = None,
    with_length: bool = False,
) -> Any:
    """Like ``unique`` along ``dim``, and always returns ``(values, inverse, counts)``.

    >>> print(*ops.unique_dim(jnp.array([[7, 2], [7, 2]]), 0))
    [[7 2]] [0 0] [2]
    """
    result, length = _group(input, _required(dim), False, True, True, size, fill_value)
    return trim_padding(result, length, size, with_length)


@op(jit=False)
def unique_dim_consecutive(
    input: Tensor,
    dim: int,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    size: int | None = None,
    fill_value: Scalar | None = None,
    with_length: bool = False,
) -> Any:
    """Like ``unique_consecutive`` along ``dim``; always returns ``(values, inverse, counts)``.

    >>> print(*ops.unique_dim_consecutive(jnp.array([7, 7, 2, 7]), 0))
    [7 2 7] [0 0 1 2] [2 1 1]
    """
    result, length = _group(input, _required(dim), True, True, True, size, fill_value)
    return trim_padding(result, length, size, with_length)


def unique_consecutive_triple(
    input: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
    *,
    size: int | None = None,
    fill_value: Scalar | None = None,
    with_length: bool = False,
) -> Any:
    """``unique_consecutive`` as ATen has it: three results, all filled if there is a ``dim``."""
    if dim is not None:
        return_inverse = return_counts = True
    result, length = _group(input, dim, True, return_inverse, return_counts, size, fill_value)
    return trim_padding(result, length, size, with_length)


def _required(dim: int | None) -> int:
    if dim is None:
        raise TypeError("dim must be an int, got None")
    return dim


def _asked_for(result: Tree, return_inverse: bool, return_counts: bool) -> Tree:
    values, inverse, counts = result
    extras = [inverse] * bool(return_inverse) + [counts] * bool(return_counts)
    return (values, *extras) if extras else values


@compiled(name="unique")
def _group(
    input: Tensor,
    dim: int | None,
    consecutive: bool,
    return_inverse: bool,
    return_counts: bool,
    size: int | None,
    fill_value: Scalar | None,
) -> tuple[Tree, Array]:
    """The padded ``(values, inverse, counts)``, and the number of groups."""
    check_kind(Kind.ORDERED, input=input)
    axis = 0 if dim is None else _slice_axis(input.shape, dim)
    slices = input.ravel() if dim is None else jnp.moveaxis(input, axis, 0)
    room = capacity(size, slices.shape[0])
    if consecutive:
        groups = consecutive_groups(slices, room)
    else:
        groups = sorted_groups(slices, room, need_inverse=return_inverse)

    fill = jnp.moveaxis(groups.values[:1], 0, axis)
    if fill_value is not None:
        fill = scalar_as("fill_value", fill_value, input.dtype)
    values = padded(jnp.moveaxis(groups.values, 0, axis), groups.length, fill, axis)
    inverse: Tree = jnp.zeros(0, index_dtype())
    counts: Tree = inverse
    if return_inverse:
        inverse = groups.inverse.astype(index_dtype()).reshape(input.shape if dim is None else -1)
    if return_counts:
        counts = padded(groups.counts.astype(index_dtype()), groups.length, 0)
    return (values, inverse, counts), groups.length


def _slice_axis(shape: tuple[int, ...], dim: int) -> int:
    if not shape:
        raise IndexError(f"dim is {dim}, but input has no dimensions")
    axis = wrap_dim(dim, len(shape))
    if 0 in shape[:axis] + shape[axis + 1 :]:
        raise ValueError(f"the slices along dim {dim} must not be empty, got shape {shape}")
    return axis
