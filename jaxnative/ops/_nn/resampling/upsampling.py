"""ATen's operators behind ``interpolate``, one for each mode and number of dimensions.

Each takes ``output_size``, or else ``scale_factors``. Beside a size, a scale for an axis sets only
its spacing.
"""

from __future__ import annotations

from typing import TypeAlias

from jax import Array

from jaxnative._core.op import op
from jaxnative._core.types import Dims, Static, Tensor
from jaxnative.ops._nn.resampling.resizing import Factors, check_rank, read_axes, resize

Scale: TypeAlias = Static[float | None]


def _upsample(
    input: Array,
    size: Dims | None,
    scales: tuple[Factors, ...],
    mode: str,
    align_corners: bool = False,
    antialias: bool = False,
) -> Array:
    """ATen's two overloads have ``scale_factors`` and the first scale in the same place."""
    check_rank(input, len(scales))
    if size is None or isinstance(scales[0], tuple):
        return resize(input, read_axes(input, size, scales[0], align_corners), mode, antialias)
    axes = read_axes(input, size, None, align_corners)
    for index, scale in enumerate(scales):
        if isinstance(scale, int | float) and scale > 0:  # Old programs pass -1 for None.
            axes[index] = axes[index]._replace(factor=scale)
    return resize(input, axes, mode, antialias)


@op(aliases={"scale_factors": "scales"})
def upsample_nearest1d(input: Tensor, output_size: Dims | None, scales: Factors = None) -> Array:
    """``interpolate`` of ``[N, C, W]`` in mode "nearest".

    >>> ops.upsample_nearest1d(jnp.ones((1, 1, 2)), [3]).shape
    (1, 1, 3)
    """
    return _upsample(input, output_size, (scales,), "nearest")


@op(aliases={"scale_factors": "scales_h"})
def upsample_nearest2d(
    input: Tensor, output_size: Dims | None, scales_h: Factors = None, scales_w: Scale = None
) -> Array:
    """``interpolate`` of ``[N, C, H, W]`` in mode "nearest".

    >>> ops.upsample_nearest2d(jnp.ones((1, 1, 2, 2)), [3, 4]).shape
    (1, 1, 3, 4)
    """
    return _upsample(input, output_size, (scales_h, scales_w), "nearest")


@op(aliases={"scale_factors": "scales_d"})
def upsample_nearest3d(
    input: Tensor,
    output_size: Dims | None,
    scales_d: Factors = None,
    scales_h: Scale = None,
    scales_w: Scale = None,
) -> Array:
    """``interpolate`` of ``[N, C, D, H, W]`` in mode "nearest".

    >>> ops.upsample_nearest3d(jnp.ones((1, 1, 2, 2, 2)), [3, 4, 5]).shape
    (1, 1, 3, 4, 5)
    """
    return _upsample(input, output_size, (scales_d, scales_h, scales_w), "nearest")


@op(aliases={"scale_factors": "scales"})
def upsample_nearest_exact1d(
    input: Tensor, output_size: Dims | None, scales: Factors = None
) -> Array:
    """``interpolate`` of ``[N, C, W]`` in mode "nearest-exact".

    >>> ops.upsample_nearest_exact1d(jnp.ones((1, 1, 2)), [3]).shape
    (1, 1, 3)
    """
    return _upsample(input, output_size, (scales,), "nearest-exact")


@op(aliases={"scale_factors": "scales_h"})
def upsample_nearest_exact2d(
    input: Tensor, output_size: Dims | None, scales_h: Factors = None, scales_w: Scale = None
) -> Array:
    """``interpolate`` of ``[N, C, H, W]`` in mode "nearest-exact".

    >>> ops.upsample_nearest_exact2d(jnp.ones((1, 1, 2, 2)), [3, 4]).shape
    (1, 1, 3, 4)
    """
    return _upsample(input, output_size, (scales_h, scales_w), "nearest-exact")


@op(aliases={"scale_factors": "scales_d"})
def upsample_nearest_exact3d(
    input: Tensor,
    output_size: Dims | None,
    scales_d: Factors = None,
    scales_h: Scale = None,
    scales_w: Scale = None,
) -> Array:
    """``interpolate`` of ``[N, C, D, H, W]`` in mode "nearest-exact".

    >>> ops.upsample_nearest_exact3d(jnp.ones((1, 1, 2, 2, 2)), [3, 4, 5]).shape
    (1, 1, 3, 4, 5)
    """
    return _upsample(input, output_size, (scales_d, scales_h, scales_w), "nearest-exact")


