"""Adaptive average pooling.

Where an axis goes from n to m, window i is ``[floor(i * n / m), ceil((i + 1) * n / m))``.
"""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxnative._core.dims import check_shape, int_list
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Tensor
from jaxnative._kernels.math.division import divide

_LONGEST_UNROLLED = 32


def _windows(n: int, m: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The starts and the lengths of the m windows."""
    index = np.arange(m, dtype=np.int64)
    starts = index * n // m
    return starts, -(-(index + 1) * n // m) - starts


def _sum_along(x: Array, axis: int, m: int) -> Array:
    # A product with a matrix of zeros and ones would carry a NaN into every window.
    n = x.shape[axis]
    if n % m == 0:
        return x.reshape(*x.shape[:axis], m, n // m, *x.shape[axis + 1 :]).sum(axis + 1)
    if m % n == 0:
        return jnp.repeat(x, m // n, axis)
    starts, lengths = _windows(n, m)
    longest = int(lengths.max())
    trailing = (1,) * (x.ndim - axis - 1)

    def members(step: int) -> Array:
        """The elements so many steps into each window, or 0 past its end."""
        taken = jnp.take(x, starts + step, axis, mode="clip")
        return jnp.where((step < lengths).reshape((1,) * axis + (m, *trailing)), taken, 0)

    def window_sum(start: Array, length: Array) -> Array:
        corner = jnp.minimum(start, n - longest)
        window = lax.dynamic_slice_in_dim(x, corner, longest, axis, allow_negative_indices=False)
        steps = lax.broadcasted_iota(start.dtype, window.shape, axis) + (corner - start)
        return jnp.sum(jnp.where((steps >= 0) & (steps < length), window, 0), axis)

    if longest > _LONGEST_UNROLLED:
        return jax.vmap(window_sum, out_axes=axis)(jnp.asarray(starts), jnp.asarray(lengths))
    # XLA fuses a chain of sums with its gathers, which is ten times faster than a reduction.
    return functools.reduce(jnp.add, map(members, range(longest)))


def _window_sums(x: Array, size: tuple[int, ...]) -> Array:
    # The axes that shrink most go first, so nothing in between outgrows both input and result.
    targets = enumerate(size, x.ndim - len(size))
    for axis, m in sorted(targets, key=lambda target: target[1] / x.shape[target[0]]):
        x = _sum_along(x, axis, m)
    return x


def _per_element(pooled: Array, size: tuple[int, ...]) -> Array:
    """Divides by the number of elements in each window of an input of ``size``."""
    pairs = zip(size, pooled.shape[-len(size) :], strict=True)
    lengths = (jnp.asarray(_windows(n, m)[1], pooled.dtype) for n, m in pairs)
    counts = functools.reduce(jnp.multiply, jnp.meshgrid(*lengths, indexing="ij"))
    return divide(pooled, lax.broadcast_to_rank(counts, pooled.ndim))


def _check_image(name: str, image: Array, rank: int) -> None:
    check_kind(Kind.FLOAT, **{name: image})
    if image.ndim not in (rank + 1, rank + 2) or 0 in image.shape[-rank:]:
        raise ValueError(
            f"{name} must have an optional batch axis, a channel axis and {rank} spatial axes "
            f"that are not empty, got shape {image.shape}"
        )


def _pool(input: Array, output_size: Dims, rank: int) -> Array:
    _check_image("input", input, rank)
    size = int_list(output_size, "output_size", rank)
    if min(size) < 0:
        raise ValueError(f"output_size must not be negative, got {output_size}")
    if 0 in size:
        return jnp.zeros(input.shape[:-rank] + size, input.dtype)
    return _per_element(_window_sums(widen(input), size), input.shape[-rank:]).astype(input.dtype)


def _pool_backward(grad_output: Array, input: Array, rank: int) -> Array:
    _check_image("input", input, rank)
    _check_image("grad_output", grad_output, rank)
    check_same_dtype(input=input, grad_output=grad_output)
    check_shape(input.shape[:-rank] + grad_output.shape[-rank:], grad_output=grad_output)
    # Element j is in window i from n to m exactly when i is in window j from m to n.
    size = input.shape[-rank:]
    return _window_sums(_per_element(widen(grad_output), size), size).astype(input.dtype)


@op(aten=["_adaptive_avg_pool2d"])
def adaptive_avg_pool2d(input: Tensor, output_size: Dims) -> Array:
    """Averages ``[N, C, H, W]``, or ``[C, H, W]``, over windows that give ``output_size``.

    Windows overlap where the sizes do not divide, and the output may be larger than the input.

    >>> ops.adaptive_avg_pool2d(jnp.array([[[1.0, 2.0, 6.0, 10.0, 16.0]]]), (1, 3))
    Array([[[ 1.5,  6. , 13. ]]], dtype=float32)
    """
    return _pool(input, output_size, 2)


@op(aten=["_adaptive_avg_pool3d"])
def adaptive_avg_pool3d(input: Tensor, output_size: Dims) -> Array:
    """Like ``adaptive_avg_pool2d``, for ``[N, C, D, H, W]`` or ``[C, D, H, W]``."""
    return _pool(input, output_size, 3)


@op
def adaptive_avg_pool2d_backward(grad_output: Tensor, input: Tensor) -> Array:
    """The gradient of ``adaptive_avg_pool2d``. The values of ``input`` are not read."""
    return _pool_backward(grad_output, input, 2)


@op(aten=["_adaptive_avg_pool3d_backward"])
def adaptive_avg_pool3d_backward(grad_output: Tensor, input: Tensor) -> Array:
    """The gradient of ``adaptive_avg_pool3d``. The values of ``input`` are not read."""
    return _pool_backward(grad_output, input, 3)


@op
def mkldnn_adaptive_avg_pool2d_backward(grad_output: Tensor, input: Tensor) -> Array:
    """``adaptive_avg_pool2d_backward``. Unlike PyTorch's, it takes sizes that do not divide."""
    return _pool_backward(grad_output, input, 2)
