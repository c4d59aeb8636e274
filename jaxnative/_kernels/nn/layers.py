"""The dense layers of a transformer."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import matmul_precision


def linear(x: Array, weight: Array, bias: Array) -> Array:
    """``x @ weight.T + bias``, in the dtype of ``x``."""
    last_axes = (((x.ndim - 1,), (1,)), ((), ()))
    product = lax.dot_general(x, weight.astype(x.dtype), last_axes, matmul_precision())
    return product + _as_row(bias, x)


def layer_norm(x: Array, weight: Array, bias: Array, eps: Array) -> Array:
    centred = x - jnp.mean(x, -1, keepdims=True)
    variance = jnp.mean(centred * centred, -1, keepdims=True)
    return centred * lax.rsqrt(variance + eps) * _as_row(weight, x) + _as_row(bias, x)


def relu(x: Array) -> Array:
    return jnp.where(x <= 0, 0, x)


def gelu(x: Array) -> Array:
    return 0.5 * x * (1 + lax.erf(x * math.sqrt(0.5)))


def _as_row(vector: Array, like: Array) -> Array:
    return lax.broadcast_to_rank(vector.astype(like.dtype), like.ndim)
