"""Arrays that stand for smaller ones, whose sizes depend on values.

The real entries come first along each axis. ``lengths`` has their number, for each padded axis.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import Kind, index_dtype, kind_of
from jaxnative._core.marks import missing
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import is_traced, require
from jaxnative._xla.host import to_host

Lengths = Mapping[int, Any]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Padded:
    """A model's output under ``jit`` or ``vmap``, if its size depends on values.

    Attributes:
        array: The output, followed by zeros up to the largest size that it can have.
        lengths: For each axis that is padded, how many of its entries are real.
    """

    array: Array
    lengths: dict[int, Any]

    @property
    def mask(self) -> Array:
        """True at each real element of ``array``."""
        return jnp.broadcast_to(_is_real(self.array.shape, self.lengths), self.array.shape)

    def trim(self) -> Any:
        """The output at its own size. Under a transform that is not known, and it stays padded."""
        if any(map(is_traced, self.lengths.values())):
            return self
        if any(map(jnp.ndim, self.lengths.values())):
            raise ValueError("the results of vmap differ in size; trim each of them by itself")
        array = self.array
        for axis, length in self.lengths.items():
            stop = min(int(to_host(jnp.asarray(length))), array.shape[axis])
            array = lax.slice_in_dim(array, 0, stop, axis=axis)
        return array


def trim(x: Array, lengths: Lengths) -> Any:
    """``x`` without its padding. Under a transform, a ``Padded``."""
    return Padded(x, dict(lengths)).trim()


def _positions_along(shape: Sequence[int], axis: int) -> Array:
    column = [size if place == axis else 1 for place, size in enumerate(shape)]
    return lax.broadcasted_iota(index_dtype(), column, axis)


def _is_real(shape: Sequence[int], lengths: Lengths) -> Array:
    inside = (_positions_along(shape, axis) < length for axis, length in lengths.items())
    return functools.reduce(jnp.logical_and, inside, jnp.asarray(True))


def fill_padding(x: Array, lengths: Lengths, fill: Any = 0) -> Array:
    """``x`` with ``fill`` as its padding, through which no gradient passes, not even a NaN.

    For integers and bools, an infinite ``fill`` is their limit, and NaN the upper one.
    """
    if isinstance(fill, float) and not math.isfinite(fill) and kind_of(x.dtype) < Kind.FLOAT:
        least, most = (
            (0, 1) if x.dtype == bool else (jnp.iinfo(x.dtype).min, jnp.iinfo(x.dtype).max)
        )
        fill = least if fill < 0 else most
    return jnp.where(_is_real(x.shape, lengths), x, jnp.asarray(fill, x.dtype))


def resize_padding(x: Array, shape: Sequence[int]) -> Array:
    """``x`` cut to ``shape``, or continued with zeros."""
    widths = [(0, new - old, 0) for old, new in zip(x.shape, shape, strict=True)]
    return lax.pad(x, jnp.zeros((), x.dtype), widths)


def reshape_padded(x: Array, lengths: Lengths, shape: Sequence[int], new_lengths: Lengths) -> Array:
    """Lays the real elements of ``x`` out in an array of ``shape``, with ``new_lengths``."""
    sides = [(x.shape, lengths), (shape, new_lengths)]
    outer = {math.prod(sizes[:axis]) for sizes, axes in sides for axis in axes}
    if x.size == 0 or 0 in shape:
        return jnp.zeros(shape, x.dtype)
    if len(outer) == 1 and len(lengths) <= 1 and len(new_lengths) <= 1:
        # After the same outer axes, the real elements come first on both sides.
        [rows] = outer
        return resize_padding(x.reshape(rows, -1), (rows, math.prod(shape) // rows)).reshape(shape)
    flat = jnp.zeros((), index_dtype())
    for axis, size in enumerate(shape):
        flat = flat * new_lengths.get(axis, size) + _positions_along(shape, axis)
    coordinates: list[Array] = []
    for axis in reversed(range(x.ndim)):
        flat, coordinate = jnp.divmod(flat, jnp.maximum(lengths.get(axis, x.shape[axis]), 1))
        coordinates.insert(0, coordinate)
    return fill_padding(jnp.broadcast_to(x[tuple(coordinates)], shape), new_lengths)


def slice_padded(x: Array, dim: int, first: Any, length: Any, size: int, step: int = 1) -> Array:
    """``length`` entries along ``dim``, from ``first`` on, padded up to ``size``."""
    sources = first + step * jnp.arange(size, dtype=index_dtype())
    return fill_padding(jnp.take(x, sources, dim, mode="fill"), {dim % x.ndim: length})


def cat_padded(arrays: Sequence[Array], lengths: Sequence[Any], dim: int, size: int) -> Array:
    """Joins the first ``lengths`` entries of the arrays along ``dim``, and pads up to ``size``."""
    wanted = sources = jnp.arange(size, dtype=index_dtype())
    ends = list(itertools.accumulate(lengths))
    for x, length, end in zip(arrays, lengths, ends, strict=True):
        sources += jnp.where(wanted >= end, x.shape[dim] - length, 0)
    joined = jnp.concatenate(arrays, dim)
    return fill_padding(jnp.take(joined, sources, dim, mode="fill"), {dim: ends[-1]})


def positions(index: Array, lengths: Lengths, extent: Any, wraps: bool, fill: Any = 0) -> Array:
    """A padded ``index`` into ``extent`` entries, from 0 and with ``fill`` as its padding.

    An index that is out of range raises. Under a transform it is out of range of any array.

    Args:
        wraps: Whether a negative index counts from the end.
    """
    is_real = jnp.broadcast_to(_is_real(index.shape, lengths), index.shape)
    return _positions(index, is_real, jnp.asarray(extent), wraps, jnp.asarray(fill))


@compiled(name="index")
def _positions(index: Tensor, is_real: Tensor, extent: Tensor, wraps: bool, fill: Tensor) -> Array:
    position = jnp.where(index < 0, index + extent, index) if wraps else index
    is_inside = (position >= 0) & (position < extent)
    message = "{index} is out of range for an axis of {extent} entries"
    require(is_inside | ~is_real, message, IndexError, index=index, extent=extent)
    position = jnp.where(is_inside, position, missing(index.dtype))
    return jnp.where(is_real, position, fill).astype(index.dtype)
