"""Activation functions."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.sweep.arrays import BIG, X
from benchmarks.sweep.case import case, near
from benchmarks.sweep.inputs import normal

CHEAP: dict[str, Callable[..., Any]] = {
    "hardshrink": lambda x: jnp.where(jnp.abs(x) <= 0.5, 0, x),
    "hardsigmoid": jax.nn.hard_sigmoid,
    "hardswish": jax.nn.hard_swish,
    "hardtanh": jax.nn.hard_tanh,
    "leaky_relu": jax.nn.leaky_relu,
    "relu": jax.nn.relu,
    "relu6": jax.nn.relu6,
    "softshrink": lambda x: x - jnp.clip(x, -0.5, 0.5),
    "softsign": jax.nn.soft_sign,
}
SMOOTH: dict[str, Callable[..., Any]] = {
    "celu": jax.nn.celu,
    "elu": jax.nn.elu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "glu": jax.nn.glu,
    "logsigmoid": jax.nn.log_sigmoid,
    "mish": jax.nn.mish,
    "selu": jax.nn.selu,
    "silu": jax.nn.silu,
    "softplus": jax.nn.softplus,
    "tanhshrink": lambda x: x - jnp.tanh(x),
}

CASES = [
    *(case(f"nn.functional.{op}", BIG, stock=stock) for op, stock in CHEAP.items()),
    *(case(f"nn.functional.{op}", X, stock=stock) for op, stock in SMOOTH.items()),
    case("gelu", X, approximate="tanh", stock=jax.nn.gelu),
    case(
        "prelu",
        normal(64, 64, 32, 32),
        normal(64),
        stock=lambda x, slopes: jax.nn.leaky_relu(x, slopes[:, None, None]),
    ),
    case(
        "rrelu",
        X,
        training=True,
        stock=lambda key, x: jax.nn.leaky_relu(
            x, jax.random.uniform(key, x.shape, x.dtype, 1 / 8, 1 / 3)
        ),
    ),
    case("rrelu", BIG, check=near(1e-6)),
]
