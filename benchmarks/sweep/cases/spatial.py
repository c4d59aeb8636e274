"""Convolution, pooling, padding and folding."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F
from jax import lax

from benchmarks.sweep.case import Case, case, near
from benchmarks.sweep.inputs import Input, normal, uniform, weight

aten = torch.ops.aten

_BY_RANK = {1: normal(8, 32, 4096), 2: normal(8, 32, 64, 64), 3: normal(2, 16, 32, 32, 32)}
_IMAGES, _FEATURES = _BY_RANK[2], normal(8, 64, 28, 28)
_COLUMNS = normal(8, 16 * 9, 32 * 32)


def _conv(
    x: Input,
    out: int,
    channels: int,
    *size: int,
    stride: int = 1,
    padding: int = 0,
    groups: int = 1,
) -> Case:
    rank, options = len(size), {"stride": stride, "padding": padding, "groups": groups}
    stock = functools.partial(
        lax.conv_general_dilated,
        window_strides=[stride] * rank,
        padding=[(padding, padding)] * rank,
        feature_group_count=groups,
    )
    arguments: dict[str, Any] = {"stock": stock, **options}
    return case(f"conv{rank}d", x, weight(out, channels, *size), **arguments)


def _transposed(x: Input, channels: int, out: int, *size: int, padding: int) -> Case:
    def stock(x: Any, filters: Any) -> Any:
        edges = [(k - 1 - padding,) * 2 for k in size]
        return lax.conv_transpose(x, filters, [2] * rank, edges, None, layout, True)

    rank = len(size)
    layout = lax.ConvDimensionNumbers(*[tuple(range(rank + 2))] * 3)
    filters = weight(channels, out, *size)
    return case(f"conv_transpose{rank}d", x, filters, stride=2, padding=padding, stock=stock)


def _gradients(grad: Input, x: Input, filters: Input, stride: int, pad: int, groups: int) -> Case:
    geometry = [stride] * 2, [pad] * 2, [1, 1], False, [0, 0], groups
    peer = lambda *args: aten.convolution_backward(*args)[:2]  # noqa: E731
    label = Input(f"{filters} by {stride}", filters.make)
    mask = [True, True, False]

    def stock(grad: Any, x: Any, filters: Any) -> Any:
        def forward(x: Any, filters: Any) -> Any:
            return lax.conv_general_dilated(
                x, filters, [stride] * 2, [(pad, pad)] * 2, feature_group_count=groups
            )

        return jax.vjp(forward, x, filters)[1](grad)

    return case(
        "convolution_backward", grad, x, label, None, *geometry, mask, pytorch=peer, stock=stock
    )


def _windows(x: Any, kind: str, size: int, stride: int, padding: int) -> Any:
    rank = x.ndim - 2
    edges = [(0, 0)] * 2 + [(padding, padding)] * rank
    geometry = (1, 1, *[size] * rank), (1, 1, *[stride] * rank), edges
    if kind == "max":
        return lax.reduce_window(x, -math.inf, lax.max, *geometry)
    return lax.reduce_window(x, 0.0, lax.add, *geometry) / size**rank


def _pool_gradient(kind: str, grad: Any, x: Any, *indices: Any) -> Any:
    return jax.vjp(lambda x: _windows(x, kind, 3, 2, 1), x)[1](grad)


def _lp_pool(x: Any, p: float = 2) -> Any:
    return (_windows(x**p, "avg", 2, 2, 0) * 2 ** (x.ndim - 2)) ** (1 / p)


def _unpool(x: Any, indices: Any) -> Any:
    maxima, places = lax.collapse(x, 2), lax.collapse(indices, 2)
    zeros = jnp.zeros((*x.shape[:2], maxima.shape[2] << (x.ndim - 2)))
    planes = jnp.put_along_axis(zeros, places, maxima, 2, inplace=False)
    return planes.reshape(*x.shape[:2], *(2 * size for size in x.shape[2:]))


def _patches(x: Any, size: int = 3, stride: int = 1, padding: str = "SAME") -> Any:
    return lax.collapse(lax.conv_general_dilated_patches(x, [size] * 2, [stride] * 2, padding), 2)


def _with_border(mode: str, x: Any) -> Any:
    return jnp.pad(x, [(0, 0)] * 2 + [(1, 1)] * (x.ndim - 2), mode)


def _shuffle(
    op: str, factor: int, split: tuple[int, ...], order: tuple[int, ...], *shape: int
) -> Case:
    return case(
        op, _IMAGES, factor, stock=lambda x: x.reshape(split).transpose(order).reshape(shape)
    )


def _pool(kind: str, rank: int, size: int, stride: int, padding: int) -> Case:
    stock = functools.partial(_windows, kind=kind, size=size, stride=stride, padding=padding)
    return case(f"{kind}_pool{rank}d", _BY_RANK[rank], size, stride, padding, stock=stock)


def _pooled(rank: int, *geometry: int) -> list[Input]:
    """Values and indices that fit each other in shape."""
    pool = getattr(F, f"max_pool{rank}d_with_indices")
    maxima = _BY_RANK[rank].then("maxima of", lambda x: pool(x, *geometry)[0])
    return [maxima, _BY_RANK[rank].then("indices of", lambda x: pool(x, *geometry)[1])]


def _pad(mode: str, numpy_mode: str) -> Case:
    widths = [(0, 0), (0, 0), (2, 2), (2, 2)]
    return case("pad", _IMAGES, [2] * 4, mode, stock=lambda x: jnp.pad(x, widths, numpy_mode))


def _fractional(rank: int, samples: Input) -> Case:
    name, x = f"fractional_max_pool{rank}d", _BY_RANK[rank]
    return case(name, x, [2] * rank, [20] * rank, samples, pytorch=getattr(aten, name))


_MAXIMA, _INDICES = _pooled(2, 3, 2, 1)
_SAMPLES = {2: uniform(0, 1, 8, 32, 2), 3: uniform(0, 1, 2, 16, 3)}
_OVERLAPPING = [3, 3], [2, 2], [1, 1]

CASES = [
    _conv(normal(8, 64, 1000), 64, 64, 5, padding=2),
    _conv(normal(8, 256, 512), 256, 1, 4, padding=3, groups=256),
    _conv(_FEATURES, 64, 64, 3, 3, padding=1),
    _conv(_FEATURES, 128, 64, 3, 3, stride=2, padding=1),
    _conv(normal(8, 256, 7, 7), 256, 256, 3, 3, padding=1),
    _conv(_FEATURES, 256, 64, 1, 1),
    _conv(normal(4, 3, 128, 128), 64, 3, 7, 7, stride=2, padding=3),
    _conv(normal(6, 3, 128, 128), 320, 3, 16, 16, stride=16),
    _conv(_FEATURES, 64, 8, 3, 3, padding=1, groups=8),
    *(_conv(_IMAGES, 32, 1, 3, 3, stride=stride, padding=1, groups=32) for stride in (1, 2)),
    _conv(_FEATURES, 64, 1, 7, 7, padding=3, groups=64),
    _conv(normal(2, 16, 16, 16, 16), 16, 16, 3, 3, 3, padding=1),
    _transposed(normal(8, 64, 500), 64, 32, 4, padding=1),
    *(_transposed(_FEATURES, 64, 32, k, k, padding=p) for k, p in ((2, 0), (3, 1), (4, 1))),
    _transposed(normal(2, 16, 12, 12, 12), 16, 16, 3, 3, 3, padding=1),
    case(
        "conv_tbc",
        normal(500, 8, 64),
        normal(3, 64, 64),
        normal(64),
        1,
        stock=lambda x, w, b: (
            lax.conv_general_dilated(x, w, [1], "SAME", None, None, ("WNC", "WIO", "WNC")) + b
        ),
    ),
    case(
        "convolution",
        _FEATURES,
        weight(64, 64, 3, 3),
        None,
        [1],
        [1],
        [1],
        True,
        [0],
        1,
        stock=lambda x, w: lax.conv_transpose(
            x, w, [1, 1], "SAME", None, ("NCHW", "OIHW", "NCHW"), True
        ),
    ),
    _gradients(_FEATURES, _FEATURES, weight(64, 64, 3, 3), 1, 1, 1),
    _gradients(normal(8, 128, 14, 14), _FEATURES, weight(128, 64, 3, 3), 2, 1, 1),
    _gradients(normal(8, 256, 28, 28), _FEATURES, weight(256, 64, 1, 1), 1, 0, 1),
    _gradients(_FEATURES, _FEATURES, weight(64, 8, 3, 3), 1, 1, 8),
    _gradients(_IMAGES, _IMAGES, weight(32, 1, 3, 3), 1, 1, 32),
    _gradients(normal(8, 32, 32, 32), _IMAGES, weight(32, 1, 3, 3), 2, 1, 32),
    *(_pool(kind, rank, 3, 2, 1) for kind in ("max", "avg") for rank in (1, 2, 3)),
    *(_pool(kind, 2, *geometry) for kind in ("max", "avg") for geometry in ((2, 2, 0), (8, 8, 0))),
    case(
        "max_pool2d_with_indices_backward",
        _MAXIMA,
        _IMAGES,
        *_OVERLAPPING,
        [1, 1],
        False,
        _INDICES,
        stock=functools.partial(_pool_gradient, "max"),
    ),
    case(
        "avg_pool2d_backward",
        _MAXIMA,
        _IMAGES,
        *_OVERLAPPING,
        False,
        True,
        None,
        stock=functools.partial(_pool_gradient, "avg"),
    ),
    case("adaptive_avg_pool1d", _BY_RANK[1], 100),
    case(
        "nn.functional.adaptive_max_pool2d",
        _IMAGES,
        1,
        stock=lambda x: x.max((2, 3), keepdims=True),
    ),
    case(
        "lp_pool2d", uniform(0, 1, 8, 32, 64, 64), 1.5, 2, stock=functools.partial(_lp_pool, p=1.5)
    ),
    *(_fractional(rank, samples) for rank, samples in _SAMPLES.items()),
    *(
        case(
            f"nn.functional.fractional_max_pool{rank}d_with_indices",
            _BY_RANK[rank],
            3,
            16,
            _random_samples=samples,
            check=near(0),
        )
        for rank, samples in _SAMPLES.items()
    ),
    _pad("constant", "constant"),
    _pad("reflect", "reflect"),
    _pad("replicate", "edge"),
    _pad("circular", "wrap"),
    case(
        "constant_pad_nd",
        _IMAGES,
        [1, -1],
        2.0,
        stock=lambda x: lax.pad(x, 2.0, [(0, 0, 0)] * 3 + [(1, -1, 0)]),
    ),
    case("nn.functional.unfold", normal(8, 16, 32, 32), 3, padding=1, stock=_patches),
    case(
        "im2col",
        _IMAGES,
        [8, 8],
        [1, 1],
        [0, 0],
        [8, 8],
        stock=lambda x: _patches(x, 8, 8, "VALID"),
    ),
    case(
        "col2im",
        _COLUMNS,
        [32, 32],
        [3, 3],
        [1, 1],
        [1, 1],
        [1, 1],
        stock=lambda x: jax.vjp(_patches, jnp.zeros((8, 16, 32, 32)))[1](x),
    ),
    _shuffle("pixel_shuffle", 2, (64, 2, 2, 64, 64), (0, 3, 1, 4, 2), 8, 8, 128, 128),
    _shuffle("pixel_unshuffle", 2, (256, 32, 2, 32, 2), (0, 2, 4, 1, 3), 8, 128, 32, 32),
    _shuffle("channel_shuffle", 4, (8, 4, 8, -1), (0, 2, 1, 3), 8, 32, 64, 64),
]
for _rank, _x in _BY_RANK.items():
    CASES += [
        case(f"max_pool{_rank}d_with_indices", _x, [3] * _rank, [2] * _rank, [1] * _rank),
        case(f"nn.functional.adaptive_max_pool{_rank}d", _x, 7),
        case(f"nn.functional.adaptive_max_pool{_rank}d_with_indices", _x, 8),
        case(f"lp_pool{_rank}d", _x, 2, 2, stock=_lp_pool),
        case(f"nn.functional.max_unpool{_rank}d", *_pooled(_rank, 2), 2, stock=_unpool),
        case(
            f"reflection_pad{_rank}d",
            _x,
            [1] * 2 * _rank,
            stock=functools.partial(_with_border, "reflect"),
        ),
        case(
            f"replication_pad{_rank}d",
            _x,
            [1] * 2 * _rank,
            stock=functools.partial(_with_border, "edge"),
        ),
    ]
