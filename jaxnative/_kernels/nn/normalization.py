"""Standardising over some axes, which the batch, layer, group and instance norms all do."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import widen
from jaxnative._core.reduction import Axes, float_count
from jaxnative._xla.arithmetic import reciprocal_root


class Standardized(NamedTuple):
    """``values`` is ``(x - mean) * rstd``. The statistics keep the reduced axes."""

    values: Array
    mean: Array
    variance: Array
    rstd: Array


def average(x: Array, axes: Axes) -> Array:
    return jnp.sum(x, axes, keepdims=True) / float_count(x, axes)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def standardize(x: Array, eps: Array, axes: Axes) -> Standardized:
    """Works in the compute dtype of ``x``. The variance is the biased one."""
    x = widen(x)
    rough = average(x, axes)
    # Far from zero, the mean's rounding error may be as large as the spread.
    error = average(x - rough, axes)
    centred = x - rough - error
    variance = average(centred * centred, axes)
    rstd = reciprocal_root(variance + eps)
    mean = jnp.where(jnp.isfinite(rough), rough + error, rough)
    return Standardized(centred * rstd, mean, variance, rstd)


@standardize.defjvp
def _standardize_jvp(
    axes: Axes, primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[Standardized, Standardized]:
    (x, eps), tangent = primals, widen(tangents[0])
    result = standardize(x, eps, axes)
    values, rstd = result.values, result.rstd
    shift, along = average(tangent, axes), average(tangent * values, axes)
    stretch = along + tangents[1] * rstd / 2
    return result, Standardized(
        (tangent - shift - values * stretch) * rstd, shift, 2 * along / rstd, -stretch * rstd * rstd
    )


def standardize_backward(grad: Array, values: Array, rstd: Array, axes: Axes) -> Array:
    """The gradient of ``x``, from that of its standardised ``values``."""
    return (grad - average(grad, axes) - values * average(grad * values, axes)) * rstd


def affine(x: Array, weight: Array | None, bias: Array | None) -> Array:
    """``x * weight + bias`` in the dtype of ``x``."""
    x = x if weight is None else x * weight.astype(x.dtype)
    return x if bias is None else x + bias.astype(x.dtype)