@op(aliases={"scale_factors": "scales"})
def upsample_linear1d(
    input: Tensor, output_size: Dims | None, align_corners: bool, scales: Factors = None
) -> Array:
    """``interpolate`` of ``[N, C, W]`` in mode "linear".

    >>> ops.upsample_linear1d(jnp.ones((1, 1, 2)), [3], False).shape
    (1, 1, 3)
    """
    return _upsample(input, output_size, (scales,), "linear", align_corners)


@op(aliases={"scale_factors": "scales_h"})
def upsample_bilinear2d(
    input: Tensor,
    output_size: Dims | None,
    align_corners: bool,
    scales_h: Factors = None,
    scales_w: Scale = None,
) -> Array:
    """``interpolate`` of ``[N, C, H, W]`` in mode "bilinear".

    >>> ops.upsample_bilinear2d(jnp.ones((1, 1, 2, 2)), [3, 4], False).shape
    (1, 1, 3, 4)
    """
    return _upsample(input, output_size, (scales_h, scales_w), "bilinear", align_corners)


@op(aliases={"scale_factors": "scales_h"})
def upsample_bicubic2d(
    input: Tensor,
    output_size: Dims | None,
    align_corners: bool,
    scales_h: Factors = None,
    scales_w: Scale = None,
) -> Array:
    """``interpolate`` of ``[N, C, H, W]`` in mode "bicubic".

    >>> ops.upsample_bicubic2d(jnp.ones((1, 1, 2, 2)), [3, 4], False).shape
    (1, 1, 3, 4)
    """
    return _upsample(input, output_size, (scales_h, scales_w), "bicubic", align_corners)


@op(aliases={"scale_factors": "scales_d"})
def upsample_trilinear3d(
    input: Tensor,
    output_size: Dims | None,
    align_corners: bool,
    scales_d: Factors = None,
    scales_h: Scale = None,
    scales_w: Scale = None,
) -> Array:
    """``interpolate`` of ``[N, C, D, H, W]`` in mode "trilinear".

    >>> ops.upsample_trilinear3d(jnp.ones((1, 1, 2, 2, 2)), [3, 4, 5], False).shape
    (1, 1, 3, 4, 5)
    """
    return _upsample(input, output_size, (scales_d, scales_h, scales_w), "trilinear", align_corners)


@op(aliases={"scale_factors": "scales_h"})
def upsample_bilinear2d_aa(
    input: Tensor,
    output_size: Dims | None,
    align_corners: bool,
    scales_h: Factors = None,
    scales_w: Scale = None,
) -> Array:
    """``interpolate`` of ``[N, C, H, W]`` in mode "bilinear", with ``antialias``.

    >>> ops.upsample_bilinear2d_aa(jnp.ones((1, 1, 2, 2)), [3, 4], False).shape
    (1, 1, 3, 4)
    """
    return _upsample(input, output_size, (scales_h, scales_w), "bilinear", align_corners, True)


@op(aliases={"scale_factors": "scales_h"})
def upsample_bicubic2d_aa(
    input: Tensor,
    output_size: Dims | None,
    align_corners: bool,
    scales_h: Factors = None,
    scales_w: Scale = None,
) -> Array:
    """``interpolate`` of ``[N, C, H, W]`` in mode "bicubic", with ``antialias``.

    >>> ops.upsample_bicubic2d_aa(jnp.ones((1, 1, 2, 2)), [3, 4], False).shape
    (1, 1, 3, 4)
    """
    return _upsample(input, output_size, (scales_h, scales_w), "bicubic", align_corners, True)


@op(aliases={"scale_factors": "scales_h"})
def upsample_lanczos2d_aa(
    input: Tensor,
    output_size: Dims | None,
    align_corners: bool,
    scales_h: Factors = None,
    scales_w: Scale = None,
) -> Array:
    """``interpolate`` of ``[N, C, H, W]`` in mode "lanczos", with ``antialias``.

    >>> ops.upsample_lanczos2d_aa(jnp.ones((1, 1, 2, 2)), [3, 4], False).shape
    (1, 1, 3, 4)
    """
    return _upsample(input, output_size, (scales_h, scales_w), "lanczos", align_corners, True)
