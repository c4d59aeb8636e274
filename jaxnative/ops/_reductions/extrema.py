"""The largest and smallest elements, and where they are."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dtypes import Kind, check_kind, index_dtype, kind_of
from jaxnative._core.op import op
from jaxnative._core.promotion import is_number
from jaxnative._core.reduction import Axes, reduce
from jaxnative._core.types import Dims, Tensor
from jaxnative._core.value_checks import is_traced
from jaxnative._kernels.order.sorting import take
from jaxnative._kernels.reduce.extremes import extreme, first_extreme
from jaxnative.ops._ordering.sorting import Ordered
from jaxnative.ops._pointwise.clamping import maximum, minimum


class Bounds(NamedTuple):
    min: Array
    max: Array


@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> Ordered: ...
@overload
def max(input: Tensor, dim: Tensor = None, *, other: Tensor = None) -> Array: ...
@op(jit=False)
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor = None) -> Any:
    """The largest element, or NaN if there is one.

    - ``max(input)`` reduces everything, and ties share the gradient.
    - ``max(input, dim)`` gives values and indices. The first of a tie has the index and gradient.
    - ``max(input, other)`` is ``maximum``.

    >>> values, indices = ops.max(jnp.array([1.0, 3.0, 3.0]), 0)
    >>> print(values, indices)
    3.0 1
    """
    return _pick_overload(input, dim, keepdim, other, largest=True)


@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> Ordered: ...
@overload
def min(input: Tensor, dim: Tensor = None, *, other: Tensor = None) -> Array: ...
@op(jit=False)
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor = None) -> Any:
    """The smallest element, or NaN if there is one. It has the three forms of ``max``.

    >>> ops.min(jnp.array([2, 1, 3]))
    Array(1, dtype=int32)
    """
    return _pick_overload(input, dim, keepdim, other, largest=False)


def _pick_overload(input: Tensor, dim: Any, keepdim: bool, other: Tensor, largest: bool) -> Any:
    # A Python int that a caller's jit has traced was meant as a dim, and is refused as one.
    traced_int = is_traced(dim) and is_number(dim) and kind_of(dim.dtype) == Kind.INTEGER
    if other is None and isinstance(dim, jax.Array | np.ndarray) and not traced_int:
        dim, other = None, dim
    if dim is not None:
        if other is not None:
            raise TypeError(f"other cannot be given with dim={dim}")
        return _along(input, dim, keepdim, largest)
    if keepdim:
        raise TypeError(f"keepdim={keepdim} needs a dim")
    if other is not None:
        return (maximum if largest else minimum)(input, other)
    return _overall(input, largest)


@compiled
def _overall(input: Tensor, largest: bool) -> Array:
    return _extreme(input, None, False, largest)


def _extreme(input: Array, dim: Dims | None, keepdim: bool, largest: bool) -> Array:
    check_kind(Kind.ORDERED, input=input)
    kernel = functools.partial(extreme, largest=largest)
    return reduce(kernel, input, dim, keepdim, needs_elements=True)


@compiled
def _along(input: Tensor, dim: int, keepdim: bool, largest: bool) -> Ordered:
    check_kind(Kind.ORDERED, input=input)

    def kernel(x: Array, axes: Axes) -> Ordered:
        if not axes:
            return Ordered(x, jnp.zeros((), index_dtype()))
        indices = first_extreme(x, axes[0], largest, index_dtype())
        return Ordered(take(x, indices, axes[0]).squeeze(axes), indices.squeeze(axes))

    return reduce(kernel, input, dim, keepdim, needs_elements=True)


# Where the result of amax or amin is NaN, so is PyTorch's gradient throughout the slice.
_spreading_nan = with_derivatives(
    lambda x: x, lambda t, y, x: t * jnp.where(jnp.isnan(x), x, jnp.ones_like(x))
)


@op
def amax(input: Tensor, dim: Dims | None = (), keepdim: bool = False) -> Array:
    """The largest element over ``dim``, or NaN if there is one. Ties share the gradient.

    >>> ops.amax(jnp.array([[1, 5], [7, 2]]), 1)
    Array([5, 7], dtype=int32)
    """
    return _spreading_nan(_extreme(input, dim, keepdim, largest=True))


@op
def amin(input: Tensor, dim: Dims | None = (), keepdim: bool = False) -> Array:
    """The smallest element over ``dim``, or NaN if there is one. Ties share the gradient.

    >>> ops.amin(jnp.array([[1, 5], [7, 2]]), 1)
    Array([1, 2], dtype=int32)
    """
    return _spreading_nan(_extreme(input, dim, keepdim, largest=False))


@op
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Bounds:
    """``amin`` and ``amax``, over one dimension or over all.

    >>> print(*ops.aminmax(jnp.array([3, -1, 2])))
    -1 3
    """
    return Bounds(amin(input, dim, keepdim), amax(input, dim, keepdim))


def _position(input: Array, dim: int | None, keepdim: bool, largest: bool) -> Array:
    check_kind(Kind.REAL, input=input)

    def kernel(x: Array, axes: Axes) -> Array:
        x, axis = (x, axes[0]) if len(axes) == 1 else (x.ravel(), 0)
        return first_extreme(x, axis, largest, index_dtype()).squeeze(axis)

    return reduce(kernel, input, dim, keepdim, needs_elements=True)


@op
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Array:
    """The index of the first maximum, or of the first NaN. Without a ``dim`` it is a flat index.

    >>> ops.argmax(jnp.array([[1, 5], [5, 2]]))
    Array(1, dtype=int32)
    """
    return _position(input, dim, keepdim, largest=True)


@op
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Array:
    """The index of the first minimum, or of the first NaN. Without a ``dim`` it is a flat index.

    >>> ops.argmin(jnp.array([[1, 5], [5, 2]]), 1)
    Array([0, 1], dtype=int32)
    """
    return _position(input, dim, keepdim, largest=False)
