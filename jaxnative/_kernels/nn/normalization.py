"""Standardising over some axes, which the batch, layer, group, instance and RMS norms all do."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import widen
from jaxnative._core.reduction import Axes, float_count
from jaxnative._xla.arithmetic import reciprocal_root
from jaxnative._xla.cutting import may_cut

_SAMPLED_ONE_IN = 16


class Standardized(NamedTuple):
    """``values`` is ``(x - mean) * rstd``. The statistics keep the reduced axes."""

    values: Array
    mean: Array
    variance: Array
    rstd: Array


def average(x: Array, axes: Axes) -> Array:
    return jnp.sum(x, axes, keepdims=True) / float_count(x, axes)


def _sample(x: Array, axes: Axes) -> Array:
    """A part so large that its mean is within 4 standard deviations of the whole's."""
    for axis in axes:
        if axis > 0 and may_cut(x, axis) and x.shape[axis] >= _SAMPLED_ONE_IN:
            return lax.slice_in_dim(x, 0, -(-x.shape[axis] // _SAMPLED_ONE_IN), axis=axis)
    return x


def _divided(x: Array, mean: Array, eps: Array, axes: Axes) -> Standardized:
    """Divides a centred ``x`` by its root mean square, even if the squares overflow."""
    # A second sum costs less than a branch, to run and to compile, in a model with many norms.
    unit = 2.0 ** (5 * jnp.finfo(x.dtype).maxexp // 8)
    plain, scaled = (average(each * each, axes) for each in (x, x * (1 / unit)))
    overflowed = plain == jnp.inf
    factor = jnp.where(overflowed, unit, jnp.ones_like(plain))
    rstd = reciprocal_root(jnp.where(overflowed, scaled, plain + eps)) / factor
    variance = jnp.where(overflowed, scaled, plain) * factor * factor
    return Standardized(x * rstd, mean, variance, rstd)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def standardize(x: Array, eps: Array, axes: Axes, centre: bool = True) -> Standardized:
    """In the compute dtype, with the biased variance. Without ``centre``, the mean counts as 0."""
    x = widen(x)
    if not centre:
        return _divided(x, jnp.zeros_like(average(x, axes)), eps, axes)
    # The mean stays in two parts, since far from zero its rounding error may exceed the spread.
    rough = average(_sample(x, axes), axes)
    rest = average(x - rough, axes)
    mean = jnp.where(jnp.isfinite(rough), rough + rest, rough)
    return _divided(x - rough - rest, mean, eps, axes)


@standardize.defjvp
def _standardize_jvp(
    axes: Axes, centre: bool, primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[Standardized, Standardized]:
    (x, eps), tangent = primals, widen(tangents[0])
    result = standardize(x, eps, axes, centre)
    values, rstd = result.values, result.rstd
    moved = tangent * rstd
    shift = average(moved, axes) if centre else jnp.zeros_like(rstd)
    along = average(moved * values, axes)
    stretch = along + tangents[1] * rstd * rstd / 2
    change = (moved - shift if centre else moved) - values * stretch
    return result, Standardized(change, shift / rstd, 2 * along / rstd / rstd, -stretch * rstd)


def input_gradient(grad: Array, centred: Array, rstd: Array, shift: Array, along: Array) -> Array:
    """The gradient of ``x``, from ``grad``, that of its standardised values.

    ``shift`` is the average of ``grad``, and ``along`` that of its product with those values.
    """
    return (grad - shift - centred * (rstd * along)) * rstd


def affine(x: Array, weight: Array | None, bias: Array | None) -> Array:
    """``x * weight + bias`` in the dtype of ``x``."""
    x = x if weight is None else x * weight.astype(x.dtype)
    return x if bias is None else x + bias.astype(x.dtype)
