"""Finite differences."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import check_min_ndim, check_shape, wrap_dim, wrap_dims
from jaxnative._core.dtypes import DType, Kind, check_kind, compute_dtype, kind_of, widen
from jaxnative._core.op import op
from jaxnative._core.promotion import promote_types, result_type
from jaxnative._core.reduction import float_dtype, total_dtype
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._kernels.math.division import divide


def neighbours(x: Array, axis: int, apart: int = 1) -> tuple[Array, Array]:
    """The earlier and the later element of each pair along ``axis``, of which there may be none."""
    before = (slice(None),) * (axis % x.ndim)
    return x[*before, :-apart], x[*before, apart:]


def intervals(points: Array, axis: int) -> Array:
    """The differences of neighbouring points along ``axis``.

    Integers are subtracted as integers: a float may hold their differences but not the points.
    """
    left, right = neighbours(widen(points.astype(total_dtype(points))), axis)
    return right - left


@op
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Array:
    """The differences of neighbours along ``dim``, taken ``n`` times. For bools they are ``!=``.

    Args:
        prepend: Joined to the start of ``input`` first, unless ``n`` is 0. So is ``append`` to
            its end.

    >>> ops.diff(jnp.array([1, 4, 9]), prepend=jnp.array([0]))
    Array([1, 3, 5], dtype=int32)
    """
    check_min_ndim(1, input)
    axis = wrap_dim(dim, input.ndim)
    if n < 0:
        raise ValueError(f"n must not be negative, got {n}")
    named = {"prepend": prepend, "input": input, "append": append}
    parts = {name: part for name, part in named.items() if part is not None}
    check_shape([*input.shape[:axis], "any", *input.shape[axis + 1 :]], **parts)
    if n == 0:
        return jnp.asarray(input)
    dtype = functools.reduce(promote_types, (part.dtype for part in parts.values()))
    x = widen(jnp.concatenate([part.astype(dtype) for part in parts.values()], axis))
    for _ in range(n):
        if x.shape[axis] == 0:
            break
        left, right = neighbours(x, axis)
        x = right != left if kind_of(dtype) == Kind.BOOL else right - left
    return x.astype(dtype)


@op
def gradient(
    input: Tensor,
    *,
    spacing: Scalar | Sequence[Tensor] | None = None,
    dim: Dims | None = None,
    edge_order: int = 1,
) -> tuple[Array, ...]:
    """Estimates the derivative of sampled values along each ``dim``, by central differences.

    Args:
        spacing: The step between samples, 1 by default. Or a list that has, for each ``dim``, a
            step or a vector of the samples' coordinates.
        edge_order: The order of the one-sided estimates at the two ends: 1 or 2.

    >>> print(*ops.gradient(jnp.array([0.0, 1.0, 4.0, 9.0]), edge_order=2))
    [0. 2. 4. 6.]
    """
    check_kind(Kind.NUMERIC, input=input)
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, got {edge_order}")
    axes = range(input.ndim) if dim is None else wrap_dims(dim, input.ndim)
    check_min_ndim(len(axes), input)
    if not isinstance(spacing, list | tuple):
        check_shape((), spacing=(spacing := jnp.asarray(1 if spacing is None else spacing)))
        spacing = [spacing] * len(axes)
    if len(spacing) != len(axes):
        raise ValueError(
            f"spacing must have an item for each of {len(axes)} dims, got {len(spacing)}"
        )
    # Integers are subtracted as such, for the reason given in ``intervals``.
    x = widen(input.astype(total_dtype(input)))
    dtypes = (float_dtype(result_type(input, each)) for each in spacing)
    return tuple(
        _derivative(x, each, axis, edge_order, compute_dtype(dtype)).astype(dtype)
        for axis, each, dtype in zip(axes, spacing, dtypes, strict=True)
    )


def _derivative(x: Array, spacing: Array, axis: int, edge_order: int, dtype: DType) -> Array:
    def slope_of(left: Array, right: Array, step: Array) -> Array:
        return divide((right - left).astype(dtype), step)

    if x.shape[axis] <= edge_order:
        raise ValueError(f"dim {axis} must be longer than edge_order={edge_order}, got {x.shape}")
    if spacing.ndim:
        check_shape((x.shape[axis],), spacing=spacing)
        steps = intervals(spacing, 0).astype(dtype)
        steps = jnp.expand_dims(steps, [i for i in range(x.ndim) if i != axis])
        slopes = slope_of(*neighbours(x, axis), steps)
        (before, after), (rise, next_rise) = neighbours(steps, axis), neighbours(slopes, axis)
        inner = divide(rise * after + next_rise * before, before + after)
    else:
        steps = spacing.astype(dtype)
        inner = slope_of(*neighbours(x, axis, 2), 2 * steps)

    def interval(index: int) -> tuple[Array, Array]:
        """Its slope and its length. A negative index counts from the end."""
        start = index if index >= 0 else index - 1
        left, right = (lax.index_in_dim(x, i, axis) for i in (start, start + 1))
        step = lax.index_in_dim(steps, index, axis) if steps.ndim else steps
        return slope_of(left, right, step), step

    def edge(outer: int, next_in: int) -> Array:
        slope, step = interval(outer)
        if edge_order == 1:
            return slope
        next_slope, next_step = interval(next_in)
        return slope + (slope - next_slope) * (step / (step + next_step))

    return jnp.concatenate([edge(0, 1), inner, edge(-1, -2)], axis)
