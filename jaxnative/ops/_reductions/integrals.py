"""Integrals by the trapezoid rule."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import broadcast_shape, wrap_dim
from jaxnative._core.dtypes import (
    DEFAULT_FLOAT,
    Kind,
    check_kind,
    compute_dtype,
    kind_of,
    widen,
)
from jaxnative._core.op import alias, op
from jaxnative._core.promotion import Promotion, promote, result_type, scalar_as
from jaxnative._core.reduction import total_dtype
from jaxnative._core.types import Scalar, Tensor


@op
def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Scalar | None = None, dim: int = -1
) -> Array:
    """Integrates ``y`` along ``dim`` by the trapezoid rule, at points ``x`` or in steps ``dx``.

    ``x`` is a vector along ``dim``, or broadcasts against ``y``. The default step is 1.

    >>> ops.trapezoid(jnp.array([1, 5, 10]), jnp.array([1, 3, 6]))
    Array(28.5, dtype=float32)
    """
    if x is not None and dx is not None:
        raise TypeError("x and dx cannot both be given")
    if y.ndim == 0:
        raise IndexError(f"y must have a dimension {dim}, got shape ()")
    axis = wrap_dim(dim, y.ndim) - y.ndim
    if y.shape[axis] == 0:
        return jnp.sum(y, axis, y.dtype)
    check_kind(Kind.NUMERIC, y=y)
    if x is not None:
        return _at_points(y, x, axis)
    step = jnp.asarray(1 if dx is None else dx)
    check_kind(Kind.REAL, dx=step)
    [heights], dtype = promote(Promotion.TO_FLOAT, y=y)
    first, last = (lax.index_in_dim(heights, end, axis, keepdims=False) for end in (0, -1))
    total = jnp.sum(heights, axis) - (first + last) / 2
    return (total * scalar_as("dx", step, heights.dtype)).astype(dtype)


def _at_points(y: Array, x: Array, axis: int) -> Array:
    """``axis`` counts from the end."""
    check_kind(Kind.NUMERIC, x=x)
    if x.ndim == 1:
        if x.size != y.shape[axis]:
            raise ValueError(f"x must have one point for each of {y.shape[axis]}, got {x.size}")
        x = x.reshape(-1, *[1] * (-axis - 1))
    x = jnp.expand_dims(x, range(y.ndim - x.ndim))
    # Integer points may be too large for a float, though their differences are not.
    widths = jnp.diff(widen(x.astype(total_dtype(x))), axis=axis)
    common = result_type(y, x)
    dtype = common if kind_of(common) in Kind.INEXACT else DEFAULT_FLOAT
    heights = y.astype(compute_dtype(dtype))
    sums = lax.slice_in_dim(heights, 0, -1, axis=axis) + lax.slice_in_dim(
        heights, 1, None, axis=axis
    )
    broadcast_shape(**{"the intervals of y": sums, "those of x": widths})
    return (jnp.sum(sums * widths.astype(sums.dtype), axis) / 2).astype(dtype)


trapz = alias(trapezoid, "trapz")
