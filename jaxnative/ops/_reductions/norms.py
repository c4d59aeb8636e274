"""Norms."""

from __future__ import annotations

import functools
import math

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.arguments import admit_static
from jaxnative._core.compilation import compiled
from jaxnative._core.dims import int_list, wrap_dim, wrap_dims
from jaxnative._core.dtypes import (
    Kind,
    canonical,
    check_kind,
    check_not_half,
    kind_of,
    real_dtype,
    widen,
)
from jaxnative._core.op import op
from jaxnative._core.promotion import promote, promote_types, result_type, scalar_as
from jaxnative._core.reduction import Axes, count, reduce
from jaxnative._core.types import Dims, Scalar, Static, Tensor
from jaxnative._core.value_checks import is_traced, require_or_mark
from jaxnative._kernels.linalg.singular import singular_values
from jaxnative._kernels.math.division import divide
from jaxnative._kernels.reduce.norms import (
    SPECIAL_ORDERS,
    Elements,
    euclidean_norm,
    general_norm,
    special_norm,
)
from jaxnative.ops._dimension_names import takes_names
from jaxnative.ops._linalg.checks import require_no_nan


def split_order(name: str, order: Scalar) -> tuple[float | None, Scalar | None]:
    """Returns ``(order, None)`` if it compiles a program of its own, and else ``(None, order)``."""
    if is_traced(order):
        return None, order
    order = admit_static(name, order)
    if not isinstance(order, int | float):
        raise TypeError(f"{name} must be a real number, got {order!r}")
    return (float(order), None) if order in SPECIAL_ORDERS else (None, order)


@takes_names
@op(jit=False)
def norm(
    input: Tensor,
    p: Scalar | str | None = "fro",
    dim: Dims | None = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
) -> Array:
    """The vector norm of order ``p`` over ``dim``. The gradient at 0 is 0.

    ``p`` may also be ``"fro"``, which is 2 over one, two or all dimensions, or ``"nuc"``. A norm
    that the dtype can hold is right, even if the powers of the elements are out of its range.

    >>> ops.norm(jnp.array([300.0, 400.0], jnp.float16))
    Array(500., dtype=float16)
    """
    if not isinstance(p, str):
        return vector_norm(input, *split_order("p", 2 if p is None else p), dim, keepdim, dtype)
    if p not in ("fro", "nuc"):
        raise ValueError(f"p must be a number, 'fro' or 'nuc', got {p!r}")
    return _matrix_norm(input, p == "nuc", dim, keepdim, dtype)


@compiled(name="norm")
def _matrix_norm(
    input: Tensor, nuclear: bool, dim: Dims | None, keepdim: bool, dtype: DTypeLike | None
) -> Array:
    x = as_norm_dtype(input, dtype)
    if nuclear:
        return nuclear_norm(x, tuple(range(x.ndim)) if dim is None else dim, keepdim)
    return frobenius_norm(x, () if dim is None else dim, keepdim)


@compiled(name="norm")
def vector_norm(
    input: Tensor,
    special: Static[float | None],
    order: Scalar | None,
    dim: Dims | None,
    keepdim: bool,
    dtype: DTypeLike | None,
) -> Array:
    """The norm for an order as ``split_order`` gives it."""
    result = norm_of(lambda: as_norm_dtype(input, dtype), special, order, dim, keepdim)
    return result.astype(real_dtype(as_norm_dtype(input, dtype).dtype))


def norm_of(
    elements: Elements, special: float | None, order: Scalar | None, dim: Dims | None, keepdim: bool
) -> Array:
    """``vector_norm`` of ``elements()``, such as a difference, in the dtype to compute in."""

    def kernel(x: Array, axes: Axes) -> Array:
        if count(x, axes) == 1:
            # A lone element's norm is its magnitude, which a root would only round.
            counts = (order if special is None else special) == 0
            return jnp.where(counts, special_norm(x, 0, axes), special_norm(x, 1, axes))
        empty = count(x, axes) == 0
        if special is None:
            return _traced_order_norm(x, order, axes, empty)
        if empty and math.isinf(special):
            raise ValueError(f"order {special} is undefined over no elements, got shape {x.shape}")
        return euclidean_norm(elements, axes) if special == 2 else special_norm(x, special, axes)

    return reduce(kernel, widen(elements()), dim, keepdim)


