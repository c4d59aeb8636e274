"""Convolutions. As in PyTorch they are cross-correlations, and channels come first."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import check_shape, int_list
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Tensor
from jaxnative._kernels.nn import convolution
from jaxnative._kernels.nn.convolution import Window

_SPATIAL_AXES = ("depth", "height", "width")


def _window(rank: int, kernel_size: Dims, stride: Dims, padding: Dims, dilation: Dims) -> Window:
    def sizes(name: str, value: Dims) -> tuple[int, ...]:
        items = int_list(value, name, rank)
        if min(items) < 1:
            raise ValueError(f"{name} must be positive, got {value}")
        return items

    return Window(
        sizes("kernel_size", kernel_size),
        sizes("stride", stride),
        int_list(padding, "padding", rank),
        sizes("dilation", dilation),
    )


def _channels(input: Array, rank: int) -> int:
    """The number of channels of an input that may or may not have a batch axis."""
    if input.ndim != rank + 1:
        check_shape(("batch", "channels", *_SPATIAL_AXES[-rank:]), input=input)
    return input.shape[-rank - 1]


def _output_size(input: Array, window: Window, *, lenient: bool = False) -> tuple[int, ...]:
    """PyTorch's dilated ops are ``lenient``: they allow negative padding and an empty output."""
    if min(window.padding) < 0 and not lenient:
        raise ValueError(f"padding must not be negative, got {window.padding}")
    size = window.output_size(input.shape[-len(window.size) :])
    if min(size) < (0 if lenient else 1):
        raise ValueError(
            f"input of shape {input.shape} with padding {window.padding} is too small for "
            f"kernel_size {window.size} with dilation {window.dilation}"
        )
    return size


def _convolve(
    kernel: Callable[[Array, Array, Window], Array],
    input: Array,
    weight: Array,
    bias: Array | None,
    window: Window,
    size: tuple[int, ...],
) -> Array:
    check_same_dtype(input=input, weight=weight)
    batched = input.ndim == weight.ndim
    x = widen(input if batched else input[None])
    if x.size and weight.size and all(size):
        result = kernel(x, widen(weight), window)
    else:
        result = jnp.zeros((len(x), len(weight), *size), x.dtype)
    if bias is not None:
        check_kind(Kind.REAL, bias=bias)
        check_shape((len(weight),), bias=bias)
        result += lax.broadcast_in_dim(widen(bias.astype(input.dtype)), result.shape, [1])
    return (result if batched else result[0]).astype(input.dtype)


def _dilated(input: Array, weight: Array, bias: Array | None, window: Window) -> Array:
    check_kind(Kind.REAL, input=input)
    check_shape(("out_channels", _channels(input, len(window.size)), *window.size), weight=weight)
    size = _output_size(input, window, lenient=True)
    return _convolve(convolution.dense, input, weight, bias, window, size)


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
    """Convolves ``[N, C, H, W]``, or ``[C, H, W]``, with ``weight`` of ``[O, C, *kernel_size]``.

    >>> x = jnp.arange(5.0).reshape(1, 1, 5)
    >>> ops.slow_conv_dilated2d(x, jnp.ones((1, 1, 1, 2)), (1, 2), dilation=2)
    Array([[[2., 4., 6.]]], dtype=float32)
    """
    return _dilated(input, weight, bias, _window(2, kernel_size, stride, padding, dilation))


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
    """Like ``slow_conv_dilated2d``, for ``[N, C, D, H, W]`` or ``[C, D, H, W]``."""
    return _dilated(input, weight, bias, _window(3, kernel_size, stride, padding, dilation))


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
    """
    window = _window(3, kernel_size, stride, padding, dilation)
    check_kind(Kind.FLOAT, input=input)
    channels = _channels(input, 3)
    check_shape(("out_channels", 1, *window.size), weight=weight)
    if not channels or len(weight) % channels:
        raise ValueError(
            f"the first size of weight must be a multiple of the {channels} channels of input, "
            f"got shape {weight.shape}"
        )
    size = _output_size(input, window)
    return _convolve(convolution.depthwise, input, weight, bias, window, size)


@op
def slow_conv2d_backward(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    kernel_size: Dims,
    stride: Dims,
    padding: Dims,
    output_mask: Sequence[bool],
) -> tuple[Array | None, Array | None, Array | None]:
    """The gradients of a 2-D convolution for its input, weight and bias.

    Each is None where its entry of ``output_mask`` is False.
    """
    window = _window(2, kernel_size, stride, padding, 1)
    if not isinstance(output_mask, tuple) or list(map(type, output_mask)) != [bool] * 3:
        raise TypeError(f"output_mask must be three bools, got {output_mask!r}")
    check_kind(Kind.FLOAT, input=input)
    check_same_dtype(input=input, weight=weight, grad_output=grad_output)
    check_shape(("batch", "channels", "height", "width"), input=input)
    check_shape(("out_channels", input.shape[1], *window.size), weight=weight)
    size = _output_size(input, window)
    check_shape((len(input), len(weight), *size), grad_output=grad_output)

    forward = functools.partial(_convolve, convolution.dense, window=window, size=size)
    _, pull_back = jax.vjp(forward, input, weight, jnp.zeros(len(weight), input.dtype))
    by_input, by_weight, by_bias = (
        gradient if wanted else None
        for gradient, wanted in zip(pull_back(grad_output), output_mask, strict=True)
    )
    return by_input, by_weight, by_bias
