"""Average and power-average pooling over regular windows."""

from __future__ import annotations

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.promotion import scalar_as
from jaxnative._core.types import Dims, Scalar, Static, Tensor
from jaxnative._core.value_checks import require_or_mark
from jaxnative._kernels.math.division import divide
from jaxnative._kernels.math.power import power
from jaxnative._kernels.nn import pooling
from jaxnative._kernels.nn.windows import Sizes, Window
from jaxnative.ops._nn.spatial import pooling_window

# Each of these compiles a program of its own, which takes no general power.
_COMMON_ORDERS = frozenset({1, 2, math.inf, -math.inf})


def _counts(window: Window, spatial: Sizes, with_padding: bool) -> Array:
    """The number of elements in each window. What overhangs the padding never counts."""
    if not window.ceil_mode and (with_padding or not any(window.padding)):
        return jnp.asarray(math.prod(window.size))

    def lengths(n: int, count: int, size: int, stride: int, padding: int) -> Array:
        starts, room = jnp.arange(count) * stride - padding, padding * with_padding
        return jnp.minimum(starts + size, n + room) - jnp.maximum(starts, -room)

    sides = map(lengths, spatial, window.output_size(spatial), *window[:3])
    counts: Array = functools.reduce(jnp.multiply, jnp.ix_(*sides))
    return counts


def _average(x: Array, window: Window, with_padding: bool, divisor: int | None = None) -> Array:
    if x.dtype not in (jnp.int32, jnp.int64):  # Narrower integers would overflow.
        check_kind(Kind.FLOAT, input=x)
    if divisor == 0:
        raise ValueError("divisor_override must not be 0")
    sums = pooling.window_sum(widen(x), window)
    spatial = x.shape[-len(window.size) :]
    counts = _counts(window, spatial, with_padding) if divisor is None else jnp.asarray(divisor)
    counts = lax.broadcast_to_rank(counts.astype(sums.dtype), sums.ndim)
    is_integer = jnp.issubdtype(x.dtype, jnp.integer)
    return lax.div(sums, counts) if is_integer else divide(sums, counts).astype(x.dtype)


