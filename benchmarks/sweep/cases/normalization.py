"""The norms of layers, and their gradients."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import Array

from benchmarks.sweep.case import case
from benchmarks.sweep.inputs import normal, uniform

aten = torch.ops.aten

_TOKENS, _FEATURES = normal(4096, 512), normal(512)
_IMAGES, _CHANNELS, _VARIANCES = normal(16, 64, 48, 48), normal(64), uniform(0.5, 2, 64)
_RUNNING = _CHANNELS, _CHANNELS, _CHANNELS, _VARIANCES
_GROUPS, _ALL = (16, 64, 48 * 48, 8), [True] * 3


def _standardized(x: Array, axes: tuple[int, ...]) -> Array:
    return jax.nn.standardize(x, axes, algorithm="stable")


def _batch_norm(x: Array, weight: Array, bias: Array) -> Array:
    return _standardized(x, (0, 2, 3)) * weight[:, None, None] + bias[:, None, None]


def _rms_norm(x: Array, weight: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-7) * weight


def _with_statistics(norm: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the running statistics that PyTorch updates in place."""
    return lambda *args: (norm(*args), *args[3:5])


CASES = [
    case(
        "layer_norm",
        *(_TOKENS, [512], _FEATURES, _FEATURES),
        stock=lambda x, weight, bias: _standardized(x, (1,)) * weight + bias,
    ),
    case("native_layer_norm", normal(65536, 32), [32], None, None, 1e-5),
    case(
        "native_layer_norm_backward",
        *(_TOKENS, _TOKENS, [512], normal(4096, 1), normal(4096, 1), _FEATURES, _FEATURES, _ALL),
    ),
    case("rms_norm", _TOKENS, [512], _FEATURES, stock=_rms_norm),
    case("group_norm", _IMAGES, 8, _CHANNELS, _CHANNELS),
    case("native_group_norm", _IMAGES, None, None, *_GROUPS, 1e-5),
    case(
        "native_group_norm_backward",
        *(_IMAGES, _IMAGES, normal(16, 8), normal(16, 8), _CHANNELS, *_GROUPS, _ALL),
    ),
    case("local_response_norm", _IMAGES, 5),
    case("nn.functional.instance_norm", _IMAGES),
    case(
        "nn.functional.batch_norm",
        *(_IMAGES, None, None, _CHANNELS, _CHANNELS, True),
        stock=_batch_norm,
    ),
    case("native_batch_norm", normal(8192, 256), None, None, None, None, True, 0.1, 1e-5),
    case("native_batch_norm_legit", _IMAGES, _CHANNELS, _CHANNELS, True, 0.1, 1e-5),
    case("native_batch_norm_legit_no_training", _IMAGES, *_RUNNING, 0.1, 1e-5),
    case(
        "batch_norm_with_update",
        *(_IMAGES, *_RUNNING, 0.1, 1e-5),
        pytorch=_with_statistics(aten._batch_norm_with_update),
    ),
    case(
        "native_batch_norm_backward",
        *(_IMAGES, _IMAGES, _CHANNELS, None, None, _CHANNELS, _VARIANCES, True, 1e-5, _ALL),
    ),
]
