"""Resizing signals, images and volumes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array
from jax.export import is_symbolic_dim

from jaxnative._core.dims import int_list
from jaxnative._core.dtypes import Kind, kind_of
from jaxnative._core.op import op
from jaxnative._core.types import Dims, Static, Tensor
from jaxnative._kernels.nn.resampling import resize_nearest, resize_smoothly
from jaxnative._kernels.nn.resampling_taps import Resize
from jaxnative.ops._nn.pooling.adaptive import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
)

Factors: TypeAlias = Static[float | Sequence[float] | None]
"""One scale factor or several. They decide a shape, and so are static."""

# Each smooth mode's filter, and its number of spatial dimensions.
_SMOOTH_MODES = {
    "linear": ("linear", 1),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
    "lanczos": ("lanczos", 2),
}
_MODES = ("nearest", "nearest-exact", "area", *_SMOOTH_MODES)
_POOLS = {1: adaptive_avg_pool1d, 2: adaptive_avg_pool2d, 3: adaptive_avg_pool3d}
# Up to this height plus width, PyTorch's nearest mode takes the spacing of an axis that is kept
# or doubled from its sizes, whatever the factor.
_SMALL_IMAGE = 128


def check_rank(input: Array, *ranks: int) -> None:
    """Refuses all but ``[N, C, ...]`` with one of ``ranks`` spatial dimensions."""
    if input.ndim - 2 not in ranks or 0 in input.shape[1:]:
        raise ValueError(
            f"input must have a batch, channels and {' or '.join(map(str, ranks))} spatial "
            f"dimensions, of which only the batch may be empty, got shape {input.shape}"
        )


def _scaled(size: int, factor: float) -> int:
    if not isinstance(factor, int | float) or not 0 < factor < math.inf:
        raise ValueError(f"scale_factor must be a positive number, got {factor!r}")
    if not is_symbolic_dim(size):
        return int(size * factor)
    numerator, denominator = float(factor).as_integer_ratio()
    if denominator > 1024:  # PyTorch's product would be rounded, and this one is not.
        raise ValueError(f"scale_factor {factor} is too inexact for the symbolic size {size}")
    scaled: int = size * numerator // denominator
    return scaled


def read_axes(
    input: Array, size: Dims | None, factors: Factors, align_corners: bool = False
) -> list[Resize]:
    """The spatial axes, from one of ``size`` and ``factors``. A lone number serves for each."""
    if (size is None) == (factors is None):
        raise ValueError(f"takes one of size and scale_factor, got {size} and {factors}")
    old = input.shape[2:]
    name, given = ("scale_factor", factors) if size is None else ("size", size)
    items: tuple[Any, ...] = given if isinstance(given, tuple) else (given,) * len(old)
    if len(items) != len(old):
        raise ValueError(f"{name} must have {len(old)} items for shape {input.shape}, got {given}")
    if size is None:
        return [Resize(n, _scaled(n, f), f, align_corners) for n, f in zip(old, items, strict=True)]
    new = int_list(items, name)
    return [Resize(n, m, None, align_corners) for n, m in zip(old, new, strict=True)]


def resize(input: Array, axes: list[Resize], mode: str, antialias: bool = False) -> Array:
    """Any mode but "area"."""
    size = tuple(axis.new for axis in axes)
    if any(not is_symbolic_dim(n) and n <= 0 for n in size):
        raise ValueError(f"the new size must be positive, got {size} for shape {input.shape}")
    is_smooth = mode in _SMOOTH_MODES
    takes_bytes = not is_smooth or len(axes) == 2
    if kind_of(input.dtype) != Kind.FLOAT and not (takes_bytes and input.dtype == jnp.uint8):
        kinds = "float" + " or uint8" * takes_bytes
        raise TypeError(f"input must be of {kinds} dtype, got {input.dtype}")
    is_symbolic = any(map(is_symbolic_dim, input.shape[2:] + size))
    if is_smooth:
        if is_symbolic and input.dtype == jnp.uint8:
            raise ValueError(f"uint8 needs known sizes, got {size} for shape {input.shape}")
        return resize_smoothly(input, axes, _SMOOTH_MODES[mode][0], antialias)
    if mode == "nearest" and len(axes) == 2 and not is_symbolic and sum(size) <= _SMALL_IMAGE:
        axes = [a._replace(factor=None) if a.new in (a.old, 2 * a.old) else a for a in axes]
    return resize_nearest(input, axes, exact=mode == "nearest-exact")


@op
def interpolate(
    input: Tensor,
    size: Dims | None = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Array:
    """Resizes the dimensions of ``[N, C, ...]`` after the second, to ``size`` or by a factor.

    Args:
        mode: "nearest" takes the element at or before each position, and "nearest-exact" the
            closest. "area" is adaptive average pooling. "linear" is for one dimension, "bilinear",
            "bicubic" and "lanczos" for two, and "trilinear" for three.
        align_corners: For the smooth modes. If true the centres of the outermost elements keep
            their places, and otherwise their outer edges do.
        recompute_scale_factor: Whether ``scale_factor`` only gives the size. By default it also
            gives the spacing, which differs where the size was rounded down.
        antialias: Whether shrinking an image averages over all of it, as Pillow does. "lanczos"
            needs it.

    >>> F.interpolate(jnp.array([[[0.0, 4.0]]]), scale_factor=2, mode="linear")
    Array([[[0., 1., 3., 4.]]], dtype=float32)
    """
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {_MODES}, got {mode!r}")
    check_rank(input, *(_SMOOTH_MODES[mode][1:] if mode in _SMOOTH_MODES else _POOLS))
    if align_corners is not None and mode not in _SMOOTH_MODES:
        raise ValueError(f"align_corners must be None in mode {mode!r}, got {align_corners}")
    if antialias and mode not in ("bilinear", "bicubic", "lanczos"):
        raise ValueError(f"antialias needs mode 'bilinear', 'bicubic' or 'lanczos', got {mode!r}")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("mode 'lanczos' needs antialias=True, and takes no align_corners=True")
    if recompute_scale_factor and size is not None:
        raise ValueError(f"recompute_scale_factor needs scale_factor, but got size {size}")
    axes = read_axes(input, size, scale_factor, bool(align_corners))
    if mode == "area":
        return _POOLS[len(axes)](input, [axis.new for axis in axes])
    if recompute_scale_factor:
        axes = [axis._replace(factor=None) for axis in axes]
    return resize(input, axes, mode, antialias)


@op
def upsample(
    input: Tensor,
    size: Dims | None = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Array:
    """PyTorch's older name for ``interpolate``.

    >>> F.upsample(jnp.array([[[0.0, 3.0]]]), 4, mode="linear", align_corners=True).round()
    Array([[[0., 1., 2., 3.]]], dtype=float32)
    """
    return interpolate(input, size, scale_factor, mode, align_corners)


@op
def upsample_nearest(
    input: Tensor, size: Dims | None = None, scale_factor: Factors = None
) -> Array:
    """``interpolate`` in mode "nearest".

    >>> F.upsample_nearest(jnp.array([[[1.0, 2.0]]]), scale_factor=2)
    Array([[[1., 1., 2., 2.]]], dtype=float32)
    """
    return interpolate(input, size, scale_factor)


@op
def upsample_bilinear(
    input: Tensor, size: Dims | None = None, scale_factor: Factors = None
) -> Array:
    """``interpolate`` in mode "bilinear", with ``align_corners=True``.

    >>> F.upsample_bilinear(jnp.array([[[[0.0, 4.0]]]]), (1, 3))
    Array([[[[0., 2., 4.]]]], dtype=float32)
    """
    return interpolate(input, size, scale_factor, "bilinear", True)