@op
def avg_pool1d(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """Like ``avg_pool2d``, for ``[N, C, L]`` or ``[C, L]``.

    >>> F.avg_pool1d(jnp.array([[2.0, 4.0, 8.0]]), 2, padding=1, count_include_pad=False)
    Array([[2., 6.]], dtype=float32)
    """
    window = pooling_window(1, input, kernel_size, stride, padding, 1, ceil_mode)
    return _average(input, window, count_include_pad)


@op
def avg_pool2d(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window of ``[N, C, H, W]``, or ``[C, H, W]``. Integers round toward zero.

    Args:
        stride: The distance between windows. By default it is ``kernel_size``.
        padding: The zeros on each side, at most half of ``kernel_size``.
        ceil_mode: Keeps a last window that does not fit, if it starts inside the input.
        count_include_pad: Whether the padding counts among a window's elements.
        divisor_override: Divides each sum by this, and not by the number of elements.

    >>> F.avg_pool2d(jnp.arange(8.0).reshape(1, 2, 4), 2)
    Array([[[2.5, 4.5]]], dtype=float32)
    """
    window = pooling_window(2, input, kernel_size, stride, padding, 1, ceil_mode)
    return _average(input, window, count_include_pad, divisor_override)


@op
def avg_pool3d(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """Like ``avg_pool2d``, for ``[N, C, D, H, W]`` or ``[C, D, H, W]``.

    >>> F.avg_pool3d(jnp.ones((1, 2, 2, 4)), 2, divisor_override=1)
    Array([[[[8., 8.]]]], dtype=float32)
    """
    window = pooling_window(3, input, kernel_size, stride, padding, 1, ceil_mode)
    return _average(input, window, count_include_pad, divisor_override)


@op
def avg_pool2d_backward(
    grad_output: Tensor,
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None,
    padding: Dims,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Array:
    """The gradient of ``avg_pool2d``. The values of ``input`` are not read.

    >>> grad, x = jnp.ones((1, 1, 2)), jnp.zeros((1, 1, 3))
    >>> ops.avg_pool2d_backward(grad, x, (1, 2), 1, 0, False, True, None)
    Array([[[0.5, 1. , 0.5]]], dtype=float32)
    """
    check_kind(Kind.FLOAT, input=input)
    check_same_dtype(input=input, grad_output=grad_output)
    options = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    result, pull_back = jax.vjp(lambda x: avg_pool2d(x, *options), input)
    check_shape(result.shape, grad_output=grad_output)
    gradient: Array = pull_back(grad_output)[0]
    return gradient


def _lp_pool(rank: int, input: Tensor, norm_type: Scalar, *geometry: Any) -> Array:
    if type(norm_type) in (int, float) and norm_type in _COMMON_ORDERS:
        return _power_average(input, None, float(norm_type), rank, *geometry)
    return _power_average(input, norm_type, None, rank, *geometry)


@compiled(name="lp_pool")
def _power_average(
    input: Tensor,
    norm_type: Scalar | None,
    common_order: Static[float | None],
    rank: int,
    kernel_size: Dims,
    stride: Dims | None,
    ceil_mode: bool,
) -> Array:
    check_kind(Kind.FLOAT, input=input)
    window, x = pooling_window(rank, input, kernel_size, stride, 0, 1, ceil_mode), widen(input)
    if common_order in (math.inf, -math.inf):
        sign = math.copysign(1, common_order)
        magnitudes = x * lax.stop_gradient(jnp.sign(x))  # Its gradient at 0 is 0.
        return (sign * pooling.window_max(sign * magnitudes, window)[0]).astype(input.dtype)
    if norm_type is not None:
        order = scalar_as("norm_type", norm_type, x.dtype)
        is_valid = jnp.isfinite(order) & (order != 0)
        message = "norm_type must not be 0 or NaN, or an infinite array, got {value}"
        require_or_mark(is_valid, message, value=order)

    def raised(x: Array, root: bool) -> Array:
        if common_order is None:
            return power(x, 1 / order if root else order)
        return x if common_order == 1 else jnp.sqrt(x) if root else x * x

    sums = _average(raised(x, root=False), window, True) * math.prod(window.size)
    # PyTorch sets the gradient to 0 where a sum is 0.
    guarded = jnp.where(sums == 0, 0, sums)
    return raised(guarded, root=True).astype(input.dtype)


@op(jit=False)
def lp_pool1d(
    input: Tensor,
    norm_type: Scalar,
    kernel_size: Dims,
    stride: Dims | None = None,
    ceil_mode: bool = False,
) -> Array:
    """Like ``lp_pool2d``, for ``[N, C, L]`` or ``[C, L]``.

    >>> F.lp_pool1d(jnp.array([[3.0, 4.0, 6.0, 8.0]]), 2, 2)
    Array([[ 5., 10.]], dtype=float32)
    """
    return _lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


@op(jit=False)
def lp_pool2d(
    input: Tensor,
    norm_type: Scalar,
    kernel_size: Dims,
    stride: Dims | None = None,
    ceil_mode: bool = False,
) -> Array:
    """``sum(x ** p) ** (1 / p)`` over each window of ``[N, C, H, W]``, or ``[C, H, W]``.

    ``norm_type`` is ``p``. As in PyTorch, no magnitudes are taken unless it is infinite, and the
    sum of a window that ``ceil_mode`` cuts short is scaled up to that of a whole one.

    >>> F.lp_pool2d(jnp.array([[[1.0, 1.0], [3.0, 5.0]]]), 2, 2)
    Array([[[6.]]], dtype=float32)
    """
    return _lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


@op(jit=False)
def lp_pool3d(
    input: Tensor,
    norm_type: Scalar,
    kernel_size: Dims,
    stride: Dims | None = None,
    ceil_mode: bool = False,
) -> Array:
    """Like ``lp_pool2d``, for ``[N, C, D, H, W]`` or ``[C, D, H, W]``.

    >>> F.lp_pool3d(jnp.ones((1, 2, 2, 2)), 1, 2)
    Array([[[[8.]]]], dtype=float32)
    """
    return _lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)
