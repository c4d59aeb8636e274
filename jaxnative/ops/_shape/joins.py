"""Ops that join arrays."""

from __future__ import annotations

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxnative._core.containers import refuse_container
from jaxnative._core.dims import check_min_ndim, wrap_dim
from jaxnative._core.op import op
from jaxnative._core.promotion import result_type
from jaxnative._core.types import Tensor


@op(aten=["_cat"])
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Array:
    """Joins arrays along ``dim``, in their common dtype. One of shape ``(0,)`` joins any others.

    >>> ops.cat([jnp.array([1, 2]), jnp.array([0.5])])
    Array([1. , 2. , 0.5], dtype=float32)
    """
    if not isinstance(tensors, list | tuple) or not tensors:
        raise TypeError(f"tensors must be a non-empty list or tuple of arrays, got {tensors!r}")
    for position, tensor in enumerate(tensors):
        if not isinstance(tensor, Array):
            refuse_container(f"tensors[{position}]", tensor)
            raise TypeError(f"tensors[{position}] must be an array, got {tensor!r}")
        check_min_ndim(1, tensor, f"tensors[{position}]")
    dtype = result_type(*tensors)
    parts = {i: tensor.astype(dtype) for i, tensor in enumerate(tensors) if tensor.shape != (0,)}
    if not parts:
        return jnp.zeros(0, dtype)
    first = next(iter(parts.values()))
    axis = wrap_dim(dim, first.ndim)
    for position, part in parts.items():
        if part.ndim != first.ndim or _other_sizes(part, axis) != _other_sizes(first, axis):
            raise ValueError(
                f"tensors[{position}] must match shape {first.shape} in all but dimension {axis}, "
                f"got {part.shape}"
            )
    return jnp.concatenate(list(parts.values()), axis)


def _other_sizes(x: Array, axis: int) -> tuple[int, ...]:
    return x.shape[:axis] + x.shape[axis + 1 :]