def as_norm_dtype(input: Array, dtype: DTypeLike | None) -> Array:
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
        require_or_mark(defined, "order {order} is undefined over no elements", order=order)
        return special_norm(x, 1, axes)
    # The general formula has no value at these orders, and only run time can tell them apart.
    limits = (0, math.inf, -math.inf)
    branch = sum(jnp.where(order == limit, i, 0) for i, limit in enumerate(limits, start=1))
    branches = [lambda x: general_norm(x, order, axes)]
    branches += [functools.partial(special_norm, order=limit, axes=axes) for limit in limits]
    result: Array = lax.switch(branch, branches, x)
    return result


@op
def frobenius_norm(input: Tensor, dim: Dims, keepdim: bool = False) -> Array:
    """The 2-norm over one or two dimensions, or over all for an empty ``dim``.

    >>> ops.frobenius_norm(jnp.ones((2, 2)), (0, 1))
    Array(2., dtype=float32)
    """
    if len(int_list(dim, "dim")) > 2:
        raise ValueError(f"dim must name at most 2 dimensions, got {dim}")
    return vector_norm(input, 2.0, None, dim, keepdim, None)


@op
def nuclear_norm(input: Tensor, dim: Dims | bool = (-2, -1), keepdim: bool = False) -> Array:
    """The sum of the singular values of the matrices in ``dim``.

    As in PyTorch, a bool in place of ``dim`` is ``keepdim``. A matrix with an infinity gives NaN,
    and so under a transform does one with a NaN.

    >>> ops.nuclear_norm(jnp.diag(jnp.array([3.0, -4.0])))
    Array(7., dtype=float32)
    """
    if isinstance(dim, bool):
        return nuclear_norm(input, keepdim=dim)
    check_kind(Kind.INEXACT, input=input)
    check_not_half(input=input)
    if input.ndim < 2:
        raise ValueError(f"input must have at least 2 dimensions, got shape {input.shape}")
    axes = wrap_dims(dim, input.ndim)
    if len(axes) != 2:
        raise ValueError(f"dim must name 2 dimensions, got {dim}")
    require_no_nan("input", input)
    result = jnp.sum(singular_values(jnp.moveaxis(input, axes, (-2, -1))), -1)
    return jnp.expand_dims(result, axes) if keepdim else result


@op(jit=False)
def dist(input: Tensor, other: Tensor, p: Scalar = 2) -> Array:
    """The norm of order ``p`` of ``input - other``. The gradient where they are equal is 0.

    >>> ops.dist(jnp.array([4.0, 5.0]), jnp.ones(1))
    Array(5., dtype=float32)
    """
    return _dist(input, other, *split_order("p", p))


@compiled(name="dist")
def _dist(
    input: Tensor, other: Tensor, special: Static[float | None], order: Scalar | None
) -> Array:
    check_kind(Kind.NUMERIC, input=input, other=other)
    dtype = result_type(input, other)
    check_kind(Kind.INEXACT, input=dtype)

    def difference() -> Array:
        return jnp.subtract(*promote(input=input, other=other)[0])

    return norm_of(difference, special, order, None, False).astype(real_dtype(dtype))


@op(jit=False)
def norm_except_dim(v: Tensor, pow: Scalar = 2, dim: int = 0) -> Array:
    """The norm of order ``pow`` of each slice along ``dim``. -1 means the whole array.

    >>> ops.norm_except_dim(jnp.array([[3.0, 4.0], [0.0, 2.0]])).tolist()
    [[5.0], [2.0]]
    """
    return _norm_except_dim(v, *split_order("pow", pow), dim)


