"""Resizing and grid sampling."""

import functools

import jax
import torch
import torch.nn.functional as F

from benchmarks.sweep.case import case, near
from benchmarks.sweep.inputs import integers, normal, uniform

_SIGNALS, _IMAGES, _VOLUMES = normal(8, 64, 1000), normal(8, 32, 48, 48), normal(2, 8, 24, 24, 24)
_PHOTOS = normal(2, 3, 480, 640)
_GRID, _GRID_3D = uniform(-1, 1, 8, 48, 48, 2), uniform(-1, 1, 2, 24, 24, 24, 3)
_BY_RANK = ((1, _SIGNALS, [1500]), (2, _IMAGES, [80, 80]), (3, _VOLUMES, [40, 40, 40]))
_with_corners = functools.partial(F.interpolate, mode="bilinear", align_corners=True)


def _stock(method: str, *shape: int) -> functools.partial[jax.Array]:
    return functools.partial(jax.image.resize, shape=shape, method=method)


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
    case("upsample", _PHOTOS, 224, mode="bilinear", pytorch=F.interpolate),
    case("upsample_nearest", _IMAGES, 80, pytorch=F.interpolate),
    case("upsample_bilinear", _IMAGES, 80, pytorch=_with_corners),
    *(
        case(f"upsample_{mode}{rank}d", x, size)
        for mode in ("nearest", "nearest_exact")
        for rank, x, size in _BY_RANK
    ),
    case("upsample_linear1d", _SIGNALS, [1500], False),
    *(case(f"upsample_{mode}2d", _IMAGES, [80, 80], False) for mode in ("bilinear", "bicubic")),
    case("upsample_trilinear3d", _VOLUMES, [40, 40, 40], False),
    case(
        "upsample_bilinear2d_aa", _PHOTOS, [224, 224], False, stock=_stock("linear", 2, 3, 224, 224)
    ),
    *(case(f"upsample_{mode}2d_aa", _PHOTOS, [224, 224], False) for mode in ("bicubic", "lanczos")),
    case("grid_sample", _IMAGES, _GRID, align_corners=False),
    case("grid_sampler", _PHOTOS, uniform(-1, 1, 2, 224, 224, 2), 0, 2, False, check=near(1e-3)),
    case("grid_sampler_2d", _IMAGES, _GRID, 2, 1, False),
    case("grid_sampler_3d", _VOLUMES, _GRID_3D, 0, 0, False),
    case("affine_grid", normal(8, 2, 3), [8, 3, 256, 256], False),
]
