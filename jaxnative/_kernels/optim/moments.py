"""Running averages of the gradient and of its square, which most rules are made of.

The functions that end in ``_terms`` give coefficients, in Python doubles wherever the
hyperparameters are concrete. In float32, ``1 - 0.999`` is already off in the fifth digit.
"""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxnative._core.types import Scalar
from jaxnative._core.value_checks import is_traced
from jaxnative._kernels.math.elementary import safe_sqrt
from jaxnative._kernels.optim import subnormals
from jaxnative._kernels.optim.formula import Coefficients

# From this eps up, flushing a subnormal second moment changes a step by at most 1e-5 of ``lr``.
_LEAST_ORDINARY_EPS = 1e-15


def _log(x: Scalar) -> Scalar:
    if is_traced(x):  # The derivative at 0 would be infinite.
        return jnp.where(x == 0, -math.inf, jnp.log(jnp.where(x == 0, 1, x)))
    return math.log(x) if x > 0 else -math.inf


def mean_terms(beta1: Scalar) -> dict[str, Any]:
    """What ``mean`` and ``mean_bias`` need."""
    return {
        "one_minus_beta1": 1 - beta1,
        "log_beta1": _log(beta1),
        "short_memory": is_traced(beta1) or bool(beta1 <= 0.5),
    }


def square_terms(beta2: Scalar, eps: Scalar) -> dict[str, Any]:
    """What ``mean_square``, ``square_bias``, ``root`` and ``maximum`` need."""
    return {
        "beta2": beta2,
        "one_minus_beta2": 1 - beta2,
        "log_beta2": _log(beta2),
        "eps": eps,
        "tiny_eps": is_traced(eps) or bool(eps < _LEAST_ORDINARY_EPS),
    }


def interpolate(start: Array, end: Array, weight: Array, *, may_pass_half: bool = True) -> Array:
    """Works from the nearer end, as PyTorch does, which decides how half precision rounds."""
    if not may_pass_half:
        return start + weight * (end - start)
    is_near = weight < 0.5
    return jnp.where(is_near, start, end) + jnp.where(is_near, weight, weight - 1) * (end - start)


def mean(old: Array, grad: Array, c: Coefficients) -> Array:
    """The running average of the gradient, one step on."""
    return interpolate(old, grad, c.one_minus_beta1, may_pass_half=c.short_memory)


def mean_square(old: Array, grad: Array, c: Coefficients) -> Array:
    """The running average of its square, one step on."""
    if c.tiny_eps:
        return subnormals.decay_and_add_square(old, c.beta2, c.one_minus_beta2, grad)
    new: Array = c.one_minus_beta2 * grad * grad + old * c.beta2
    return new


def root(square: Array, c: Coefficients) -> Array:
    return subnormals.root(square) if c.tiny_eps else safe_sqrt(square)


def maximum(a: Array, b: Array, c: Coefficients) -> Array:
    return subnormals.maximum(a, b) if c.tiny_eps else jnp.maximum(a, b)


def mean_bias(step: Array, c: Coefficients) -> Array:
    """``1 - beta1**step``."""
    return _bias(step, c.log_beta1, c.one_minus_beta1)


def square_bias(step: Array, c: Coefficients) -> Array:
    """``1 - beta2**step``."""
    return _bias(step, c.log_beta2, c.one_minus_beta2)


def _bias(step: Array, log_beta: Array, one_minus_beta: Array) -> Array:
    """At a beta of 0, only the first step's has a derivative."""
    return jnp.where(step == 1, one_minus_beta, -jnp.expm1(step * log_beta))
