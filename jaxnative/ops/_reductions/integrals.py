"""Integrals by the trapezoid rule."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import broadcast_shape, wrap_dim
from jaxnative._core.dtypes import DType, Kind, check_kind, compute_dtype
from jaxnative._core.op import alias, op
from jaxnative._core.promotion import Promotion, promote, result_type, scalar_as
from jaxnative._core.reduction import float_dtype
from jaxnative._core.types import Scalar, Tensor
from jaxnative._kernels.reduce.scans import running_sum
from jaxnative.ops._reductions.differences import intervals, neighbours


@op
def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Scalar | None = None, dim: int = -1
) -> Array:
    """Integrates ``y`` along ``dim`` by the trapezoid rule, at points ``x`` or in steps ``dx``.

    ``x`` is a vector along ``dim``, or broadcasts against ``y``. The default step is 1.

    >>> ops.trapezoid(jnp.array([1, 5, 10]), jnp.array([1, 3, 6]))
    Array(28.5, dtype=float32)
    """
    axis = _axis(y, x, dx, dim)
    if y.shape[axis] == 0:
        return jnp.sum(y, axis, y.dtype)
    if x is not None:
        areas, dtype = _doubled_areas(y, x, axis)
        return (jnp.sum(areas, axis) / 2).astype(dtype)
    heights, step, dtype = _in_steps(y, dx)
    first, last = (lax.index_in_dim(heights, end, axis, keepdims=False) for end in (0, -1))
    return ((jnp.sum(heights, axis) - (first + last) / 2) * step).astype(dtype)


@op
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Scalar | None = None, dim: int = -1
) -> Array:
    """``trapezoid`` from the first point up to each later one.

    >>> ops.cumulative_trapezoid(jnp.array([1, 5, 10]), dx=2)
    Array([ 6., 21.], dtype=float32)
    """
    axis = _axis(y, x, dx, dim)
    if x is not None:
        areas, dtype = _doubled_areas(y, x, axis)
    else:
        heights, step, dtype = _in_steps(y, dx)
        areas = jnp.add(*neighbours(heights, axis)) * step
    return (running_sum(areas, areas.ndim + axis) / 2).astype(dtype)


def _axis(y: Array, x: Array | None, dx: Scalar | None, dim: int) -> int:
    """Counted from the end, since ``x`` may have more dimensions."""
    if x is not None and dx is not None:
        raise TypeError("x and dx cannot both be given")
    if y.ndim == 0:
        raise IndexError(f"y must have a dimension {dim}, got shape ()")
    return wrap_dim(dim, y.ndim) - y.ndim


def _in_steps(y: Array, dx: Scalar | None) -> tuple[Array, Array, DType]:
    """The heights and the step in the dtype to compute in, and the dtype of the result."""
    step = jnp.asarray(1 if dx is None else dx)
    check_kind(Kind.NUMERIC, y=y)
    check_kind(Kind.REAL, dx=step)
    [heights], dtype = promote(Promotion.TO_FLOAT, y=y)
    return heights, scalar_as("dx", step, heights.dtype), dtype


def _doubled_areas(y: Array, x: Array, axis: int) -> tuple[Array, DType]:
    """Twice the area over each interval, and the dtype of the result."""
    check_kind(Kind.NUMERIC, y=y, x=x)
    if x.ndim == 1:
        if x.size != y.shape[axis]:
            raise ValueError(f"x must have one point for each of {y.shape[axis]}, got {x.size}")
        x = x.reshape(x.size, *[1] * (-axis - 1))
    x = jnp.expand_dims(x, range(y.ndim - x.ndim))
    widths, dtype = intervals(x, axis), float_dtype(result_type(y, x))
    sums = jnp.add(*neighbours(y.astype(compute_dtype(dtype)), axis))
    broadcast_shape(**{"the intervals of y": sums, "those of x": widths})
    return sums * widths.astype(sums.dtype), dtype


trapz = alias(trapezoid, "trapz")
