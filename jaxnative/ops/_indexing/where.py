"""``where``: a choice between two arrays, or the indices of the non-zero elements."""

from __future__ import annotations

from typing import Any, overload

import jax.numpy as jnp
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import broadcast_shape
from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.op import op
from jaxnative._core.types import Tensor, Tree
from jaxnative.ops._indexing.nonzero import nonzero
from jaxnative.ops._pointwise.clamping import unify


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
        return nonzero(
            condition, as_tuple=True, size=size, fill_value=fill_value, with_length=with_length
        )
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
