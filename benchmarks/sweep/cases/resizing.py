"""Resizing and grid sampling."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F
from jax.scipy.ndimage import map_coordinates

from benchmarks.sweep.case import Case, case, near
from benchmarks.sweep.inputs import Input, integers, normal, uniform

_SIGNALS, _IMAGES, _VOLUMES = normal(8, 64, 1000), normal(8, 32, 48, 48), normal(2, 8, 24, 24, 24)
_PHOTOS = normal(2, 3, 480, 640)
_GRID, _GRID_3D = uniform(-1, 1, 8, 48, 48, 2), uniform(-1, 1, 2, 24, 24, 24, 3)
_BY_RANK = ((1, _SIGNALS, [1500]), (2, _IMAGES, [80, 80]), (3, _VOLUMES, [40, 40, 40]))
_with_corners = functools.partial(F.interpolate, mode="bilinear", align_corners=True)


def _stock(method: str, *shape: int) -> functools.partial[jax.Array]:
    return functools.partial(jax.image.resize, shape=shape, method=method)


def _resized(op: str, method: str, x: Input, size: list[int], *args: Any) -> Case:
    def stock(x: jax.Array) -> Any:
        return jax.image.resize(x, (*x.shape[:2], *size), method, antialias=op.endswith("_aa"))

    return case(op, x, size, *args, stock=stock)


def _sampled(x: jax.Array, grid: jax.Array, mode: str = "constant") -> Any:
    def one(x: jax.Array, grid: jax.Array) -> Any:
        axes = zip(jnp.unstack(grid, axis=-1)[::-1], x.shape[1:], strict=True)
        places = [((place + 1) * size - 1) / 2 for place, size in axes]
        return jax.vmap(lambda plane: map_coordinates(plane, places, 1, mode))(x)

    return jax.vmap(one)(x, grid)


def _affine_grid(theta: jax.Array) -> jax.Array:
    centres = (jnp.arange(256) + 0.5) / 128 - 1
    points = jnp.stack([*jnp.meshgrid(centres, centres), jnp.ones((256, 256))], -1)
    return jnp.einsum("hwk,nik->nhwi", points, theta)


CASES = [
    *(
        case("interpolate", _IMAGES, scale_factor=2, mode=mode, stock=_stock(mode, 8, 32, 96, 96))
        for mode in ("nearest", "bilinear")
    ),
    case("interpolate", _PHOTOS, 224, mode="area"),
    case(
        "interpolate",
        *(integers(0, 256, 2, 3, 480, 640, dtype=torch.uint8), 224),
        mode="bilinear",
        antialias=True,
    ),
    case(
        "upsample",
        _PHOTOS,
        224,
        mode="bilinear",
        pytorch=F.interpolate,
        stock=functools.partial(_stock("linear", 2, 3, 224, 224), antialias=False),
    ),
    case(
        "upsample_nearest",
        _IMAGES,
        80,
        pytorch=F.interpolate,
        stock=_stock("nearest", 8, 32, 80, 80),
    ),
    case(
        "upsample_bilinear",
        _IMAGES,
        80,
        pytorch=_with_corners,
        stock=_stock("linear", 8, 32, 80, 80),
    ),
    *(
        _resized(f"upsample_{mode}{rank}d", "nearest", x, size)
        for mode in ("nearest", "nearest_exact")
        for rank, x, size in _BY_RANK
    ),
    _resized("upsample_linear1d", "linear", _SIGNALS, [1500], False),
    *(
        _resized(f"upsample_{mode}2d", mode, _IMAGES, [80, 80], False)
        for mode in ("bilinear", "bicubic")
    ),
    _resized("upsample_trilinear3d", "linear", _VOLUMES, [40, 40, 40], False),
    *(
        _resized(f"upsample_{mode.rstrip('3')}2d_aa", mode, _PHOTOS, [224, 224], False)
        for mode in ("bilinear", "bicubic", "lanczos3")
    ),
    case("grid_sample", _IMAGES, _GRID, align_corners=False, stock=_sampled),
    case(
        "grid_sampler",
        _PHOTOS,
        uniform(-1, 1, 2, 224, 224, 2),
        0,
        2,
        False,
        check=near(1e-3),
        stock=functools.partial(_sampled, mode="reflect"),
    ),
    case("grid_sampler_2d", _IMAGES, _GRID, 2, 1, False),
    case("grid_sampler_3d", _VOLUMES, _GRID_3D, 0, 0, False, stock=_sampled),
    case("affine_grid", normal(8, 2, 3), [8, 3, 256, 256], False, stock=_affine_grid),
]
