"""Ops that cut an array into a tuple of pieces."""

from __future__ import annotations

import itertools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.export import is_symbolic_dim

from jaxnative._core.dims import check_min_ndim, int_list, size_list
from jaxnative._core.op import alias, op
from jaxnative._core.types import Dims, Tensor
from jaxnative.ops._shape.slicing import existing_axis, slice_key

Pieces = tuple[Array, ...]

_ATEN_KEYWORDS = {"indices": "indices_or_sections", "sections": "indices_or_sections"}


def _check_count(count: int, input: Array, dim: int) -> None:
    if is_symbolic_dim(count):
        raise ValueError(
            f"the number of pieces must be known, but dim {dim} of {input.shape} gives {count}"
        )


@op
def split_with_sizes(input: Tensor, split_sizes: Dims, dim: int = 0) -> Pieces:
    """Pieces of the given sizes along ``dim``, which add up to its size.

    >>> ops.split_with_sizes(jnp.arange(3), [1, 2])
    (Array([0], dtype=int32), Array([1, 2], dtype=int32))
    """
    axis, sizes = existing_axis(input, dim), size_list(split_sizes, "split_sizes")
    if sum(sizes) != input.shape[axis]:
        raise ValueError(f"the sizes must add up to {input.shape[axis]}, got {split_sizes}")
    return tuple(lax.split(input, sizes, axis)) if sizes else ()


@op(aliases={"split_size": "split_size_or_sections"})
def split(tensor: Tensor, split_size_or_sections: Dims, dim: int = 0) -> Pieces:
    """Pieces of one size along ``dim``, with a shorter last one, or of each of a list of sizes.

    NumPy's ``split``, which takes a count or positions, is ``tensor_split``.

    >>> ops.split(jnp.arange(3), 2)
    (Array([0, 1], dtype=int32), Array([2], dtype=int32))
    """
    sizes = size_list(split_size_or_sections, "split_size_or_sections")
    if isinstance(split_size_or_sections, tuple):
        return split_with_sizes(tensor, sizes, dim)
    length, [size] = tensor.shape[existing_axis(tensor, dim)], sizes
    if length == 0:
        return (tensor,)
    if size == 0:
        raise ValueError(f"split_size_or_sections must be positive for a size of {length}, got 0")
    whole, rest = divmod(length, size)
    _check_count(whole, tensor, dim)
    return split_with_sizes(tensor, [size] * whole + [rest] * (rest != 0), dim)


@op
def chunk(input: Tensor, chunks: int, dim: int = 0) -> Pieces:
    """At most ``chunks`` pieces along ``dim``, of which only the last may be shorter.

    >>> [piece.size for piece in ops.chunk(jnp.arange(5), 4)]
    [2, 2, 1]
    """
    length = input.shape[existing_axis(input, dim)]
    if chunks <= 0:
        raise ValueError(f"chunks must be positive, got {chunks}")
    return (input,) * chunks if length == 0 else split(input, (length + chunks - 1) // chunks, dim)


@op(aliases={**_ATEN_KEYWORDS, "tensor_indices_or_sections": "indices_or_sections"})
def tensor_split(input: Tensor, indices_or_sections: Dims, dim: int = 0) -> Pieces:
    """That many pieces along ``dim``, with the longer first, or the pieces between some positions.

    ``indices_or_sections`` decides shapes, so it may be an array but cannot be traced.

    >>> [piece.size for piece in ops.tensor_split(jnp.arange(5), 4)]
    [2, 1, 1, 1]
    >>> [piece.size for piece in ops.tensor_split(jnp.arange(5), [1, -1])]
    [1, 3, 1]
    """
    length = input.shape[existing_axis(input, dim)]
    cuts = int_list(indices_or_sections, "indices_or_sections")
    if not isinstance(indices_or_sections, tuple):
        [count] = cuts
        if count <= 0:
            raise ValueError(f"the number of sections must be positive, got {count}")
        size, longer = divmod(length, count)
        if not is_symbolic_dim(longer):
            return split_with_sizes(input, [size + (i < longer) for i in range(count)], dim)
        cuts = tuple(i * size + jax.core.min_dim(i, longer) for i in range(1, count))
    spans = itertools.pairwise((None, *cuts, None))
    return tuple(input[slice_key(input, dim, start, end, 1)] for start, end in spans)


def _split_evenly(input: Array, indices_or_sections: Dims, axis: int) -> Pieces:
    check_min_ndim(axis + 1, input)
    pieces = tensor_split(input, indices_or_sections, axis)
    if isinstance(indices_or_sections, int) and input.shape[axis] % indices_or_sections != 0:
        raise ValueError(
            f"the number of sections must divide {input.shape[axis]}, got {indices_or_sections}"
        )
    return pieces


@op(aliases=_ATEN_KEYWORDS)
def hsplit(input: Tensor, indices_or_sections: Dims) -> Pieces:
    """``tensor_split`` along dimension 1, or along a vector. A count must divide the size.

    >>> [piece.shape for piece in ops.hsplit(jnp.zeros((3, 4)), 2)]
    [(3, 2), (3, 2)]
    """
    return _split_evenly(input, indices_or_sections, int(input.ndim > 1))


@op(aliases=_ATEN_KEYWORDS)
def vsplit(input: Tensor, indices_or_sections: Dims) -> Pieces:
    """``tensor_split`` of matrices along dimension 0. A count must divide the size.

    >>> [piece.shape for piece in ops.vsplit(jnp.zeros((3, 4)), [1])]
    [(1, 4), (2, 4)]
    """
    check_min_ndim(2, input)
    return _split_evenly(input, indices_or_sections, 0)


@op(aliases=_ATEN_KEYWORDS)
def dsplit(input: Tensor, indices_or_sections: Dims) -> Pieces:
    """``tensor_split`` along dimension 2. A count must divide the size.

    >>> [piece.shape for piece in ops.dsplit(jnp.zeros((1, 3, 4)), 2)]
    [(1, 3, 2), (1, 3, 2)]
    """
    return _split_evenly(input, indices_or_sections, 2)


@op
def unbind(input: Tensor, dim: int = 0) -> Pieces:
    """Each slice along ``dim``, without that dimension.

    >>> ops.unbind(jnp.array([[1, 2], [3, 4]]), 1)
    (Array([1, 3], dtype=int32), Array([2, 4], dtype=int32))
    """
    axis = existing_axis(input, dim)
    _check_count(input.shape[axis], input, dim)
    return jnp.unstack(input, axis=axis) if input.shape[axis] else ()


split_copy = alias(split, "split_copy")
split_with_sizes_copy = alias(split_with_sizes, "split_with_sizes_copy")
unbind_copy = alias(unbind, "unbind_copy")
unsafe_chunk = alias(chunk, "unsafe_chunk")
unsafe_split = alias(split, "unsafe_split")
unsafe_split_with_sizes = alias(split_with_sizes, "unsafe_split_with_sizes")
