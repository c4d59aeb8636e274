"""The Adam update over many leaves, which the fused ops and the optimizers share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.containers import refuse_container
from jaxnative._core.dtypes import Kind, canonical, check_kind, kind_of
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import is_traced
from jaxnative._kernels.optim.adam import Coefficients, Slots, Variant, adam_step
from jaxnative._kernels.optim.scaling import Factors
from jaxnative._xla.host import to_host
from jaxnative._xla.opacity import opaque_range

# From this eps up, flushing a subnormal second moment changes a step by at most 1e-5 of ``lr``.
_LEAST_ORDINARY_EPS = 1e-15


class Rates(NamedTuple):
    """What a step needs of one set of hyperparameters."""

    lr: Scalar
    log_beta1: Scalar
    log_beta2: Scalar
    shared: Coefficients


def real_number(name: str, value: Any) -> Scalar:
    """A hyperparameter as a Python float, or as a 0-dim array if it is traced."""
    if isinstance(value, int | float):
        return float(value)
    if not hasattr(value, "dtype") or value.size != 1:
        raise TypeError(f"{name} must be a number or an array of one element, got {value!r}")
    check_kind(Kind.ORDERED, **{name: value})
    if is_traced(value):
        return value.reshape(()).astype(canonical(float))
    return float(to_host(value).item())


def _log(x: Scalar) -> Scalar:
    if is_traced(x):  # The derivative at 0 would be infinite.
        return jnp.where(x == 0, -math.inf, jnp.log(jnp.where(x == 0, 1, x)))
    return math.log(x) if x > 0 else -math.inf


def prepare(
    *,
    lr: Scalar,
    beta1: Scalar,
    beta2: Scalar,
    eps: Scalar,
    weight_decay: Scalar,
    decoupled: bool,
    maximize: bool,
) -> tuple[Rates, Variant]:
    """Does the arithmetic on hyperparameters, in Python doubles wherever they are concrete.

    In float32, ``1 - 0.999`` is already off in the fifth digit.
    """
    given = {"lr": lr, "beta1": beta1, "beta2": beta2, "eps": eps, "weight_decay": weight_decay}
    lr, beta1, beta2, eps, weight_decay = (real_number(*entry) for entry in given.items())
    coupled = not decoupled and (is_traced(weight_decay) or bool(weight_decay != 0))
    sign: tuple[Scalar, ...] = (-1.0,) if maximize else ()
    decay = weight_decay if coupled else 1 - lr * weight_decay
    shared = Coefficients(sign, decay, 1 - beta1, beta2, 1 - beta2, eps)
    variant = Variant(
        coupled,
        short_memory=is_traced(beta1) or bool(beta1 <= 0.5),
        tiny_eps=is_traced(eps) or bool(eps < _LEAST_ORDINARY_EPS),
    )
    return Rates(lr, _log(beta1), _log(beta2), shared), variant


def check_leaf(param: Any, **partners: Any) -> None:
    """Refuses a gradient or a moment that does not fit its parameter."""
    for name, array in {"the parameter": param, **partners}.items():
        if array is None:
            continue
        refuse_container(name, array)
        check_kind(Kind.INEXACT, **{name: array})
        if array.shape != param.shape:
            raise ValueError(f"{name} has shape {array.shape}, but the parameter has {param.shape}")
        if kind_of(array.dtype) != kind_of(param.dtype):
            raise TypeError(f"{name} is {array.dtype}, but the parameter is {param.dtype}")


def update_leaves(
    slots: Sequence[Slots],
    grads: Sequence[Array],
    steps: Array,
    rates: Rates,
    variant: Variant,
    grad_factors: Factors,
    skip: Array | None,
) -> list[Slots]:
    """Steps each leaf. ``steps`` holds each one's count, this step included."""
    dtype = canonical(float)
    rates = jax.tree.map(lambda x: jnp.asarray(x, dtype), rates)
    shared = rates.shared._replace(grad_factors=(*grad_factors, *rates.shared.grad_factors))
    count = steps.astype(dtype)

    def bias(log_beta: Array, one_minus_beta: Array) -> Array:
        """``1 - beta**count``. At a beta of 0, only the first step's has a derivative."""
        return jnp.where(count == 1, one_minus_beta, -jnp.expm1(count * log_beta))

    step_sizes = rates.lr / bias(rates.log_beta1, shared.one_minus_beta1)
    root_corrections = 1 / jnp.sqrt(bias(rates.log_beta2, shared.one_minus_beta2))
    indices = opaque_range(len(slots), count)
    return [
        adam_step(
            leaf, grad, shared, _pick(step_sizes, i), _pick(root_corrections, i), skip, variant
        )
        for leaf, grad, i in zip(slots, grads, indices, strict=True)
    ]


def _pick(vector: Tensor, index: Array) -> Array:
    item: Array = lax.dynamic_index_in_dim(
        vector, index, keepdims=False, allow_negative_indices=False
    )
    return item