@compiled(name="norm_except_dim")
def _norm_except_dim(
    v: Tensor, special: Static[float | None], order: Scalar | None, dim: int
) -> Array:
    check_kind(Kind.INEXACT, v=v)
    return slice_norms(v, special, order, dim).astype(real_dtype(v.dtype))


def slice_norms(v: Array, special: float | None, order: Scalar | None, dim: int) -> Array:
    """``norm_except_dim``, in the dtype to compute in."""
    if dim == -1:
        return norm_of(lambda: v, special, order, None, False)
    if v.ndim == 0:
        raise IndexError(f"dim must be -1 for a 0-dim v, got {dim}")
    kept = wrap_dim(dim, v.ndim)
    if v.ndim == 1:  # No axes would mean all of them.
        return norm_of(lambda: v[:, None], special, order, 1, False)
    axes = tuple(axis for axis in range(v.ndim) if axis != kept)
    return norm_of(lambda: v, special, order, axes, True)


def rescaled(x: Array, norms: Array, lengths: Array | float) -> Array:
    """``x / norms * lengths``, in that order, since ``lengths / norms`` may be out of range."""
    return divide(x, norms.astype(x.dtype)) * lengths


@op(jit=False)
def renorm(input: Tensor, p: Scalar, dim: int, maxnorm: Scalar) -> Array:
    """Scales down each slice along ``dim`` whose norm of order ``p`` exceeds ``maxnorm``.

    >>> ops.renorm(jnp.array([[6.0, 8.0], [0.0, 1.0]]), 2, 0, 5)
    Array([[3., 4.],
           [0., 1.]], dtype=float32)
    """
    return _renorm(input, *split_order("p", p), dim, maxnorm)


@compiled(name="renorm")
def _renorm(
    input: Tensor, special: Static[float | None], order: Scalar | None, dim: int, maxnorm: Scalar
) -> Array:
    check_kind(Kind.INEXACT, input=input)
    if input.ndim < 2:
        raise ValueError(f"input must have at least 2 dimensions, got shape {input.shape}")
    if special is None:
        order = jnp.asarray(order)
        require_or_mark(order > 0, "p must be positive, got {p}", p=order)
    elif special <= 0:
        raise ValueError(f"p must be positive, got {special}")
    x = widen(input)
    norms = slice_norms(x, special, order, wrap_dim(dim, input.ndim))
    limit = scalar_as("maxnorm", maxnorm, norms.dtype)
    require_or_mark(limit >= 0, "maxnorm must not be negative, got {maxnorm}", maxnorm=maxnorm)
    over = norms > limit
    result = rescaled(x, jnp.where(over, norms + 1e-7, 1), jnp.where(over, limit, 1))
    return result.astype(input.dtype)


@op(jit=False)
def normalize(input: Tensor, p: Scalar = 2.0, dim: Dims = 1, eps: Scalar = 1e-12) -> Array:
    """Divides ``input`` by its norm of order ``p`` over ``dim``, or by ``eps`` if that is greater.

    >>> F.normalize(jnp.array([[1.0, 3.0], [0.0, 0.0]]), p=1).tolist()
    [[0.25, 0.75], [0.0, 0.0]]
    """
    return _normalize(input, *split_order("p", p), dim, eps)


@compiled(name="normalize")
def _normalize(
    input: Tensor, special: Static[float | None], order: Scalar | None, dim: Dims, eps: Scalar
) -> Array:
    check_kind(Kind.INEXACT, input=input)
    x = widen(input)
    norms = norm_of(lambda: x, special, order, dim, True)
    least = scalar_as("eps", eps, norms.dtype)
    return divide(x, jnp.where(norms < least, least, norms).astype(x.dtype)).astype(input.dtype)
