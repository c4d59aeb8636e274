"""Reductions that XLA is slow at on CPU: maxima of integers, products, and sums of few terms.

Slices of a reduced axis are first combined element by element, which it does vectorise.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.reduction import Axes, count
from jaxnative._xla.cutting import CUTTABLE, can_slice, known_at_least
from jaxnative._xla.dispatch import Kernel, Variant

_SLICES = 16
FEWEST_FOLDED = 256
_MOST_TERMS = 32
_FEWEST_SUMS = 1 << 13


def max_of(function: Callable[..., Array], arrays: tuple[Array, ...], axes: Axes) -> Array:
    """The maximum over ``axes`` of an elementwise ``function``, which gives integers or bools."""
    return _max_of(*arrays, function=function, axes=axes)


def product(x: Array, axes: Axes) -> Array:
    """The product over ``axes``, in the dtype of ``x``."""
    return _product(x, axes=axes)


def total(x: Array, axes: Axes) -> Array:
    """The sum over ``axes``. Where the terms are few, XLA need not store ``x``."""
    return _total(x, axes=axes)


def _has_few_terms(x: Array, axes: Axes) -> bool:
    if len(axes) != 1 or not can_slice(x):
        return False
    terms, is_last = x.shape[axes[0]], axes[0] % x.ndim == x.ndim - 1
    # Along the last axis the slices are strided, which pays only if they are very few.
    return 0 < terms <= (4 if is_last else _MOST_TERMS) and x.size >= terms * _FEWEST_SUMS


_total: Kernel[Array] = Kernel(
    "short_sum",
    lambda x, axes: jnp.sum(x, axes),
    cpu=Variant(
        lambda x, axes: functools.reduce(jnp.add, jnp.unstack(x, axis=axes[0])),
        {f"many sums of few terms, and {CUTTABLE}": _has_few_terms},
    ),
)


def _folded_max(*arrays: Array, function: Callable[..., Array], axes: Axes) -> Array:
    axis = _axis_to_fold(arrays[0], axes)
    parts = map(function, *(_slices(x, axis) for x in arrays))
    return jnp.max(functools.reduce(jnp.maximum, parts), axes)


def _folded_product(x: Array, axes: Axes) -> Array:
    axis = _axis_to_fold(x, axes)
    *parts, last = _slices(x, axis)
    if overlap := -x.shape[axis] % last.shape[axis]:
        last = jnp.where(lax.broadcasted_iota(jnp.int32, last.shape, axis) < overlap, 1, last)
    return jnp.prod(functools.reduce(jnp.multiply, parts, last), axes, x.dtype)


_FOLDS = {"a long axis that is not sharded": lambda x, *_, axes, **__: _axis_to_fold(x, axes) >= 0}
_max_of = Kernel(
    "integer_max",
    lambda *arrays, function, axes: jnp.max(function(*arrays), axes),
    cpu=Variant(_folded_max, _FOLDS),
)
_product = Kernel(
    "prod", lambda x, axes: jnp.prod(x, axes, x.dtype), cpu=Variant(_folded_product, _FOLDS)
)


def _axis_to_fold(x: Array, axes: Axes) -> int:
    """The outermost that is long enough, which leaves the longest runs of memory, or else -1."""
    if not known_at_least(count(x, axes), FEWEST_FOLDED):
        return -1
    return min((i for i in axes if can_slice(x, i) and x.shape[i] >= _SLICES), default=-1)


def _slices(x: Array, axis: int) -> list[Array]:
    """Equal slices that cover ``axis``. The last may overlap its neighbour."""
    length = x.shape[axis]
    width = -(-length // _SLICES)
    starts = (min(start, length - width) for start in range(0, length, width))
    return [lax.slice_in_dim(x, start, start + width, axis=axis) for start in starts]
