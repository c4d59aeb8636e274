"""Moves elements between an image's positions and its channels."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import replicating
from jaxnative._core.dims import check_min_ndim, check_shape
from jaxnative._core.dtypes import Kind, check_kind, widen
from jaxnative._core.op import alias, op
from jaxnative._core.types import Dims, Tensor
from jaxnative._kernels.nn.windows import Window, patches, tiles_to_channels
from jaxnative.ops._nn.spatial import check_filled, make_window, sizes_from, window_count


def _columns(image: Array, window: Window) -> Array:
    onto = image.ndim - 2
    if window.tiles():
        height, width = window.covered(window.output_size(image.shape[onto:]))
        return lax.collapse(tiles_to_channels(image[..., :height, :width], window.size), onto)
    taken = patches(image[..., None, :, :], window, onto)
    return lax.collapse(lax.collapse(taken, onto + 1), onto - 1, onto + 1)


@op
def im2col(
    input: Tensor, kernel_size: Dims, dilation: Dims = 1, padding: Dims = 0, stride: Dims = 1
) -> Array:
    """ATen's name for ``F.unfold``.

    >>> ops.im2col(jnp.ones((8, 3, 5, 5)), 2, 1, 0, 1).shape
    (8, 12, 16)
    """
    check_kind(Kind.BOOL | Kind.INEXACT, input=input)
    check_filled(input, 2)
    window = make_window(2, kernel_size, stride, padding, dilation)
    window_count(input.shape[-2:], window)
    return replicating(lambda x: _columns(x, window), input)


@op
def col2im(
    input: Tensor,
    output_size: Dims,
    kernel_size: Dims,
    dilation: Dims = 1,
    padding: Dims = 0,
    stride: Dims = 1,
) -> Array:
    """The transpose of ``F.unfold``: sums columns into an image of ``output_size``.

    ``input`` is ``[N, C * prod(kernel_size), windows]``, with or without the batch axis.

    >>> ops.col2im(jnp.ones((2, 2)), (1, 3), (1, 2))
    Array([[[1., 2., 1.]]], dtype=float32)
    """
    check_kind(Kind.BOOL | Kind.INEXACT, input=input)
    check_filled(input, 1)
    window = make_window(2, kernel_size, stride, padding, dilation)
    size = sizes_from(0, "output_size", output_size, 2)
    taps, count = math.prod(window.size), math.prod(window_count(size, window))
    *batch, rows, _ = input.shape
    if rows % taps != 0:
        raise ValueError(f"input must have a multiple of {taps} rows, got shape {input.shape}")
    check_shape((*batch, rows, count), input=input)
    columns = input.astype(jnp.float32) if input.dtype == jnp.bool_ else widen(input)
    like = jnp.zeros_like(columns[..., : rows // taps, :1, None])
    image = like + jnp.zeros(size, like.dtype)
    total: Array = jax.vjp(lambda x: _columns(x, window), image)[1](columns)[0]
    return total.astype(input.dtype)


fold = alias(col2im, "fold")


def _check_divides(name: str, factor: int, power: int, what: str, *sizes: int) -> None:
    if factor < 1:
        raise ValueError(f"{name} must be positive, got {factor}")
    if any(size % factor**power != 0 for size in sizes):
        raise ValueError(
            f"with {name} {factor}, the {what} of input must be a multiple of {factor**power}, "
            f"got {' and '.join(map(str, sizes))}"
        )


@op
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Array:
    """Lays ``[..., C * r * r, H, W]`` out as ``[..., C, H * r, W * r]``, for a factor of ``r``.

    >>> F.pixel_shuffle(jnp.arange(4).reshape(4, 1, 1), 2)
    Array([[[0, 1],
            [2, 3]]], dtype=int32)
    """
    check_min_ndim(3, input)
    (*batch, channels, height, width), r = input.shape, upscale_factor
    _check_divides("upscale_factor", r, 2, "number of channels", channels)
    tiles = input.reshape(*batch, channels // r**2, r, r, height, width)
    tiles = jnp.moveaxis(tiles, (-4, -3), (-3, -1))
    return lax.collapse(lax.collapse(tiles, -2), -3, -1)


@op
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Array:
    """The inverse of ``pixel_shuffle``.

    >>> F.pixel_unshuffle(jnp.ones((8, 3, 4, 6)), 2).shape
    (8, 12, 2, 3)
    """
    check_min_ndim(3, input)
    _check_divides("downscale_factor", downscale_factor, 1, "height and width", *input.shape[-2:])
    return tiles_to_channels(input, (downscale_factor,) * 2)


@op
def channel_shuffle(input: Tensor, groups: int) -> Array:
    """Cuts the channels of ``[N, C, ...]`` into ``groups``, and takes one from each in turn.

    >>> F.channel_shuffle(jnp.arange(6).reshape(1, 6, 1), 2).ravel()
    Array([0, 3, 1, 4, 2, 5], dtype=int32)
    """
    check_min_ndim(3, input)
    batch, channels, *spatial = input.shape
    _check_divides("groups", groups, 1, "number of channels", channels)
    grouped = input.reshape(batch, groups, channels // groups, *spatial)
    return grouped.swapaxes(1, 2).reshape(input.shape)


native_channel_shuffle = alias(channel_shuffle, "native_channel_shuffle")
