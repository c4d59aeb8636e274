"""Turns ATen's list of optional indices, which holds integers and masks, into places."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import broadcast_shape
from jaxnative._core.sizes import capacity
from jaxnative._core.value_checks import require
from jaxnative._kernels.indexing.places import Places, leading_axes, slices_at
from jaxnative.ops._indexing.bounds import check_index
from jaxnative.ops._indexing.nonzero import true_coordinates


class Entry(NamedTuple):
    """One array in the list."""

    name: str
    array: Array
    axes: range


class Located(NamedTuple):
    """What a list of indices picks.

    Attributes:
        valid: Whether the indices are in range, and broadcast.
        length: The last size of the shape that they broadcast to. A mask counts as a vector with
            an entry for each true element. Any places past this length are out of range.
        is_open: Whether masks alone decide that length.
    """

    places: Places
    valid: Array
    length: Array
    is_open: bool


def is_mask(index: Any) -> bool:
    """PyTorch still takes uint8, its older mask type."""
    return getattr(index, "dtype", None) in (jnp.bool_, jnp.uint8)


def entries_of(input: Array, indices: Sequence[Array | None]) -> list[Entry]:
    """The arrays among ``indices``, each with the axes of ``input`` that it indexes."""
    if not isinstance(indices, list | tuple) or all(index is None for index in indices):
        raise TypeError(f"indices must be a list or tuple with an array in it, got {indices!r}")
    entries, stop = [], 0
    for position, index in enumerate(indices):
        name, start = f"indices[{position}]", stop
        if index is not None and not isinstance(index, Array):
            raise TypeError(f"{name} must be an array or None, got {index!r}")
        stop += index.ndim if index is not None and is_mask(index) else 1
        if stop > input.ndim:
            raise IndexError(f"there are too many indices for an input of shape {input.shape}")
        if index is None:
            continue
        if is_mask(index) and (start == stop or index.shape != input.shape[start:stop]):
            raise IndexError(
                f"{name} is a mask of shape {index.shape}, which does not match input "
                f"{input.shape} from dimension {start}"
            )
        entries.append(Entry(name, index, range(start, stop)))
    return entries


def length_axis(input: Array, entries: Sequence[Entry]) -> int:
    """The axis of the values, counted from their end, along which a mask's elements lie."""
    axes = [axis for entry in entries for axis in entry.axes]
    return leading_axes(axes) + len(axes) - input.ndim - 1


def locate(input: Array, entries: Sequence[Entry], size: int | None) -> Located:
    """Resolves ``entries`` to places in ``input``.

    If masks alone decide the number of places, there is room for ``size`` of them, or by default
    for every element of the largest mask.
    """
    positions: dict[int, Array] = {}
    valid = jnp.asarray(True)
    integers = {name: array for name, array, _ in entries if not is_mask(array)}
    fixed = (1, *broadcast_shape(**integers))[-1]
    for name, array, [axis] in (entry for entry in entries if entry.name in integers):
        positions[axis], inside = check_index(name, array, input.shape[axis], wrap=True)
        valid &= inside
    length = jnp.asarray(fixed)
    masks = [entry for entry in entries if entry.name not in integers]
    if masks:
        most = functools.reduce(jax.core.max_dim, (mask.array.size for mask in masks))
        room = capacity(size, most) if fixed == 1 else fixed
        found = [true_coordinates(mask.array, room) for mask in masks]
        for mask, (_, count) in zip(masks, found, strict=True):
            fits = (count == 1) | (length == 1) | (count == length)
            message = f"{mask.name} has {{count}} true elements, but other indices have {{length}}"
            require(fits, message, IndexError, count=count, length=length)
            length, valid = jnp.where(length == 1, count, length), valid & fits
        is_real = valid & (lax.iota(length.dtype, room) < length)
        for mask, (coordinates, count) in zip(masks, found, strict=True):
            for axis, own in zip(mask.axes, coordinates, strict=True):
                own = jnp.where(count == 1, own[:1], own)
                positions[axis] = jnp.where(is_real, own, input.shape[axis])
    places = slices_at(input.shape, dict(sorted(positions.items())))
    return Located(places, valid, length, bool(masks) and fixed == 1)
