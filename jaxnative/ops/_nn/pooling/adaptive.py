"""Adaptive pooling.

Where an axis goes from n to m, window i is ``[floor(i * n / m), ceil((i + 1) * n / m))``.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim

from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, index_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._kernels.math.division import divide
from jaxnative._kernels.nn import pooling
from jaxnative._kernels.nn.windows import Sizes, Window
from jaxnative.ops._nn.spatial import check_filled, sizes_from

OutputSize: TypeAlias = int | Sequence[int | None]

_LONGEST_UNROLLED = 32


def _windows(n: int, m: int) -> tuple[Any, Any, int]:
    """The starts and the lengths of the m windows, and a bound on those lengths."""
    is_symbolic = is_symbolic_dim(n) or is_symbolic_dim(m)
    index = jnp.arange(m) if is_symbolic else np.arange(m, dtype=np.int64)
    starts = index * n // m
    lengths = -(-(index + 1) * n // m) - starts
    return starts, lengths, jax.core.min_dim(n // m + 2, n) if is_symbolic else int(lengths.max())


def _sum_along(x: Array, axis: int, m: int) -> Array:
    # A product with a matrix of zeros and ones would carry a NaN into every window.
    n = x.shape[axis]
    if n % m == 0:
        return x.reshape(*x.shape[:axis], m, n // m, *x.shape[axis + 1 :]).sum(axis + 1)
    if m % n == 0:
        return jnp.repeat(x, m // n, axis)
    starts, lengths, longest = _windows(n, m)
    trailing = (1,) * (x.ndim - axis - 1)

    def at_offset(step: int) -> Array:
        """The elements so many steps into each window, or 0 past its end."""
        taken = jnp.take(x, starts + step, axis, mode="clip")
        return jnp.where((step < lengths).reshape((1,) * axis + (m, *trailing)), taken, 0)

    def window_sum(start: Array, length: Array) -> Array:
        corner = jnp.minimum(start, n - longest)
        window = lax.dynamic_slice_in_dim(x, corner, longest, axis, allow_negative_indices=False)
        steps = lax.broadcasted_iota(start.dtype, window.shape, axis) + (corner - start)
        return jnp.sum(jnp.where((steps >= 0) & (steps < length), window, 0), axis)

    if is_symbolic_dim(longest) or longest > _LONGEST_UNROLLED:
        return jax.vmap(window_sum, out_axes=axis)(jnp.asarray(starts), jnp.asarray(lengths))
    # XLA fuses a chain of sums with its gathers, which is ten times faster than a reduction.
    return functools.reduce(jnp.add, map(at_offset, range(longest)))


def _window_sums(x: Array, size: tuple[int, ...]) -> Array:
    # The axes that shrink most go first, so nothing in between outgrows both input and result.
    def growth(target: tuple[int, int]) -> float:
        axis, m = target
        return 1 if is_symbolic_dim(m) or is_symbolic_dim(x.shape[axis]) else m / x.shape[axis]

    for axis, m in sorted(enumerate(size, x.ndim - len(size)), key=growth):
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


def _target(input: Array, output_size: OutputSize, rank: int) -> Sizes:
    size: Any = output_size
    if isinstance(size, tuple) and len(size) == rank:
        size = [n if m is None else m for n, m in zip(input.shape[-rank:], size, strict=True)]
    return sizes_from(0, "output_size", size, rank)


def _pool(input: Array, output_size: OutputSize, rank: int) -> Array:
    _check_image("input", input, rank)
    size = _target(input, output_size, rank)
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


def _max_pool(input: Array, output_size: OutputSize, rank: int) -> tuple[Array, Array]:
    check_kind(Kind.FLOAT, input=input)
    check_filled(input, rank)
    size = _target(input, output_size, rank)
    if 0 in size:
        shape = input.shape[:-rank] + size
        return jnp.zeros(shape, input.dtype), jnp.zeros(shape, index_dtype())
    pairs = list(zip(input.shape[-rank:], size, strict=True))
    if all(n % m == 0 for n, m in pairs):
        tile = tuple(n // m for n, m in pairs)
        return pooling.window_max(input, Window(tile, tile, (0,) * rank, (1,) * rank))

    def positions(n: int, m: int) -> Array:
        """A short window repeats its last element."""
        starts, lengths, longest = _windows(n, m)
        return jnp.add(starts[:, None], jnp.minimum(jnp.arange(longest), lengths[:, None] - 1))

    return pooling.max_among(input, [positions(n, m) for n, m in pairs])


@op
def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Array:
    """Like ``adaptive_avg_pool2d``, for ``[N, C, L]`` or ``[C, L]``.

    >>> F.adaptive_avg_pool1d(jnp.array([[1.0, 2.0, 6.0]]), 2)
    Array([[1.5, 4. ]], dtype=float32)
    """
    return _pool(input, output_size, 1)


@op(aten=["_adaptive_avg_pool2d"])
def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Array:
    """Averages ``[N, C, H, W]``, or ``[C, H, W]``, over windows that give ``output_size``.

    Windows overlap where the sizes do not divide, and the output may be larger than the input.
    A size of None keeps the input's.

    >>> ops.adaptive_avg_pool2d(jnp.array([[[1.0, 2.0, 6.0, 10.0, 16.0]]]), (1, 3))
    Array([[[ 1.5,  6. , 13. ]]], dtype=float32)
    """
    return _pool(input, output_size, 2)


@op(aten=["_adaptive_avg_pool3d"])
def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Array:
    """Like ``adaptive_avg_pool2d``, for ``[N, C, D, H, W]`` or ``[C, D, H, W]``.

    >>> F.adaptive_avg_pool3d(jnp.ones((8, 4, 5, 6)), (1, None, 2)).shape
    (8, 1, 5, 2)
    """
    return _pool(input, output_size, 3)


@op
def adaptive_avg_pool2d_backward(grad_output: Tensor, input: Tensor) -> Array:
    """The gradient of ``adaptive_avg_pool2d``. The values of ``input`` are not read.

    >>> ops.adaptive_avg_pool2d_backward(jnp.ones((1, 1, 2)), jnp.zeros((1, 1, 3)))
    Array([[[0.5, 1. , 0.5]]], dtype=float32)
    """
    return _pool_backward(grad_output, input, 2)


@op(aten=["_adaptive_avg_pool3d_backward"])
def adaptive_avg_pool3d_backward(grad_output: Tensor, input: Tensor) -> Array:
    """The gradient of ``adaptive_avg_pool3d``. The values of ``input`` are not read.

    >>> ops.adaptive_avg_pool3d_backward(jnp.ones((1, 1, 1, 1)), jnp.zeros((1, 1, 1, 2)))
    Array([[[[0.5, 0.5]]]], dtype=float32)
    """
    return _pool_backward(grad_output, input, 3)


@op
def mkldnn_adaptive_avg_pool2d_backward(grad_output: Tensor, input: Tensor) -> Array:
    """``adaptive_avg_pool2d_backward``. Unlike PyTorch's, it takes sizes that do not divide.

    >>> ops.mkldnn_adaptive_avg_pool2d_backward(jnp.ones((1, 1, 1)), jnp.zeros((1, 1, 2)))
    Array([[[0.5, 0.5]]], dtype=float32)
    """
    return _pool_backward(grad_output, input, 2)


@op
def adaptive_max_pool1d(input: Tensor, output_size: OutputSize) -> tuple[Array, Array]:
    """Like ``adaptive_max_pool2d``, for ``[N, C, L]`` or ``[C, L]``.

    >>> ops.adaptive_max_pool1d(jnp.array([[3.0, 1.0, 2.0]]), 2)
    (Array([[3., 2.]], dtype=float32), Array([[0, 2]], dtype=int32))
    """
    return _max_pool(input, output_size, 1)


@op
def adaptive_max_pool2d(input: Tensor, output_size: OutputSize) -> tuple[Array, Array]:
    """The maxima of ``adaptive_avg_pool2d``'s windows, and their indices as in ``max_pool2d``.

    ``F.adaptive_max_pool2d`` gives the indices only if asked to.

    >>> ops.adaptive_max_pool2d(jnp.array([[[1.0, 2.0], [4.0, 3.0]]]), 1)
    (Array([[[4.]]], dtype=float32), Array([[[2]]], dtype=int32))
    """
    return _max_pool(input, output_size, 2)


@op
def adaptive_max_pool3d(input: Tensor, output_size: OutputSize) -> tuple[Array, Array]:
    """Like ``adaptive_max_pool2d``, for ``[N, C, D, H, W]`` or ``[C, D, H, W]``.

    >>> ops.adaptive_max_pool3d(jnp.arange(8.0).reshape(1, 2, 2, 2), (1, 1, None))[1]
    Array([[[[6, 7]]]], dtype=int32)
    """
    return _max_pool(input, output_size, 3)


@op
def adaptive_max_pool1d_with_indices(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> tuple[Array, Array]:
    """``F.adaptive_max_pool1d`` with its indices, whatever ``return_indices`` is.

    >>> F.adaptive_max_pool1d_with_indices(jnp.array([[1.0, 5.0, 2.0]]), 1)[1]
    Array([[1]], dtype=int32)
    """
    return _max_pool(input, output_size, 1)


@op
def adaptive_max_pool2d_with_indices(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> tuple[Array, Array]:
    """``F.adaptive_max_pool2d`` with its indices, whatever ``return_indices`` is.

    >>> F.adaptive_max_pool2d_with_indices(jnp.array([[[1.0, 5.0, 2.0]]]), 1)[1]
    Array([[[1]]], dtype=int32)
    """
    return _max_pool(input, output_size, 2)


@op
def adaptive_max_pool3d_with_indices(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> tuple[Array, Array]:
    """``F.adaptive_max_pool3d`` with its indices, whatever ``return_indices`` is.

    >>> F.adaptive_max_pool3d_with_indices(jnp.array([[[[1.0, 5.0, 2.0]]]]), 1)[1]
    Array([[[[1]]]], dtype=int32)
    """
    return _max_pool(input, output_size, 3)
