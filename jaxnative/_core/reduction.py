"""The skeleton that the reductions share."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.export import is_symbolic_dim
from jax.typing import DTypeLike

from jaxnative._core.dims import reduction_axes
from jaxnative._core.dtypes import (
    DEFAULT_FLOAT,
    DType,
    Kind,
    canonical,
    index_dtype,
    kind_of,
    widen,
)
from jaxnative._core.types import Dims

R = TypeVar("R")
Axes = tuple[int, ...]


def reduce(
    kernel: Callable[[Array, Axes], R],
    input: Array,
    dim: Dims | None,
    keepdim: bool,
    *,
    dtype: DType | None = None,
    needs_elements: bool = False,
) -> R:
    """Calls ``kernel(input, axes)``, which drops the axes from one array or from each of several.

    Args:
        dim: None or an empty list stands for all dimensions. A 0-dim input has no axes.
        dtype: The input is cast to it and then widened, and the results are rounded to it.
        needs_elements: Refuses an empty reduction, for an op that has no identity element.
    """
    axes = reduction_axes(dim, input.ndim)
    if needs_elements and count(input, axes) == 0:
        if dim in (None, ()):
            raise ValueError(f"input must not be empty without a dim, got shape {input.shape}")
        raise IndexError(f"dim {dim} must not be empty, got shape {input.shape}")
    if dtype is not None:
        input = widen((input if kind_of(dtype) == Kind.COMPLEX else input.real).astype(dtype))

    def finish(x: Array) -> Array:
        return jnp.expand_dims(x if dtype is None else x.astype(dtype), axes if keepdim else ())

    result: R = jax.tree.map(finish, kernel(input, axes))
    return result


def count(x: Array, axes: Axes) -> int:
    """How many elements of ``x`` go into each result. It is symbolic if a size is."""
    return math.prod(x.shape[axis] for axis in axes)


def total_dtype(input: Array, dtype: DTypeLike | None = None) -> DType:
    """The dtype of a sum or product: ``dtype``, or PyTorch's int64 for bools and integers."""
    if dtype is not None:
        return canonical(dtype)
    return input.dtype if kind_of(input.dtype) in Kind.INEXACT else index_dtype()


def float_dtype(dtype: DType) -> DType:
    """``dtype``, or float32 for bools and integers."""
    return dtype if kind_of(dtype) in Kind.INEXACT else DEFAULT_FLOAT


def float_count(x: Array, axes: Axes) -> float | Array:
    """``count`` as a Python float, or if it is symbolic as a weakly typed array."""
    number = count(x, axes)
    return 1.0 * number if is_symbolic_dim(number) else float(number)
