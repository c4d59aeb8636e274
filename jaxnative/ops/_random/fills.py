"""The log-normal, Cauchy, exponential and geometric samplers, whose parameters are scalars."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxnative._core.dtypes import DType, Kind, kind_of
from jaxnative._core.marks import mark_unless
from jaxnative._core.op import op
from jaxnative._core.types import Scalar
from jaxnative._core.value_checks import require
from jaxnative._kernels.math.rounding import saturate, smallest_positive
from jaxnative._kernels.random import variates
from jaxnative._xla.invariants import hoist_scalars
from jaxnative.ops._random.templates import (
    Shape,
    Template,
    fill,
    read_template,
    real_scalars,
    require_positive,
    words,
)


@op(jit=False)
def log_normal(
    key: Array,
    input: Template,
    mean: Scalar = 1.0,
    std: Scalar = 2.0,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """Positive draws whose logarithm has the given ``mean`` and ``std``, shaped like ``input``.

    >>> draws = ops.log_normal(jax.random.key(0), (10_000,), 3.0, 0.5)
    >>> round(float(jnp.log(draws).mean()), 1)
    3.0
    """
    return fill(key, read_template(input, dtype, Kind.FLOAT), _log_normal, mean=mean, std=std)


def _log_normal(key: Array, shape: Shape, dtype: DType, mean: Scalar, std: Scalar) -> Array:
    mean, std = real_scalars(dtype, mean=mean, std=std)
    mean, std = hoist_scalars(shape, mean, require_positive("std", std))
    value = jnp.exp(mean + std * variates.normal(words(key, shape, dtype)))
    return saturate(jnp.maximum(value, smallest_positive(dtype)), dtype)


@op(jit=False)
def cauchy(
    key: Array,
    input: Template,
    median: Scalar = 0.0,
    sigma: Scalar = 1.0,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """Cauchy draws with quartiles ``sigma`` either side of ``median``, shaped like ``input``.

    >>> round(float(jnp.median(ops.cauchy(jax.random.key(0), (1000,), 5.0))))
    5
    """
    return fill(key, read_template(input, dtype, Kind.FLOAT), _cauchy, median=median, sigma=sigma)


def _cauchy(key: Array, shape: Shape, dtype: DType, median: Scalar, sigma: Scalar) -> Array:
    median, sigma = real_scalars(dtype, median=median, sigma=sigma)
    median, sigma = hoist_scalars(shape, median, require_positive("sigma", sigma))
    return saturate(median + sigma * variates.cauchy(words(key, shape, dtype)), dtype)


@op(jit=False)
def exponential(
    key: Array, input: Template, lambd: Scalar = 1.0, *, dtype: DTypeLike | None = None
) -> Array:
    """Exponential draws of rate ``lambd``, shaped like ``input``. A finite rate never gives 0.

    >>> round(float(ops.exponential(jax.random.key(0), (10_000,), 2.0).mean()), 1)
    0.5
    """
    return fill(key, read_template(input, dtype, Kind.FLOAT), _exponential, lambd=lambd)


def _exponential(key: Array, shape: Shape, dtype: DType, lambd: Scalar) -> Array:
    [rate] = real_scalars(dtype, lambd=lambd)
    rate, scale = hoist_scalars(shape, rate, 1 / require_positive("lambd", rate))
    value = variates.exponential(words(key, shape, dtype)) * scale
    value = jnp.where(rate == jnp.inf, 0, jnp.maximum(value, smallest_positive(dtype)))
    return saturate(value, dtype)


@op(jit=False)
def geometric(key: Array, input: Template, p: Scalar, *, dtype: DTypeLike | None = None) -> Array:
    """The number of trials up to and including the first success, shaped like ``input``.

    A draw that is too large for the dtype becomes its maximum.

    >>> round(float(ops.geometric(jax.random.key(0), (10_000,), 0.25).mean()))
    4
    """
    return fill(key, read_template(input, dtype, Kind.REAL), _geometric, p=p)


def _geometric(key: Array, shape: Shape, dtype: DType, p: Scalar) -> Array:
    wide = np.dtype(f"float{max(8 * dtype.itemsize, 32)}")
    [p] = real_scalars(wide, p=p)
    valid = (p > 0) & (p < 1)
    require(valid, "p must be in (0, 1), got {p}", p=p)
    valid, scale = hoist_scalars(shape, valid, -1 / jnp.log1p(-p))
    wait = variates.exponential(words(key, shape, wide)) * scale
    if kind_of(dtype) == Kind.INTEGER:
        return mark_unless(valid, jnp.ceil(wait).astype(dtype))  # XLA's cast saturates.
    return saturate(jnp.where(valid, jnp.ceil(wait), jnp.nan), dtype)
