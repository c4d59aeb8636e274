"""NumPy's advanced indexing, as ATen has it: a list with an array or None for each dimension."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype
from jaxnative._core.op import op
from jaxnative._core.promotion import may_be_number, scalar_as
from jaxnative._core.sizes import Padded, padded, trim_padding
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import require
from jaxnative._kernels.indexing.places import Places, slices_at
from jaxnative.ops._indexing.bounds import checked_write, positions_of
from jaxnative.ops._indexing.locating import Entry, entries_of, is_mask, length_axis, locate
from jaxnative.ops._indexing.masks import masked_fill
from jaxnative.ops._indexing.nonzero import compute_padded
from jaxnative.ops._shape.repeating import broadcast_argument, broadcast_argument_like


@op(jit=False, aten=["_unsafe_index"])
def index(
    input: Tensor,
    indices: Sequence[Tensor | None],
    *,
    size: int | None = None,
    fill_value: Scalar = 0,
    with_length: bool = False,
) -> Any:
    """``input[tuple(indices)]``, where None stands for ``:``.

    Args:
        indices: Arrays of integers, which broadcast, and masks. A mask covers as many dimensions
            as it has, and stands for the coordinates of its true elements.
        size: If masks alone decide a length, a fixed one, which ``jit`` and ``vmap`` then need.
            ``fill_value`` pads up to it.
        with_length: Return ``(result, length)``. ``length`` exceeds ``size`` if some were dropped.

    >>> ops.index(jnp.array([[1, 2, 3], [4, 5, 6]]), [None, jnp.array([-1, 0])])
    Array([[3, 1],
           [6, 4]], dtype=int32)
    """
    has_mask = isinstance(indices, list | tuple) and any(map(is_mask, indices))
    result, length = compute_padded(
        lambda room: _index(input, indices, room, fill_value), size, input if has_mask else None
    )
    if isinstance(result, Padded):
        return trim_padding(result, length, size, with_length)
    if size is not None or with_length:
        raise TypeError("size and with_length need a length that masks alone decide")
    return result


@compiled(name="index")
def _index(
    input: Tensor, indices: Sequence[Tensor | None], size: int | None, fill_value: Scalar
) -> tuple[Array | Padded, Array]:
    entries = entries_of(input, indices)
    places, valid, length, is_open = locate(input, entries, size)
    result = places.read_checked(input, valid)
    if not is_open:
        return result, length
    axis = result.ndim + length_axis(input, entries)
    fill = scalar_as("fill_value", fill_value, input.dtype)
    return padded(result, jnp.where(valid, length, result.shape[axis]), fill, axis), length


def _values_for(input: Array, values: Array) -> Array:
    if may_be_number(values):
        return scalar_as("values", values, input.dtype)
    check_same_dtype(input=input, values=values)
    return values


@op(aten=["_unsafe_index_put"])
def index_put(
    input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Array:
    """Writes ``values`` where ``index`` would read, or with ``accumulate`` adds them there.

    ``values`` is a number, or an array that broadcasts. Masks need no ``size``, under a transform
    either. Of repeated positions, any one may win.

    >>> x = jnp.array([1.0, -2.0, -3.0])
    >>> jax.jit(lambda x: ops.index_put(x, [x < 0], 0))(x)
    Array([1., 0., 0.], dtype=float32)
    """
    entries, values = entries_of(input, indices), _values_for(input, values)
    axis = length_axis(input, entries)
    given = values.shape[axis] if values.ndim >= -axis else 1
    if given == 1 and len(entries) == 1 and is_mask(entries[0].array):
        return _put_under_mask(input, entries[0], values, accumulate)
    places, valid, length, is_open = locate(input, entries, None if given == 1 else given)
    if is_open and given != 1:
        message = f"values has {given} entries, but the masks have {{length}} true elements"
        require(length == given, message, length=length)
        valid &= length == given
    values = broadcast_argument("values", values, places.shape)
    return checked_write(valid, places.add if accumulate else places.write, input, values)


def _put_under_mask(input: Array, mask: Entry, values: Array, accumulate: bool) -> Array:
    """Every true element gets the same values, so their positions need not be listed."""
    before, after = input.shape[: mask.axes.start], input.shape[mask.axes.stop :]
    chosen = mask.array.astype(bool).reshape(*mask.array.shape, *[1] * len(after))
    if values.ndim == 0 and not accumulate:
        return masked_fill(input, chosen, values)
    values = broadcast_argument("values", values, (*before, 1, *after))
    values = values.reshape(*before, *[1] * len(mask.axes), *after)
    values = broadcast_argument_like("values", values, input)
    return jnp.where(chosen, input + values if accumulate else values, input)


def _masked_places(
    input: Array, mask: Array, indices: Sequence[Array | None]
) -> tuple[Places, Array, Array]:
    """The places, the mask in their shape, and whether those that it keeps are in range."""
    check_kind(Kind.BOOL, mask=mask)
    positions = {}
    for name, array, axes in entries_of(input, indices):
        if is_mask(array):
            raise TypeError(f"{name} must hold integers, and not be a mask, got {array.dtype}")
        positions[axes[0]] = positions_of(name, array, input.shape[axes[0]], wrap=True)
    places = slices_at(input.shape, positions)
    mask = broadcast_argument("mask", mask, places.shape)
    valid = jnp.all(~mask | places.read(jnp.ones_like(input, bool), False))
    require(valid, f"indices must lie in shape {input.shape} where mask is true", IndexError)
    return places, mask, valid


@op
def unsafe_masked_index(
    input: Tensor, mask: Tensor, indices: Sequence[Tensor | None], fill: Scalar
) -> Array:
    """``index`` where ``mask`` is true. Elsewhere it is ``fill``, and the indices may be anything.

    >>> ops.unsafe_masked_index(jnp.arange(3), jnp.array([True, False]), [jnp.array([2, 9])], -1)
    Array([ 2, -1], dtype=int32)
    """
    places, mask, valid = _masked_places(input, mask, indices)
    return masked_fill(places.read_checked(input, valid), ~mask, fill)


@op
def unsafe_masked_index_put_accumulate(
    input: Tensor, mask: Tensor, indices: Sequence[Tensor | None], values: Tensor
) -> Array:
    """Adds ``values`` at ``indices`` where ``mask`` is true. Elsewhere they may be anything.

    >>> mask, index = jnp.array([True, False]), jnp.array([2, 9])
    >>> ops.unsafe_masked_index_put_accumulate(jnp.zeros(3), mask, [index], jnp.ones(2))
    Array([0., 0., 1.], dtype=float32)
    """
    places, mask, valid = _masked_places(input, mask, indices)
    values = broadcast_argument("values", _values_for(input, values), places.shape)
    return checked_write(valid, places.add, input, jnp.where(mask, values, jnp.zeros_like(values)))
