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
    return _with_moments(x, axes)[0]


def _batch_norm(x: Array, weight: Array, bias: Array) -> Array:
    return _standardized(x, (0, 2, 3)) * weight[:, None, None] + bias[:, None, None]


def _with_moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    mean, scale = x.mean(axes, keepdims=True), jax.lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)
    return (x - mean) * scale, mean, scale


def _batch_norm_with_moments(x: Array, weight: Array, bias: Array, *_: Array) -> tuple[Array, ...]:
    result, *moments = _with_moments(x, (0, 2, 3))
    return result * weight[:, None, None] + bias[:, None, None], *moments


def _frozen_batch_norm(x: Array, *by_channel: Array) -> Array:
    weight, bias, mean, variance = (each[:, None, None] for each in by_channel)
    return jax.nn.standardize(x, mean=mean, variance=variance) * weight + bias


def _group_norm(x: Array, weight: Array, bias: Array) -> Array:
    groups = _standardized(x.reshape(len(x), 8, -1), (2,))
    return groups.reshape(x.shape) * weight[:, None, None] + bias[:, None, None]


def _local_response_norm(x: Array) -> Array:
    sums = jax.lax.reduce_window(x * x, 0.0, jax.lax.add, (1, 5, 1, 1), (1, 1, 1, 1), "SAME")
    result: Array = x / (1 + 1e-4 / 5 * sums) ** 0.75
    return result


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
    case(
        "native_layer_norm",
        normal(65536, 32),
        [32],
        None,
        None,
        1e-5,
        stock=lambda x: _with_moments(x, (1,)),
    ),
    case(
        "native_layer_norm_backward",
        *(_TOKENS, _TOKENS, [512], normal(4096, 1), normal(4096, 1), _FEATURES, _FEATURES, _ALL),
    ),
    case("rms_norm", _TOKENS, [512], _FEATURES, stock=_rms_norm),
    case("group_norm", _IMAGES, 8, _CHANNELS, _CHANNELS, stock=_group_norm),
    case(
        "native_group_norm",
        _IMAGES,
        None,
        None,
        *_GROUPS,
        1e-5,
        stock=lambda x: _with_moments(x.reshape(16, 8, -1), (2,)),
    ),
    case(
        "native_group_norm_backward",
        *(_IMAGES, _IMAGES, normal(16, 8), normal(16, 8), _CHANNELS, *_GROUPS, _ALL),
    ),
    case("local_response_norm", _IMAGES, 5, stock=_local_response_norm),
    case("nn.functional.instance_norm", _IMAGES, stock=lambda x: _standardized(x, (2, 3))),
    case(
        "nn.functional.batch_norm",
        *(_IMAGES, None, None, _CHANNELS, _CHANNELS, True),
        stock=_batch_norm,
    ),
    case(
        "native_batch_norm",
        normal(8192, 256),
        None,
        None,
        None,
        None,
        True,
        0.1,
        1e-5,
        stock=lambda x: _with_moments(x, (0,)),
    ),
    case(
        "native_batch_norm_legit",
        _IMAGES,
        _CHANNELS,
        _CHANNELS,
        True,
        0.1,
        1e-5,
        stock=_batch_norm_with_moments,
    ),
    case(
        "native_batch_norm_legit_no_training",
        _IMAGES,
        *_RUNNING,
        0.1,
        1e-5,
        stock=_frozen_batch_norm,
    ),
    case(
        "batch_norm_with_update",
        *(_IMAGES, *_RUNNING, 0.1, 1e-5),
        pytorch=_with_statistics(aten._batch_norm_with_update),
        stock=_batch_norm_with_moments,
    ),
    case(
        "native_batch_norm_backward",
        *(_IMAGES, _IMAGES, _CHANNELS, None, None, _CHANNELS, _VARIANCES, True, 1e-5, _ALL),
    ),
]
