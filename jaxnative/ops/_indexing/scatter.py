"""Ops that write at given indices."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from jaxnative._core.dims import wrap_dim
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, index_dtype
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import require


@op(aten=["_index_copy"])
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Array:
    """Replaces slice ``index[i]`` of ``input`` along ``dim`` with slice ``i`` of ``source``.

    Under a transform, a slice whose index is negative or too large is dropped.

    >>> ops.index_copy(jnp.zeros(3), 0, jnp.array([2, 0]), jnp.array([7.0, 8.0]))
    Array([8., 0., 7.], dtype=float32)
    """
    axis = wrap_dim(dim, input.ndim)
    check_kind(Kind.INTEGER, index=index)
    if index.ndim > 1:
        raise IndexError(f"index must have at most 1 dimension, got shape {index.shape}")
    check_same_dtype(input=input, source=source)
    target, slices = jnp.atleast_1d(input), jnp.atleast_1d(source)
    shape = (*target.shape[:axis], index.size, *target.shape[axis + 1 :])
    if slices.shape != shape:
        raise ValueError(f"source must have shape {shape}, got {source.shape}")
    if slices.size == 0:
        return input
    length, places = target.shape[axis], index.astype(index_dtype())
    inside = (places >= 0) & (places < length)
    require(inside, f"index must be in [0, {length}), got {{index}}", IndexError, index=index)
    key = (*[slice(None)] * axis, jnp.where(inside, places, length).ravel())
    return target.at[key].set(slices, mode="drop").reshape(input.shape)
