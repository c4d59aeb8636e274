"""The rule for an index that is out of range.

An eager call raises ``IndexError``. Under a transform, a read gives ``missing``. A write is
dropped, and leaves ``missing`` at the start of the result. Both put NaN in the gradient.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.errors import InconclusiveDimensionOperation

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dtypes import Kind, check_kind, index_dtype
from jaxnative._core.marks import mark_gradient_unless, missing
from jaxnative._core.value_checks import require
from jaxnative._kernels.indexing.places import slices_at
from jaxnative._kernels.reduce.folding import max_of
from jaxnative._xla.cutting import can_slice


class Checked(NamedTuple):
    """An index that has been checked."""

    positions: Array
    """From 0, in the index dtype. One that was out of range is the length of the axis."""
    valid: Array
    """Whether all were in range."""


def check_index(name: str, index: Array, length: int, *, wrap: bool = False) -> Checked:
    """Requires each of ``index`` to lie in an axis. With ``wrap``, -1 is the last position."""
    positions = positions_of(name, index, length, wrap=wrap)
    if index.size == 0:
        return Checked(positions, jnp.asarray(True))
    # As unsigned integers, indices below the range wrap to large ones, so one maximum checks both
    # ends.
    unsigned = jnp.dtype(f"u{positions.dtype.itemsize}")
    size = jnp.asarray(length).astype(unsigned)
    below = size if wrap and _is_signed(index) else jnp.zeros_like(size)
    worst = max_of(lambda x: x.astype(unsigned) + below, (index,), tuple(range(index.ndim)))
    valid = worst < below + size
    message = f"{name} must be in [{-length if wrap else 0}, {length}), got {{index}}"
    require(valid, message, IndexError, index=(worst - below).astype(index.dtype))
    return Checked(positions, valid)


def positions_of(name: str, index: Array, length: int, *, wrap: bool = False) -> Array:
    """The ``positions`` of ``check_index``, unchecked. One out of range becomes ``length``."""
    check_kind(Kind.INTEGER, **{name: index})
    positions = index.astype(index_dtype())
    if wrap and _is_signed(index):
        positions = jnp.where(positions < 0, positions + length, positions)
    return jnp.where((positions >= 0) & (positions < length), positions, length)


def _is_signed(index: Array) -> bool:
    return bool(jnp.issubdtype(index.dtype, jnp.signedinteger))


def read_slices(name: str, x: Array, axis: int, index: Array, *, wrap: bool = False) -> Array:
    """The slices of ``x`` at ``index``, whose shape takes the place of ``axis``."""
    positions, valid = check_index(name, index, x.shape[axis], wrap=wrap)
    return slices_at(x.shape, {axis: positions}).read_checked(x, valid)


def checked_write(valid: Array, write: Callable[..., Array], *operands: Array) -> Array:
    """``write(*operands)``, which is flagged, and whose gradients are NaN, unless ``valid``."""
    return flag_unless(valid, write(*(mark_gradient_unless(valid, x) for x in operands)))


def flag_unless(valid: Array, result: Array) -> Array:
    """Marks ``result`` unless ``valid``, to show that a write was dropped.

    Where it can, it marks only the first element, so that the update can stay in place.
    """
    if result.dtype == jnp.bool_ or result.size == 0:
        return result

    def flag(result: Array, valid: Array) -> Array:
        mark = jnp.asarray(missing(result.dtype), result.dtype)
        if result.ndim == 0 or not can_slice(result):
            return jnp.where(valid, result, mark)
        first = dict.fromkeys(range(result.ndim), jnp.where(valid, -1, 0))
        return slices_at(result.shape, first).write(result, mark)

    return with_derivatives(flag, lambda tangent, *_: tangent, None)(result, valid)


def exceeds(size: int, limit: int) -> bool:
    """``size > limit``, or False if symbolic sizes leave that undecided."""
    try:
        return size > limit
    except InconclusiveDimensionOperation:
        return False
