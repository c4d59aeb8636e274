"""Convolutions. As in PyTorch they are cross-correlations, and channels come first."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, compute_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Tensor
from jaxnative._kernels.nn.convolution import convolve, convolve_transposed
from jaxnative._kernels.nn.windows import Sizes, Window, padded
from jaxnative._xla.meshes import is_sharded_beyond, on_batch_shards, with_automatic_axes
from jaxnative.ops._nn.spatial import any_below, channels_of, make_window, sizes_from, window_count

Gradients: TypeAlias = tuple[Array | None, Array | None, Array | None]


def apply_kernel(
    kernel: Callable[[Array, Array], Array],
    input: Array,
    weight: Array,
    bias: Array | None,
    shape: Sizes,
) -> Array:
    """Calls ``kernel`` on a batch, adds ``bias``, and rounds. ``shape`` is one image's result's."""
    check_kind(Kind.NUMERIC, input=input)
    check_same_dtype(input=input, weight=weight)
    batched = input.ndim == weight.ndim
    x = input if batched else input[None]
    if bias is not None:
        check_same_dtype(input=input, bias=bias)
        check_shape(shape[:1], bias=bias)

    def layer(x: Array, parameters: tuple[Array, Array | None]) -> Array:
        weight, bias = parameters
        if 0 in (*x.shape, *weight.shape, *shape):
            result = jnp.zeros((x.shape[0], *shape), compute_dtype(x.dtype))
        else:
            result = kernel(x, weight)
        if bias is None:
            return result
        return result + widen(bias).reshape(1, shape[0], *[1] * len(shape[1:]))

    # JAX has no sharding rule for a sharded weight, nor for the gradient of a weight.
    if is_sharded_beyond(x, 1):
        result = with_automatic_axes(layer, x, (weight, bias), shape=(x.shape[0], *shape))
    else:
        result = on_batch_shards(layer, x, (weight, bias), axis=0)
    return lax.convert_element_type(result if batched else result[0], input.dtype)


def _check_weight(input: Array, weight: Array, rank: int, groups: int, transposed: bool) -> None:
    channels = channels_of(input, rank)
    if groups < 1 or channels % groups:
        raise ValueError(f"groups must divide the {channels} channels of input, got {groups}")
    leading = (channels, "out_channels") if transposed else ("out_channels", channels // groups)
    check_shape((*leading, *["kernel_size"] * rank), weight=weight)
    if weight.shape[0] % groups:
        raise ValueError(
            f"groups must divide the first size of weight {weight.shape}, got {groups}"
        )


def _conv(
    rank: int,
    input: Array,
    weight: Array,
    bias: Array | None,
    stride: Dims,
    padding: Dims | str,
    dilation: Dims,
    groups: int,
) -> Array:
    _check_weight(input, weight, rank, groups, transposed=False)
    edges = 0 if isinstance(padding, str) else padding
    window = make_window(rank, weight.shape[2:], stride, edges, dilation)
    if padding == "same":
        if max(window.stride) > 1:
            raise ValueError(f"stride must be 1 with padding 'same', got {stride}")
        # An even span needs one more element at the end than at the start.
        input = padded(input, [(0, (span - 1) % 2) for span in window.spans()])
        window = window._replace(padding=tuple((span - 1) // 2 for span in window.spans()))
    elif isinstance(padding, str) and padding != "valid":
        raise ValueError(f"padding must be 'same', 'valid' or sizes, got {padding!r}")
    shape = (weight.shape[0], *window_count(input.shape[-rank:], window))
    return apply_kernel(lambda x, w: convolve(x, w, window, groups), input, weight, bias, shape)


def _transposed_size(spatial: Sizes, window: Window, output_padding: Dims) -> Sizes:
    extra = sizes_from(0, "output_padding", output_padding, len(spatial))
    if any(e >= max(s, d) for e, s, d in zip(extra, window.stride, window.dilation, strict=True)):
        raise ValueError(
            f"output_padding must be less than stride {window.stride} or dilation "
            f"{window.dilation}, got {output_padding}"
        )
    fields = zip(window.covered(spatial), window.padding, extra, strict=True)
    size = tuple(n - 2 * padding + more for n, padding, more in fields)
    if any_below(1, size):
        raise ValueError(f"padding {window.padding} leaves a result of size {size}")
    return size


def _conv_transpose(
    rank: int,
    input: Array,
    weight: Array,
    bias: Array | None,
    stride: Dims,
    padding: Dims,
    output_padding: Dims,
    groups: int,
    dilation: Dims,
) -> Array:
    _check_weight(input, weight, rank, groups, transposed=True)
    window = make_window(rank, weight.shape[2:], stride, padding, dilation)
    size = _transposed_size(input.shape[-rank:], window, output_padding)

    def kernel(x: Array, weight: Array) -> Array:
        return convolve_transposed(x, weight, window, groups, size)

    return apply_kernel(kernel, input, weight, bias, (weight.shape[1] * groups, *size))


@op
def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Dims = 1,
    padding: Dims | str = 0,
    dilation: Dims = 1,
    groups: int = 1,
) -> Array:
    """Like ``conv2d``, for ``[N, C, L]`` or ``[C, L]``.

    >>> F.conv1d(jnp.array([[1.0, 2.0, 4.0]]), jnp.array([[[-1.0, 1.0]]]), padding="same")
    Array([[ 1.,  2., -4.]], dtype=float32)
    """
    return _conv(1, input, weight, bias, stride, padding, dilation, groups)


@op
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Dims = 1,
    padding: Dims | str = 0,
    dilation: Dims = 1,
    groups: int = 1,
) -> Array:
    """Slides filters over ``[N, C, H, W]``, or ``[C, H, W]``, and gives a channel for each.

    Args:
        weight: ``[out_channels, C / groups, height, width]``. It is not flipped.
        padding: The zeros on each side of each axis; or ``"valid"`` for none; or ``"same"`` for
            as many as keep the size, with an odd one at the end.
        dilation: The distance between a filter's taps.
        groups: Splits the channels and the filters into so many independent convolutions.

    >>> F.conv2d(jnp.ones((8, 3, 32, 32)), jnp.ones((16, 3, 3, 3)), stride=2, padding=1).shape
    (8, 16, 16, 16)
    """
    return _conv(2, input, weight, bias, stride, padding, dilation, groups)


@op
def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Dims = 1,
    padding: Dims | str = 0,
    dilation: Dims = 1,
    groups: int = 1,
) -> Array:
    """Like ``conv2d``, for ``[N, C, D, H, W]`` or ``[C, D, H, W]``.

    >>> F.conv3d(jnp.ones((1, 2, 2, 3)), jnp.ones((1, 1, 2, 2, 2)))
    Array([[[[8., 8.]]]], dtype=float32)
    """
    return _conv(3, input, weight, bias, stride, padding, dilation, groups)


@op
def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Dims = 1,
    padding: Dims = 0,
    output_padding: Dims = 0,
    groups: int = 1,
    dilation: Dims = 1,
) -> Array:
    """Like ``conv_transpose2d``, for ``[N, C, L]`` or ``[C, L]``.

    >>> F.conv_transpose1d(jnp.array([[1.0, 10.0]]), jnp.array([[[1.0, 2.0, 3.0]]]), stride=2)
    Array([[ 1.,  2., 13., 20., 30.]], dtype=float32)
    """
    return _conv_transpose(
        1, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


@op
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Dims = 1,
    padding: Dims = 0,
    output_padding: Dims = 0,
    groups: int = 1,
    dilation: Dims = 1,
) -> Array:
    """The transpose of ``conv2d``: each element adds a scaled copy of its filters to the result.

    Args:
        weight: ``[C, out_channels / groups, height, width]``.
        stride: The distance between the copies.
        padding: How much is cropped from each side of each axis.
        output_padding: How much less is cropped from the end. It picks among the sizes that a
            strided ``conv2d`` maps to that of ``input``.

    >>> x, weight = jnp.ones((8, 16, 4, 4)), jnp.ones((16, 3, 3, 3))
    >>> F.conv_transpose2d(x, weight, stride=2, padding=1, output_padding=1).shape
    (8, 3, 8, 8)
    """
    return _conv_transpose(
        2, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


@op
def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Dims = 1,
    padding: Dims = 0,
    output_padding: Dims = 0,
    groups: int = 1,
    dilation: Dims = 1,
) -> Array:
    """Like ``conv_transpose2d``, for ``[N, C, D, H, W]`` or ``[C, D, H, W]``.

    >>> F.conv_transpose3d(jnp.ones((1, 2, 2, 2)), jnp.ones((1, 5, 2, 2, 2)), stride=2).shape
    (5, 4, 4, 4)
    """
    return _conv_transpose(
        3, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


@op
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Array:
    """``conv1d`` of ``[time, batch, C]`` by ``weight`` of ``[width, C, out_channels]``.

    ``pad`` zeros are put at each end of the time axis.

    >>> F.conv_tbc(jnp.ones((5, 8, 2)), jnp.ones((3, 2, 4)), jnp.zeros(4), pad=1).shape
    (5, 8, 4)
    """
    check_shape(("time", "batch", "channels"), input=input)
    check_shape(("width", input.shape[2], "out_channels"), weight=weight)
    x = padded(input.transpose(1, 2, 0), [(pad, pad)])
    return _conv(1, x, weight.T, bias, 1, 0, 1, 1).transpose(2, 0, 1)


@op
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Dims,
    padding: Dims,
    dilation: Dims,
    transposed: bool,
    output_padding: Dims,
    groups: int,
) -> Array:
    """Any of ``conv1d`` to ``conv_transpose3d``, for a batch. ``weight`` gives the rank.

    >>> x, weight = jnp.array([[[1.0, 2.0]]]), jnp.ones((1, 1, 2))
    >>> ops.convolution(x, weight, None, [1], [0], [1], True, [0], 1)
    Array([[[1., 3., 2.]]], dtype=float32)
    """
    rank = weight.ndim - 2
    if not 1 <= rank <= 3 or input.ndim != weight.ndim:
        raise ValueError(
            "input and weight must both have 3, 4 or 5 dimensions, "
            f"got shapes {input.shape} and {weight.shape}"
        )
    if not transposed:
        return _conv(rank, input, weight, bias, stride, padding, dilation, groups)
    operands = rank, input, weight, bias
    return _conv_transpose(*operands, stride, padding, output_padding, groups, dilation)


@op
def convolution_backward(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    bias_sizes: Dims | None,
    stride: Dims,
    padding: Dims,
    dilation: Dims,
    transposed: bool,
    output_padding: Dims,
    groups: int,
    output_mask: Sequence[bool],
) -> Gradients:
    """The gradients of ``convolution`` for its input, weight and bias.

    Each is None where its entry of ``output_mask`` is False. ``bias_sizes`` is not read.

    >>> x, options = jnp.ones((1, 1, 2)), ([1], [0], [1], False, [0], 1)
    >>> ops.convolution_backward(x, x, x[..., :1], None, *options, [False, True, False])
    (None, Array([[[2.]]], dtype=float32), None)
    """
    if not isinstance(output_mask, tuple) or list(map(type, output_mask)) != [bool] * 3:
        raise TypeError(f"output_mask must be three bools, got {output_mask!r}")
    check_kind(Kind.FLOAT, input=input)
    check_same_dtype(input=input, weight=weight, grad_output=grad_output)
    options = stride, padding, dilation, transposed, output_padding, groups
    result, pull_back = jax.vjp(lambda x, w: convolution(x, w, None, *options), input, weight)
    check_shape(result.shape, grad_output=grad_output)
    by_bias = widen(grad_output).sum((0, *range(2, input.ndim))).astype(input.dtype)
    gradients = zip((*pull_back(grad_output), by_bias), output_mask, strict=True)
    kept = [gradient if wanted else None for gradient, wanted in gradients]
    return kept[0], kept[1], kept[2]
