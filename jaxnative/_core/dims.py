"""Dimension arguments and shapes."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.export import is_symbolic_dim

from jaxnative._core.dtypes import (
    Kind,
    check_kind,
)
from jaxnative._core.types import Dims, Tensor


def wrap_dim(dim: Any, ndim: int, name: str = "dim") -> int:
    """Returns ``dim`` as a position from 0. As in PyTorch, a 0-dim array has dims 0 and -1."""
    if type(dim) is not int:
        raise TypeError(f"{name} must be an int, got {dim!r}")
    count = max(ndim, 1)
    if not -count <= dim < count:
        raise IndexError(f"{name} must be in [{-count}, {count - 1}], got {dim}")
    return dim % count


def wrap_dims(dims: Dims, ndim: int, name: str = "dim") -> tuple[int, ...]:
    """Wraps each of ``dims``, keeps their order, and refuses a repeat."""
    wrapped = tuple(wrap_dim(dim, ndim, name) for dim in int_list(dims, name))
    if len(set(wrapped)) < len(wrapped):
        raise ValueError(f"{name} must not repeat a dimension, got {dims}")
    return wrapped


def reduction_axes(dims: Dims | None, ndim: int, name: str = "dim") -> tuple[int, ...]:
    """The sorted axes to reduce: all for None or an empty list, and none for a 0-dim array."""
    wrapped = () if dims is None else wrap_dims(dims, ndim, name)
    return tuple(axis for axis in range(ndim) if axis in wrapped or not wrapped)


def int_list(value: Dims, name: str, length: int | None = None) -> tuple[int, ...]:
    """Returns one int or several, symbolic too, as a tuple. With ``length``, one is repeated."""
    items = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(type(item) is int or is_symbolic_dim(item) for item in items):
        raise TypeError(f"{name} must be an int or a sequence of ints, got {value!r}")
    if length is None or len(items) == length:
        return items
    if len(items) != 1:
        raise ValueError(f"{name} must have 1 or {length} items, got {value}")
    return items * length


def size_list(value: Dims, name: str) -> tuple[int, ...]:
    """Like ``int_list``, and refuses a negative item."""
    items = int_list(value, name)
    if any(item < 0 for item in items):
        raise ValueError(f"{name} must not be negative, got {value}")
    return items


def broadcast_shape(**arrays: Tensor) -> tuple[int, ...]:
    """The shape that the named arrays broadcast to."""
    shapes = {name: jnp.shape(array) for name, array in arrays.items()}
    try:
        return tuple(jnp.broadcast_shapes(*shapes.values()))
    except ValueError:
        described = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"these shapes do not broadcast: {described}") from None


def check_shape(expected: Sequence[int | str], **arrays: Tensor) -> None:
    """Refuses any of the named arrays of another shape. A string names a size that is free."""
    for name, array in arrays.items():
        shape = jnp.shape(array)
        pairs = zip(expected, shape, strict=False)
        if len(shape) != len(expected) or any(not isinstance(e, str) and e != n for e, n in pairs):
            sizes = ", ".join(map(str, expected)) + ("," if len(expected) == 1 else "")
            raise ValueError(f"{name} must have shape ({sizes}), got {shape}")


def check_broadcasts_to(shape: Sequence[int], **arrays: Array) -> None:
    """Refuses any of the named arrays that does not expand to ``shape``."""
    for name, array in arrays.items():
        sizes = zip(reversed(array.shape), reversed(shape), strict=False)
        if array.ndim > len(shape) or any(own not in (1, size) for own, size in sizes):
            raise ValueError(f"{name} must broadcast to {tuple(shape)}, got shape {array.shape}")


def check_min_ndim(least: int, array: Array, name: str = "input") -> None:
    """Refuses an array of fewer than ``least`` dimensions."""
    if array.ndim < least:
        raise ValueError(f"{name} must have {least} or more dimensions, got shape {array.shape}")


def check_square(name: str, x: Array) -> None:
    """Refuses all but square matrices of floats or complex numbers."""
    check_kind(Kind.INEXACT, **{name: x})
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"{name} must hold square matrices, got shape {x.shape}")
