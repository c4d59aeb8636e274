"""Convolutions and attention in float32.

PyTorch's convolutions are those of ``torch.nn.functional``, which on a CPU are faster than its
``slow_conv`` ops.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array, lax

from benchmarks.harness import Contest, Jitted, Workload, tensors_of
from jaxnative import ops

WIDTH, HEADS = 512, 8


class Layer(NamedTuple):
    """One function of ``arrays``, written three ways."""

    arrays: Sequence[Array]
    jaxnative: Callable[..., Array]
    stock: Callable[..., Array]
    pytorch: Callable[..., torch.Tensor]


def normal(*shapes: tuple[int, ...], std: float = 1.0) -> list[Array]:
    generator = np.random.default_rng(len(shapes))
    return [jnp.asarray(generator.normal(0, std, shape), jnp.float32) for shape in shapes]


def scaled(batch: int, scale: float) -> int:
    return max(1, round(batch * scale))


def stock_depthwise(x: Array, weight: Array, stride: int = 1) -> Array:
    """A sum of shifted slices, for an odd kernel. On CPU, XLA's own is many times slower."""
    size = weight.shape[2:]
    edges = [(k // 2, k // 2) for k in size]
    if jax.default_backend() != "cpu":
        options: Any = {"feature_group_count": len(weight), "precision": "highest"}
        return lax.conv_general_dilated(x, weight, [stride] * len(size), edges, **options)
    padded = jnp.pad(x, [(0, 0), (0, 0), *edges])

    def term(tap: tuple[int, ...]) -> Array:
        seen = (slice(at, at + n, stride) for at, n in zip(tap, x.shape[2:], strict=True))
        return padded[..., *seen] * weight[:, 0, *tap].reshape(-1, *[1] * len(size))

    return functools.reduce(jnp.add, map(term, np.ndindex(size)))


def depthwise(scale: float) -> Layer:
    return Layer(
        [*normal((scaled(2, scale), 32, 16, 32, 32)), *normal((32, 1, 3, 3, 3), std=0.2)],
        lambda x, weight: ops.conv_depthwise3d(x, weight, 3, padding=1),
        stock_depthwise,
        functools.partial(torch.conv3d, padding=1, groups=32),
    )


def dilated(channels: int, side: int, scale: float) -> Layer:
    def stock(x: Array, weight: Array) -> Array:
        return lax.conv_general_dilated(
            x, weight, (1, 1), "SAME", rhs_dilation=(2, 2), precision="highest"
        )

    [images] = normal((scaled(8, scale), channels, side, side))
    return Layer(
        [images, *normal((channels, channels, 3, 3), std=0.32 / channels**0.5)],
        lambda x, weight: ops.slow_conv_dilated2d(x, weight, 3, None, 1, 2, 2),
        stock,
        functools.partial(torch.conv2d, padding=2, dilation=2),
    )


def stock_attention(x: Array, *projections: Array, heads: int, causal: bool = False) -> Array:
    qkv_weight, qkv_bias, proj_weight, proj_bias = projections
    with jax.default_matmul_precision("highest"):
        qkv = x @ qkv_weight.T + qkv_bias
        q, k, v = jnp.unstack(qkv.reshape(*x.shape[:2], 3, heads, -1), axis=2)
        attended = jax.nn.dot_product_attention(q, k, v, is_causal=causal).reshape(x.shape)
        return attended @ proj_weight.T + proj_bias


def attention(scale: float) -> Layer:
    def ours(x: Array, *weights: Array) -> Array:
        qkv_weight, qkv_bias, proj_weight, proj_bias = weights
        return ops.native_multi_head_attention(
            x, x, x, WIDTH, HEADS, qkv_weight, qkv_bias, proj_weight, proj_bias, need_weights=False
        )[0]

    def pytorch(x: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
        qkv_weight, qkv_bias, proj_weight, proj_bias = weights
        return torch._native_multi_head_attention(
            x, x, x, WIDTH, HEADS, qkv_weight, qkv_bias, proj_weight, proj_bias, need_weights=False
        )[0]

    [x] = normal((scaled(8, scale), 256, WIDTH))
    weights = normal((3 * WIDTH, WIDTH), (3 * WIDTH,), (WIDTH, WIDTH), (WIDTH,), std=0.04)
    return Layer([x, *weights], ours, functools.partial(stock_attention, heads=HEADS), pytorch)


def forward(build: Callable[[float], Layer], scale: float) -> Contest:
    arrays, ours, stock, pytorch = build(scale)
    return Contest(
        Jitted(ours, *arrays),
        Jitted(stock, *arrays),
        functools.partial(pytorch, *tensors_of(arrays)),
    )


_LAYERS: dict[str, Callable[[float], Layer]] = {
    "conv_depthwise3d, 3x3x3 on 2 x 32 x 16x32x32": depthwise,
    "slow_conv_dilated2d, 3x3 on 8 x 64 x 56x56": functools.partial(dilated, 64, 56),
    "slow_conv_dilated2d, 3x3 on 8 x 128 x 28x28": functools.partial(dilated, 128, 28),
    "native_multi_head_attention, 8 x 256 x 512, 8 heads": attention,
}
WORKLOADS = [
    Workload("networks", name, functools.partial(forward, f)) for name, f in _LAYERS.items()
]
