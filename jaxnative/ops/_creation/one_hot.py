"""Class labels as rows of indicators."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.arguments import admit_static
from jaxnative._core.compilation import compiled
from jaxnative._core.dims import size_list
from jaxnative._core.dtypes import Kind, check_kind, index_dtype
from jaxnative._core.marks import missing
from jaxnative._core.op import op
from jaxnative._core.options import dtype_of
from jaxnative._core.promotion import scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import is_traced, require
from jaxnative._xla.host import to_host


@op(jit=False)
def one_hot(
    input: Tensor, num_classes: int = -1, *, size: int | None = None, fill_value: Scalar = 0
) -> Array:
    """Turns each class into a row of integers along a new last dimension, with 1 at that class.

    By default there is a column for each class up to the largest. A transform needs the count
    in advance: ``num_classes``, or ``size``, with ``fill_value`` past the largest class.
    A class that has no column raises in an eager call, and under a transform gives a row of
    huge negative numbers.

    >>> ops.one_hot(jnp.array([2, 0]))
    Array([[0, 0, 1],
           [1, 0, 0]], dtype=int32)
    """
    if size is not None:
        if num_classes != -1:
            raise TypeError(f"takes one of num_classes and size, got {num_classes} and {size}")
        return _padded_one_hot(input, size, fill_value)
    if admit_static("num_classes", num_classes) == -1:
        num_classes = _count_classes(input)
    return _one_hot(input, num_classes)


def _count_classes(input: Tensor) -> int:
    check_kind(Kind.INTEGER, input=dtype_of("input", input))
    if is_traced(input):
        raise ValueError("the shape depends on values, so pass num_classes= or size= here")
    if input.size == 0:
        raise ValueError(f"num_classes is needed for an empty input, got shape {input.shape}")
    return max(int(to_host(input).max()), 0) + 1


def _indicators(input: Array, count: int, name: str) -> Array:
    check_kind(Kind.INTEGER, input=input)
    dtype = index_dtype()
    labels = input.astype(dtype)
    require(input >= 0, "input must not be negative, got {input}", input=input)
    valid = (labels >= 0) & (labels < count)
    require(valid, f"input must be below {name}, {count}, got {{input}}", input=input)
    classes = lax.broadcasted_iota(dtype, (*input.shape, count), input.ndim)
    # The marks in an invalid row differ, since equal ones would cancel in the gradient of a
    # softmax, and wrap to 0 in an integer sum.
    marks = jnp.where(classes == 0, missing(dtype), jnp.asarray(missing(dtype) // 3, dtype))
    return jnp.where(valid[..., None], (labels[..., None] == classes).astype(dtype), marks)


@compiled(name="one_hot")
def _one_hot(input: Tensor, num_classes: int) -> Array:
    if num_classes <= 0:
        raise ValueError(f"num_classes must be positive or -1, got {num_classes}")
    return _indicators(input, num_classes, "num_classes")


@compiled(name="one_hot")
def _padded_one_hot(input: Tensor, size: int, fill_value: Scalar) -> Array:
    rows = _indicators(input, size_list(size, "size")[0], "size")
    unused = jnp.arange(size) > jnp.max(input.astype(rows.dtype), initial=-1)
    padding = unused & (rows >= 0)
    return jnp.where(padding, scalar_as("fill_value", fill_value, rows.dtype), rows)
