"""Attention, convolution and linear algebra."""

from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.sweep.arrays import (
    X,
)
from benchmarks.sweep.case import case
from benchmarks.sweep.inputs import (
    Input,
    integers,
    normal,
    weight,
)

aten = torch.ops.aten


_IMAGES, _VOLUMES = normal(8, 32, 64, 64), normal(2, 16, 32, 32, 32)
_TOKENS, _HEADS = normal(8, 128, 256), normal(8, 8, 128, 32)
_PROJECTIONS = weight(768, 256), normal(768), weight(256, 256), normal(256)
_FEED_FORWARD = weight(1024, 256), normal(1024), weight(256, 1024), normal(256)
_LAYER = *_PROJECTIONS, True, True, 1e-5, *[normal(256)] * 4, *_FEED_FORWARD
_SMALL_IMAGES, _FILTERS = normal(4, 32, 32, 32), weight(32, 32, 3, 3)


def _factor(*shape: int) -> Input:
    size = shape[-1]
    return normal(*shape).then(
        "factor of", lambda x: torch.linalg.cholesky(x @ x.mT + size * torch.eye(size))
    )


def _attention(*args: Any) -> Any:
    return aten._native_multi_head_attention(*args, need_weights=False)[0]


def _depthwise(x: torch.Tensor, filters: torch.Tensor, size: int) -> torch.Tensor:
    return F.conv3d(x, filters, groups=len(filters))


def _mkldnn_pool_backward(grad: torch.Tensor, x: torch.Tensor) -> Any:
    return aten.mkldnn_adaptive_avg_pool2d_backward(grad.to_mkldnn(), x.to_mkldnn()).to_dense()


CASES = [
    *(case("adaptive_avg_pool2d", _IMAGES, [size] * 2) for size in (1, 7, 32)),
    case("adaptive_avg_pool2d", normal(1, 4, 500, 500), [7, 7]),
    case("adaptive_avg_pool2d", normal(8, 32, 1, 4001), [1, 10]),
    *(case("adaptive_avg_pool3d", _VOLUMES, [size] * 3) for size in (4, 7)),
    *(case("adaptive_avg_pool2d_backward", normal(8, 32, n, n), _IMAGES) for n in (1, 7, 32)),
    *(case("adaptive_avg_pool3d_backward", normal(2, 16, n, n, n), _VOLUMES) for n in (4, 7)),
    case(
        "mkldnn_adaptive_avg_pool2d_backward",
        *(normal(8, 32, 8, 8), _IMAGES),
        pytorch=_mkldnn_pool_backward,
    ),
    case("conv_depthwise3d", _VOLUMES, weight(16, 1, 3, 3, 3), 3, pytorch=_depthwise),
    case("slow_conv_dilated2d", _SMALL_IMAGES, _FILTERS, [3, 3], dilation=[2, 2]),
    case("slow_conv_dilated3d", normal(2, 16, 16, 16, 16), weight(16, 16, 3, 3, 3), [3] * 3),
    case(
        "slow_conv2d_backward",
        *(_SMALL_IMAGES, _SMALL_IMAGES, _FILTERS, [3, 3], [1, 1], [1, 1], [True] * 3),
    ),
    case("native_multi_head_attention", *[_TOKENS] * 3, 256, 8, *_PROJECTIONS),
    case("triton_multi_head_attention", *[_TOKENS] * 3, 256, 8, *_PROJECTIONS, pytorch=_attention),
    case("triton_scaled_dot_attention", *[_HEADS] * 3, pytorch=F.scaled_dot_product_attention),
    case("transform_bias_rescale_qkv", normal(8, 128, 768), normal(768), 8),
    case("transformer_encoder_layer_fwd", _TOKENS, 256, 8, *_LAYER),
    case("tensordot", normal(500, 20, 25), normal(20, 25, 500)),
    case("tensordot", X, normal(1000), 1),
    case("tensordot", *[integers(-9, 9, 200, 200)] * 2, 1),
    case(
        "trilinear",
        normal(256, 64),
        normal(64, 64, 64),
        normal(256, 64),
        [1, 3],
        [0],
        [1, 2],
        [2, 3],
    ),
    case("cholesky_solve", normal(500, 100), _factor(500, 500)),
    case("cholesky_solve_helper", normal(1000, 16, 4), _factor(1000, 16, 16), False),
    case("linalg_matrix_exp", weight(200, 200)),
    case("linalg_matrix_exp", normal(5000, 4, 4)),
]
