"""The convolutions that ATen names after its kernels. They take ``kernel_size`` as well."""

from __future__ import annotations

from collections.abc import Sequence

from jax import Array

from jaxnative._core.dims import check_shape, int_list
from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Tensor
from jaxnative._kernels.nn.convolution import convolve
from jaxnative.ops._nn.convolution.convolutions import (
    Gradients,
    apply_kernel,
    conv3d,
    convolution_backward,
)
from jaxnative.ops._nn.spatial import channels_of, make_window, window_count


def _cast_bias(bias: Array | None, input: Array) -> Array | None:
    if bias is None:
        return None
    check_kind(Kind.REAL, bias=bias)
    return bias.astype(input.dtype)


def _dilated(
    rank: int,
    input: Array,
    weight: Array,
    kernel_size: Dims,
    bias: Array | None,
    stride: Dims,
    padding: Dims,
    dilation: Dims,
) -> Array:
    """Unlike the other convolutions, these allow negative padding and an empty result."""
    window = make_window(rank, kernel_size, stride, 0, dilation)
    window = window._replace(padding=int_list(padding, "padding", rank))
    check_kind(Kind.REAL, input=input)
    check_shape(("out_channels", channels_of(input, rank), *window.size), weight=weight)
    shape = (weight.shape[0], *window_count(input.shape[-rank:], window, least=0))
    bias = _cast_bias(bias, input)
    return apply_kernel(lambda x, w: convolve(x, w, window), input, weight, bias, shape)


@op
def slow_conv_dilated2d(
    input: Tensor,
    weight: Tensor,
    kernel_size: Dims,
    bias: Tensor | None = None,
    stride: Dims = 1,
    padding: Dims = 0,
    dilation: Dims = 1,
) -> Array:
    """``conv2d`` in one group, by ``weight`` of ``[O, C, *kernel_size]``. Negative padding crops.

    >>> x = jnp.arange(5.0).reshape(1, 1, 5)
    >>> ops.slow_conv_dilated2d(x, jnp.ones((1, 1, 1, 2)), (1, 2), dilation=2)
    Array([[[2., 4., 6.]]], dtype=float32)
    """
    return _dilated(2, input, weight, kernel_size, bias, stride, padding, dilation)


@op
def slow_conv_dilated3d(
    input: Tensor,
    weight: Tensor,
    kernel_size: Dims,
    bias: Tensor | None = None,
    stride: Dims = 1,
    padding: Dims = 0,
    dilation: Dims = 1,
) -> Array:
    """Like ``slow_conv_dilated2d``, for ``[N, C, D, H, W]`` or ``[C, D, H, W]``.

    >>> ops.slow_conv_dilated3d(jnp.ones((1, 3, 3, 4)), jnp.ones((1, 1, 2, 2, 2)), 2, dilation=2)
    Array([[[[8., 8.]]]], dtype=float32)
    """
    return _dilated(3, input, weight, kernel_size, bias, stride, padding, dilation)


@op
def conv_depthwise3d(
    input: Tensor,
    weight: Tensor,
    kernel_size: Dims,
    bias: Tensor | None = None,
    stride: Dims = 1,
    padding: Dims = 0,
    dilation: Dims = 1,
) -> Array:
    """Convolves each channel of ``[N, C, D, H, W]``, or ``[C, D, H, W]``, with kernels of its own.

    ``weight`` is ``[C * k, 1, *kernel_size]``, and output channel ``o`` reads channel ``o // k``.

    >>> x = jnp.array([1.0, 10.0]).reshape(2, 1, 1, 1)
    >>> ops.conv_depthwise3d(x, jnp.arange(4.0).reshape(4, 1, 1, 1, 1), 1).ravel()
    Array([ 0.,  1., 20., 30.], dtype=float32)
    """
    check_kind(Kind.FLOAT, input=input)
    check_shape(("out_channels", 1, *int_list(kernel_size, "kernel_size", 3)), weight=weight)
    channels = channels_of(input, 3)
    if channels == 0 or weight.shape[0] % channels != 0:
        raise ValueError(
            f"the first size of weight must be a multiple of the {channels} channels of input, "
            f"got shape {weight.shape}"
        )
    return conv3d(input, weight, _cast_bias(bias, input), stride, padding, dilation, channels)


@op
def slow_conv2d_backward(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    kernel_size: Dims,
    stride: Dims,
    padding: Dims,
    output_mask: Sequence[bool],
) -> Gradients:
    """The gradients of a 2-D convolution for its input, weight and bias.

    Each is None where its entry of ``output_mask`` is False.

    >>> x = jnp.ones((1, 1, 2, 2))
    >>> ops.slow_conv2d_backward(x, x, x[..., :1, :1], 1, 1, 0, [False, False, True])
    (None, None, Array([4.], dtype=float32))
    """
    size = int_list(kernel_size, "kernel_size", 2)
    check_shape(("out_channels", "channels", *size), weight=weight)
    options = stride, padding, 1, False, 0, 1
    return convolution_backward(grad_output, input, weight, None, *options, output_mask)
