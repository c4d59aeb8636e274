"""``max`` and ``min``."""

from __future__ import annotations

import functools
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dtypes import Kind, check_kind, index_dtype, kind_of
from jaxnative._core.op import op
from jaxnative._core.promotion import is_number
from jaxnative._core.reduction import Axes, reduce
from jaxnative._core.types import Tensor
from jaxnative._core.value_checks import is_traced
from jaxnative._kernels.order.sorting import take
from jaxnative._kernels.reduce.extremes import extreme, first_extreme
from jaxnative.ops._ordering.sorting import Ordered
from jaxnative.ops._pointwise.clamping import maximum, minimum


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
    check_kind(Kind.ORDERED, input=input)
    kernel = functools.partial(extreme, largest=largest)
    return reduce(kernel, input, None, False, needs_elements=True)


@compiled
def _along(input: Tensor, dim: int, keepdim: bool, largest: bool) -> Ordered:
    check_kind(Kind.ORDERED, input=input)

    def kernel(x: Array, axes: Axes) -> Ordered:
        if not axes:
            return Ordered(x, jnp.zeros((), index_dtype()))
        indices = first_extreme(x, axes[0], largest, index_dtype())
        return Ordered(take(x, indices, axes[0]).squeeze(axes), indices.squeeze(axes))

    return reduce(kernel, input, dim, keepdim, needs_elements=True)
