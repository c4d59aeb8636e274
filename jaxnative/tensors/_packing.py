"""Puts arrays of different shapes into one buffer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxnative._core.arguments import admit_static
from jaxnative._core.compilation import compiled
from jaxnative._core.dims import size_list
from jaxnative._core.dtypes import DEFAULT_FLOAT, DType, Kind, canonical, index_dtype, kind_of
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import is_traced
from jaxnative._xla.host import to_host
from jaxnative.tensors._arrays import constant, read_array

Capacity: TypeAlias = int | Sequence[int | None] | None
"""The room in a component's first dimension, or in each. None stands for a default."""


def choose_capacity(capacity: Capacity, default: Sequence[int]) -> tuple[int, ...]:
    """A size for each dimension, from ``default`` where ``capacity`` has none."""
    given = admit_static("capacity", capacity)
    if given is None:
        return tuple(default)
    if not isinstance(given, tuple):
        given = (given, *default[1:])
    if len(given) != len(default):
        raise ValueError(f"capacity must suit components of rank {len(default)}, got {capacity}")
    pairs = zip(given, default, strict=True)
    return size_list([other if size is None else size for size, other in pairs], "capacity")


def component_slice(index: int, shape: Sequence[int]) -> tuple[Any, ...]:
    """Where component ``index`` lies in the buffer."""
    return (index, *map(slice, shape))


def resize(array: Array, shape: Sequence[int], fill: ArrayLike = 0) -> Array:
    """Cuts each dimension off, or extends it with ``fill``, at its end."""
    edges = [(0, new - old, 0) for new, old in zip(shape, array.shape, strict=True)]
    return lax.pad(array, jnp.asarray(fill, array.dtype), edges)


def pack(
    name: str,
    components: Sequence[Tensor],
    capacity: Capacity,
    multiple_of: int,
    dtype: DTypeLike | None,
) -> tuple[Array, Array]:
    """The buffer and the sizes of a nested tensor that holds ``components``."""
    if not isinstance(components, list | tuple):
        raise TypeError(f"{name} must be a list or a tuple, got {type(components).__name__}")
    arrays = [read_array(f"{name}[{index}]", x) for index, x in enumerate(components)]
    for index, array in enumerate(arrays):
        if array.ndim != arrays[0].ndim:
            raise ValueError(
                f"{name}[{index}] must have the rank of {name}[0], "
                f"got shapes {array.shape} and {arrays[0].shape}"
            )
    rank = arrays[0].ndim if arrays else _implied_rank(capacity)
    sizes = np.array([array.shape for array in arrays], index_dtype()).reshape(len(arrays), rank)
    room = _rounded(choose_capacity(capacity, sizes.max(0, initial=0).tolist()), multiple_of)
    for index in np.flatnonzero((sizes > room).any(1))[:1]:
        shape = arrays[index].shape
        raise ValueError(f"{name}[{index}] has shape {shape}, which exceeds the capacity {room}")

    if dtype is None:
        # An empty Python list says nothing of the dtype.
        typed = (
            x
            for x, given in zip(arrays, components, strict=True)
            if x.size or hasattr(given, "dtype")
        )
        dtype = next((x.dtype for x in typed), DEFAULT_FLOAT)
    stack = _stack_traced if any(map(is_traced, arrays)) else _stack_on_host
    return stack(arrays, room, canonical(dtype)), constant(sizes)


def _implied_rank(capacity: Capacity) -> int:
    return len(capacity) if isinstance(capacity, Sequence) else int(capacity is not None)


def _rounded(room: tuple[int, ...], multiple_of: int) -> tuple[int, ...]:
    step = admit_static("multiple_of", multiple_of)
    if type(step) is not int or step < 1:
        raise ValueError(f"multiple_of must be a positive int, got {multiple_of!r}")
    return (*(size + -size % step for size in room[:1]), *room[1:])


def _castable(array: Any, dtype: DType) -> Any:
    return array.real if kind_of(dtype) in Kind.REAL else array


def _stack_on_host(arrays: Sequence[Tensor], room: tuple[int, ...], dtype: DType) -> Array:
    """On the device, each new set of shapes would compile a program."""
    buffer = np.zeros((len(arrays), *room), dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        for index, array in enumerate(arrays):
            buffer[component_slice(index, array.shape)] = _castable(to_host(array), dtype)
    return constant(buffer)


@compiled
def _stack_traced(arrays: Sequence[Tensor], room: tuple[int, ...], dtype: DType) -> Array:
    return jnp.stack([resize(_castable(x, dtype).astype(dtype), room) for x in arrays])
