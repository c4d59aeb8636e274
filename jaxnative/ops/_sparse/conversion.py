"""Conversion between arrays and sparse tensors."""

from __future__ import annotations

from typing import Any

from jax import Array

from jaxnative._core.op import op
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative.ops._shape.copies import clone
from jaxnative.tensors import SparseCOO
from jaxnative.tensors._sparse import (
    LAYOUTS,
    SparseTensor,
)


@op(jit=False)
def to_sparse(
    input: Tensor,
    sparse_dim: int | None = None,
    *,
    layout: str | None = None,
    blocksize: Dims | None = None,
    dense_dim: int | None = None,
    size: int | None = None,
    fill_value: Scalar = 0,
) -> Any:
    """Stores the elements of an array that are not zero, or changes a sparse tensor's layout.

    Args:
        sparse_dim: How many leading dimensions are sparse, if not all. ``dense_dim`` counts the
            others instead.
        layout: ``"sparse_coo"``, the default, ``"sparse_csr"`` or ``"sparse_csc"``.
        blocksize: Must be None, since there are no block layouts.
        size: The capacity of the result, which a transform needs. ``fill_value`` pads its values.

    >>> ops.to_sparse(jnp.array([0, 5, 0, 7])).indices
    Array([[1, 3]], dtype=int32)
    """
    if layout not in (None, *LAYOUTS) or blocksize is not None:
        raise ValueError(
            f"layout must be one of {tuple(LAYOUTS)} with no blocksize, "
            f"got {layout!r} and {blocksize}"
        )
    if sparse_dim is not None:
        if dense_dim is not None:
            raise TypeError(
                f"takes one of sparse_dim and dense_dim, got {sparse_dim} and {dense_dim}"
            )
        if not min(input.ndim, 1) <= sparse_dim <= input.ndim:
            raise ValueError(f"sparse_dim must be in [1, {input.ndim}], got {sparse_dim}")
        dense_dim = input.ndim - sparse_dim
    options = {"size": size, "fill_value": fill_value}
    if not isinstance(input, SparseTensor):
        cls: Any = LAYOUTS[layout or SparseCOO.layout]
        return cls.from_dense(input, dense_dim=dense_dim or 0, **options)
    if dense_dim not in (None, input.dense_dim):
        raise ValueError(
            f"input has {input.dense_dim} dense dimensions, and cannot get {dense_dim}"
        )
    return getattr(input, (layout or SparseCOO.layout).replace("sparse", "to"))(**options)


@op(jit=False)
def to_dense(input: Tensor) -> Array:
    """A sparse tensor as an array, in which entries at one index add up. An array is copied.

    >>> ops.to_dense(jaxnative.SparseCOO([[2, 0, 2]], [1, 2, 3], (4,)))
    Array([2, 0, 4, 0], dtype=int32)
    """
    return input.to_dense() if isinstance(input, SparseTensor) else clone(input)
