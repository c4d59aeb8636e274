"""Max pooling over regular windows."""

from __future__ import annotations

from typing import Any

from jax import Array

from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Tensor
from jaxnative._kernels.nn import pooling
from jaxnative.ops._nn.pooling.unpooling import scatter_checked
from jaxnative.ops._nn.spatial import pooling_window


def _max_pool(rank: int, input: Array, *geometry: Any) -> tuple[Array, Array]:
    check_kind(Kind.REAL, input=input)
    return pooling.window_max(input, pooling_window(rank, input, *geometry))


@op
def max_pool1d(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Like ``max_pool2d``, for ``[N, C, L]`` or ``[C, L]``.

    >>> F.max_pool1d(jnp.array([[1.0, 3.0, 2.0, 0.0, 5.0]]), 2, ceil_mode=True)
    Array([[3., 2., 5.]], dtype=float32)
    """
    pooled = _max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode)
    return pooled if return_indices else pooled[0]


@op
def max_pool2d(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest element in each window of ``[N, C, H, W]``, or ``[C, H, W]``.

    The first of equal elements is chosen and gets the gradient, or else the last NaN.

    Args:
        stride: The distance between windows. By default it is ``kernel_size``.
        padding: How far windows reach beyond each side, at most half of ``kernel_size``.
        dilation: The distance between a window's elements.
        ceil_mode: Keeps a last window that does not fit, if it starts inside the input.
        return_indices: Also returns where each maximum lies in its flattened channel.

    >>> F.max_pool2d(jnp.arange(8.0).reshape(1, 2, 4), 2)
    Array([[[5., 7.]]], dtype=float32)
    """
    pooled = _max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode)
    return pooled if return_indices else pooled[0]


@op
def max_pool3d(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Like ``max_pool2d``, for ``[N, C, D, H, W]`` or ``[C, D, H, W]``.

    >>> F.max_pool3d(jnp.arange(16.0).reshape(1, 2, 2, 4), 2)
    Array([[[[13., 15.]]]], dtype=float32)
    """
    pooled = _max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode)
    return pooled if return_indices else pooled[0]


@op
def max_pool1d_with_indices(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> tuple[Array, Array]:
    """``max_pool1d`` with its indices, whatever ``return_indices`` is.

    >>> F.max_pool1d_with_indices(jnp.array([[1.0, 3.0, 2.0, 2.0]]), 2)[1]
    Array([[1, 2]], dtype=int32)
    """
    return _max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode)


@op
def max_pool2d_with_indices(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> tuple[Array, Array]:
    """``max_pool2d`` with its indices, whatever ``return_indices`` is.

    >>> F.max_pool2d_with_indices(jnp.array([[[1.0, 3.0, 2.0, 2.0]]]), (1, 2))[1]
    Array([[[1, 2]]], dtype=int32)
    """
    return _max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode)


@op
def max_pool3d_with_indices(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> tuple[Array, Array]:
    """``max_pool3d`` with its indices, whatever ``return_indices`` is.

    >>> F.max_pool3d_with_indices(jnp.array([[[[1.0, 3.0, 2.0, 2.0]]]]), (1, 1, 2))[1]
    Array([[[[1, 2]]]], dtype=int32)
    """
    return _max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode)


@op
def max_pool2d_with_indices_backward(
    grad_output: Tensor,
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None,
    padding: Dims,
    dilation: Dims,
    ceil_mode: bool,
    indices: Tensor,
) -> Array:
    """The gradient of ``max_pool2d``, from its ``indices``. The values of ``input`` are not read.

    >>> grad, x, indices = jnp.ones((1, 1, 2)), jnp.zeros((1, 1, 3)), jnp.array([[[1, 1]]])
    >>> ops.max_pool2d_with_indices_backward(grad, x, (1, 2), 1, 0, 1, False, indices)
    Array([[[0., 2., 0.]]], dtype=float32)
    """
    check_same_dtype(input=input, grad_output=grad_output)
    window = pooling_window(2, input, kernel_size, stride, padding, dilation, ceil_mode)
    size = input.shape[-2:]
    check_shape(input.shape[:-2] + window.output_size(size), grad_output=grad_output)
    return scatter_checked(pooling.added_at, grad_output, indices, size)
