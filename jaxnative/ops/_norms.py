"""Norms."""

from __future__ import annotations

import functools
import math

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.arguments import admit_static
from jaxnative._core.dims import reduction_axes
from jaxnative._core.dtypes import Kind, canonical, check_kind, kind_of, real_dtype, widen
from jaxnative._core.errors import entry_point
from jaxnative._core.op import op
from jaxnative._core.promotion import promote_types, result_type, scalar_as
from jaxnative._core.types import Dims, Scalar, Tensor
from jaxnative._core.value_checks import is_traced, require
from jaxnative._kernels.norms import SPECIAL_ORDERS, general_norm, special_norm

__all__ = ["norm"]


def split_order(name: str, order: Scalar) -> tuple[float | None, Scalar | None]:
    """Returns ``(order, None)`` if it compiles a program of its own, and else ``(None, order)``."""
    if is_traced(order):
        return None, order
    order = admit_static(name, order)
    if not isinstance(order, int | float):
        raise TypeError(f"{name} must be a real number, got {order!r}")
    return (float(order), None) if order in SPECIAL_ORDERS else (None, order)


@entry_point
def norm(
    input: Tensor,
    p: Scalar | str | None = "fro",
    dim: Dims | None = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
) -> Array:
    """The vector norm of order ``p`` over ``dim``. The gradient at 0 is 0.

    >>> ops.norm(jnp.array([300.0, 400.0], jnp.float16))
    Array(500., dtype=float16)
    """
    order = 2 if p is None or (isinstance(p, str) and p == "fro") else p
    return vector_norm(input, *split_order("p", order), dim, keepdim, dtype)


@op(name="norm")
def vector_norm(
    input: Tensor,
    special: float | None,
    order: Scalar | None,
    dim: Dims | None,
    keepdim: bool,
    dtype: DTypeLike | None,
) -> Array:
    """The norm for an order as ``split_order`` gives it."""
    x = _as_norm_dtype(input, dtype)
    axes = reduction_axes(dim, x.ndim)
    empty = any(x.shape[axis] == 0 for axis in axes)
    if special is not None:
        if empty and math.isinf(special):
            raise ValueError(f"order {special} is undefined over no elements, got shape {x.shape}")
        result = special_norm(widen(x), special, axes)
    else:
        result = _traced_order_norm(widen(x), order, axes, empty)
    return (jnp.expand_dims(result, axes) if keepdim else result).astype(real_dtype(x.dtype))


def _as_norm_dtype(input: Array, dtype: DTypeLike | None) -> Array:
    check_kind(Kind.INEXACT, input=input)
    own = result_type(input)
    target = own if dtype is None else canonical(dtype)
    if kind_of(target) != kind_of(own) or promote_types(own, target) != target:
        raise TypeError(f"dtype must be {own} or a wider dtype of its kind, got {target}")
    return input.astype(target)


def _traced_order_norm(x: Array, order: Scalar, axes: tuple[int, ...], empty: bool) -> Array:
    order = scalar_as("order", order, real_dtype(x.dtype))
    if empty:
        defined = (order >= 0) & (order < jnp.inf)
        require(defined, "order {order} is undefined over no elements", order=order)
        return special_norm(x, 1, axes)
    # The general formula has no value at these orders, and only run time can tell them apart.
    limits = (0, math.inf, -math.inf)
    branch = sum(jnp.where(order == limit, i, 0) for i, limit in enumerate(limits, start=1))
    branches = [lambda x: general_norm(x, order, axes)]
    branches += [functools.partial(special_norm, order=limit, axes=axes) for limit in limits]
    result: Array = lax.switch(branch, branches, x)
    return result
