"""Ops that read or write where a mask is true."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import broadcast_shape
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, index_dtype
from jaxnative._core.marks import mark_gradient_unless
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.sizes import Padded, capacity, padded, trim_padding
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.indexing.places import slices_at
from jaxnative._kernels.reduce.running import running_count
from jaxnative._xla.invariants import hoist_scalars
from jaxnative.ops._indexing.nonzero import compute_padded, true_coordinates
from jaxnative.ops._shape.repeating import broadcast_argument_like


def _broadcast(input: Array, mask: Array) -> tuple[Array, Array]:
    check_kind(Kind.BOOL, mask=mask)
    broadcast_shape(input=input, mask=mask)
    mask = mask | jnp.zeros_like(input, bool)  # Takes the shape and the sharding of both.
    return broadcast_argument_like("input", input, mask), mask


@op
def masked_fill(input: Tensor, mask: Tensor, value: Scalar) -> Array:
    """``input`` with ``value`` where the bools of ``mask`` are true. The two arrays broadcast.

    >>> ops.masked_fill(jnp.ones(2), jnp.array([False, True]), -jnp.inf)
    Array([  1., -inf], dtype=float32)
    """
    x, mask = _broadcast(input, mask)
    [value] = hoist_scalars(x.shape, scalar_as("value", value, x.dtype), cheap=True)
    return jnp.where(mask, broadcast_argument_like("value", value, x), x)


@op
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Array:
    """Puts the elements of ``source``, one after another, where ``mask`` is true.

    >>> ops.masked_scatter(jnp.zeros(3), jnp.array([True, False, True]), jnp.array([7.0, 8, 9]))
    Array([7., 0., 8.], dtype=float32)
    """
    check_same_dtype(input=input, source=source)
    x, mask = _broadcast(input, mask)
    seen = running_count(mask.ravel(), mask.size, index_dtype())
    message = f"source has {source.size} elements, but mask needs {{count}}"
    enough = seen[-1:] <= source.size
    require(enough, message, count=seen[-1:])
    places, valid = slices_at((source.size,), {0: seen.reshape(x.shape) - 1}), jnp.all(enough)
    values = places.read_checked(source.ravel(), valid)
    return jnp.where(mask, values, mark_gradient_unless(valid, x))


@op(jit=False)
def masked_select(
    input: Tensor,
    mask: Tensor,
    *,
    size: int | None = None,
    fill_value: Scalar = 0,
    with_length: bool = False,
) -> Any:
    """The elements of ``input`` where ``mask`` is true, as a vector. The two arrays broadcast.

    Args:
        size: A fixed length, which ``jit`` and ``vmap`` need. ``fill_value`` pads up to it.
        with_length: Return ``(result, length)``, where ``length`` is the number of elements that
            were chosen. It exceeds ``size`` if some were dropped.

    >>> ops.masked_select(jnp.array([7, 8, 9]), jnp.array([True, False, True]))
    Array([7, 9], dtype=int32)
    """
    found = compute_padded(lambda room: _select(input, mask, room, fill_value), size, input, mask)
    return trim_padding(*found, size, with_length)


@compiled(name="masked_select")
def _select(
    input: Tensor, mask: Tensor, size: int | None, fill_value: Scalar
) -> tuple[Padded, Array]:
    x, mask = map(jnp.ravel, _broadcast(input, mask))
    [positions], length = true_coordinates(mask, capacity(size, x.size))
    chosen = slices_at(x.shape, {0: positions}).read(x)
    return padded(chosen, length, scalar_as("fill_value", fill_value, x.dtype)), length
