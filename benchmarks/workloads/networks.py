"""Convolutions and attention in float32.

PyTorch's convolutions are those of ``torch.nn.functional``, which on a CPU are faster than its
``slow_conv`` ops.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array, lax

from benchmarks.harness import Contest, Jitted, Workload, tensors_of
from jaxnative import ops


def _normal(*shapes: tuple[int, ...], std: float = 1.0) -> list[Array]:
    generator = np.random.default_rng(len(shapes))
    return [jnp.asarray(generator.normal(0, std, shape), jnp.float32) for shape in shapes]


def _batch(size: int, scale: float) -> int:
    return max(1, round(size * scale))


def depthwise(scale: float) -> Contest:
    arrays = *_normal((_batch(2, scale), 32, 16, 32, 32)), *_normal((32, 1, 3, 3, 3), std=0.2)

    def stock(x: Array, weight: Array) -> Array:
        return lax.conv_general_dilated(
            x, weight, (1, 1, 1), "SAME", feature_group_count=32, precision="highest"
        )

    return Contest(
        jaxnative=Jitted(lambda x, w: ops.conv_depthwise3d(x, w, 3, padding=1), *arrays),
        stock=Jitted(stock, *arrays),
        pytorch=functools.partial(torch.conv3d, *tensors_of(arrays), padding=1, groups=32),
    )


def dilated(channels: int, side: int, scale: float) -> Contest:
    [images] = _normal((_batch(8, scale), channels, side, side))
    arrays = images, *_normal((channels, channels, 3, 3), std=0.32 / channels**0.5)

    def stock(x: Array, weight: Array) -> Array:
        return lax.conv_general_dilated(
            x, weight, (1, 1), "SAME", rhs_dilation=(2, 2), precision="highest"
        )

    return Contest(
        jaxnative=Jitted(lambda x, w: ops.slow_conv_dilated2d(x, w, 3, None, 1, 2, 2), *arrays),
        stock=Jitted(stock, *arrays),
        pytorch=functools.partial(torch.conv2d, *tensors_of(arrays), padding=2, dilation=2),
    )


def attention(scale: float) -> Contest:
    width, heads = 512, 8
    [x] = _normal((_batch(8, scale), 256, width))
    arrays = _normal((3 * width, width), (3 * width,), (width, width), (width,), std=0.04)
    names = ("qkv_weight", "qkv_bias", "proj_weight", "proj_bias")
    parameters = dict(zip(names, arrays, strict=True))
    tensor, tensors = tensors_of((x, parameters))

    def ours(x: Array, parameters: dict[str, Any]) -> Array:
        return ops.native_multi_head_attention(
            x, x, x, width, heads, **parameters, need_weights=False
        )[0]

    def stock(x: Array, parameters: dict[str, Array]) -> Array:
        with jax.default_matmul_precision("highest"):
            qkv = x @ parameters["qkv_weight"].T + parameters["qkv_bias"]
            q, k, v = jnp.unstack(qkv.reshape(*x.shape[:2], 3, heads, -1), axis=2)
            attended = jax.nn.dot_product_attention(q, k, v).reshape(x.shape)
            return attended @ parameters["proj_weight"].T + parameters["proj_bias"]

    def pytorch() -> torch.Tensor:
        return torch._native_multi_head_attention(
            tensor, tensor, tensor, width, heads, **tensors, need_weights=False
        )[0]

    return Contest(Jitted(ours, x, parameters), Jitted(stock, x, parameters), pytorch)


WORKLOADS = [
    Workload("networks", "conv_depthwise3d, 3x3x3 on 2 x 32 x 16x32x32", depthwise),
    Workload(
        "networks", "slow_conv_dilated2d, 3x3 on 8 x 64 x 56x56", functools.partial(dilated, 64, 56)
    ),
    Workload("networks", "native_multi_head_attention, 8 x 256 x 512, 8 heads", attention),
    # Most 2-D shapes, unlike the one above, go to XLA's own convolution.
    Workload(
        "other shapes",
        "slow_conv_dilated2d, 3x3 on 8 x 128 x 28x28",
        functools.partial(dilated, 128, 28),
    ),
]
