"""Ops that reorder the elements of an array, or cut them off."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_min_ndim, int_list, size_list, wrap_dim, wrap_dims
from jaxnative._core.op import op
from jaxnative._core.options import check_storage
from jaxnative._core.types import Dims, Tensor
from jaxnative._kernels.order.sorting import positions_like
from jaxnative._xla.cutting import known_at_least
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative.ops._shape.arguments import sizes_from_varargs

_FEWEST_ROLLED_IN_ONE_PASS = 4096


@op
def flip(input: Tensor, dims: Dims) -> Array:
    """Reverses the order of the elements along each of ``dims``.

    >>> ops.flip(jnp.array([[1, 2], [3, 4]]), [0, 1])
    Array([[4, 3],
           [2, 1]], dtype=int32)
    """
    axes = wrap_dims(dims, input.ndim, "dims")
    return lax.rev(input, axes) if input.ndim else input


@op
def fliplr(input: Tensor) -> Array:
    """Reverses dimension 1.

    >>> ops.fliplr(jnp.array([[1, 2, 3]]))
    Array([[3, 2, 1]], dtype=int32)
    """
    check_min_ndim(2, input)
    return lax.rev(input, (1,))


@op
def flipud(input: Tensor) -> Array:
    """Reverses dimension 0.

    >>> ops.flipud(jnp.array([1, 2, 3]))
    Array([3, 2, 1], dtype=int32)
    """
    check_min_ndim(1, input)
    return lax.rev(input, (0,))


@op
def roll(input: Tensor, shifts: Dims, dims: Dims | None = None) -> Array:
    """Shifts elements along ``dims``, wrapping round at the end. No ``dims`` means flattened.

    >>> ops.roll(jnp.array([[1, 2], [3, 4]]), 1)
    Array([[4, 1],
           [2, 3]], dtype=int32)
    """
    steps, axes = int_list(shifts, "shifts"), () if dims is None else int_list(dims, "dims")
    if len(steps) != max(len(axes), 1):
        raise ValueError(
            f"shifts must have {max(len(axes), 1)} item(s) for dims {dims}, got {shifts}"
        )
    if not axes:
        return _roll_axis(input.ravel(), steps[0], 0).reshape(input.shape)
    check_min_ndim(1, input)
    for step, axis in zip(steps, axes, strict=True):
        input = _roll_axis(input, step, wrap_dim(axis, input.ndim, "dims"))
    return input


def _roll_axis(x: Array, shift: int, axis: int) -> Array:
    if x.size == 0:
        return x
    return _roll(x, shift=shift % x.shape[axis], axis=axis)


def _in_one_pass(x: Array, shift: int, axis: int) -> Array:
    """On CPU, XLA stores the two slices before it joins them along the last axis."""

    def moved(by: int) -> Array:
        padding = [(by, -by, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
        return lax.pad(x, jnp.zeros((), x.dtype), padding)

    return jnp.where(positions_like(x) < shift, moved(shift - x.shape[axis]), moved(shift))


def _is_long_and_last(x: Array, shift: int, axis: int) -> bool:
    return axis == x.ndim - 1 and known_at_least(x.size, _FEWEST_ROLLED_IN_ONE_PASS)


_roll = Kernel(
    "roll",
    jnp.roll,
    cpu=Variant(_in_one_pass, {"the last axis of a large array": _is_long_and_last}),
)


@op
def rot90(input: Tensor, k: int = 1, dims: Dims = (0, 1)) -> Array:
    """Turns by ``k`` right angles, from the first of ``dims`` towards the second.

    >>> ops.rot90(jnp.array([[1, 2], [3, 4]]))
    Array([[2, 4],
           [1, 3]], dtype=int32)
    """
    check_min_ndim(2, input)
    axes = wrap_dims(dims, input.ndim, "dims")
    if len(axes) != 2:
        raise ValueError(f"dims must have 2 items, got {dims}")
    return jnp.rot90(input, k % 4, axes)


@op(jit=False, changes_shape=True)
def resize(input: Tensor, size: Dims, *more: int, memory_format: str | None = None) -> Array:
    """The elements of ``input`` in shape ``size``, cut short or followed by zeros.

    >>> ops.resize_(jnp.array([1, 2, 3]), 1, 2)
    Array([[1, 2]], dtype=int32)
    """
    return _resize(input, sizes_from_varargs(size, more), memory_format)


@compiled(name="resize")
def _resize(input: Tensor, size: Dims, memory_format: str | None) -> Array:
    check_storage(memory_format=memory_format)
    shape = size_list(size, "size")
    growth = math.prod(shape) - input.size
    return lax.pad(input.ravel(), jnp.zeros((), input.dtype), [(0, growth, 0)]).reshape(shape)


@op(changes_shape=True)
def resize_as(input: Tensor, the_template: Tensor, *, memory_format: str | None = None) -> Array:
    """The elements of ``input`` in the template's shape, cut short or followed by zeros.

    >>> ops.resize_as(jnp.array([1, 2, 3]), jnp.zeros((2, 2)))
    Array([[1, 2],
           [3, 0]], dtype=int32)
    """
    return _resize(input, the_template.shape, memory_format)
