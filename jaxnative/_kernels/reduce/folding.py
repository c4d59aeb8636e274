"""Reductions that XLA does not vectorise on CPU: maxima of integers, and products.

Slices of a reduced axis are first combined element by element, which it does vectorise.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.reduction import Axes, count
from jaxnative._xla.cutting import may_cut, reaches
from jaxnative._xla.platforms import on_cpu

_SLICES = 16
_FEWEST_FOLDED = 256


def max_of(function: Callable[..., Array], arrays: tuple[Array, ...], axes: Axes) -> Array:
    """The maximum over ``axes`` of an elementwise ``function``, which gives integers or bools."""

    def plain(*arrays: Array) -> Array:
        return jnp.max(function(*arrays), axes)

    def folded(*arrays: Array) -> Array:
        parts = map(function, *(_slices(x, axis) for x in arrays))
        return jnp.max(functools.reduce(jnp.maximum, parts), axes)

    if (axis := _axis_to_fold(arrays[0], axes)) < 0:
        return plain(*arrays)
    return on_cpu(folded, plain, *arrays)


def product(x: Array, axes: Axes) -> Array:
    """The product over ``axes``, in the dtype of ``x``."""

    def plain(x: Array) -> Array:
        return jnp.prod(x, axes, x.dtype)

    def folded(x: Array) -> Array:
        *parts, last = _slices(x, axis)
        if overlap := -x.shape[axis] % last.shape[axis]:
            last = jnp.where(lax.broadcasted_iota(jnp.int32, last.shape, axis) < overlap, 1, last)
        return plain(functools.reduce(jnp.multiply, parts, last))

    if (axis := _axis_to_fold(x, axes)) < 0:
        return plain(x)
    return on_cpu(folded, plain, x)


def _axis_to_fold(x: Array, axes: Axes) -> int:
    """The outermost that is long enough, which leaves the longest runs of memory, or else -1."""
    if not reaches(count(x, axes), _FEWEST_FOLDED):
        return -1
    return min((i for i in axes if may_cut(x, i) and x.shape[i] >= _SLICES), default=-1)


def _slices(x: Array, axis: int) -> list[Array]:
    """Equal slices that cover ``axis``. The last may overlap its neighbour."""
    length = x.shape[axis]
    width = -(-length // _SLICES)
    starts = (min(start, length - width) for start in range(0, length, width))
    return [lax.slice_in_dim(x, start, start + width, axis=axis) for start in starts]
