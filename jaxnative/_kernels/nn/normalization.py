"""Standardising over some axes, which the batch, layer, group, instance and RMS norms all do."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._core.dtypes import widen
from jaxnative._core.reduction import Axes, float_count
from jaxnative._core.settings import own_settings
from jaxnative._xla.arithmetic import reciprocal_root
from jaxnative._xla.cutting import can_slice
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.opacity import opaque_false
from jaxnative._xla.storage import materialize, recompute

_SAMPLED_ONE_IN = 16


class Standardized(NamedTuple):
    """``values`` is ``(x - mean) * rstd * scale + shift``. The statistics keep the reduced axes.

    Attributes:
        offsets: ``x`` less a rough mean, and ``rest`` their own mean. The mean stays in two parts,
            since far from zero its rounding error may exceed the spread.
    """

    values: Array
    mean: Array
    variance: Array
    rstd: Array
    offsets: Array
    rest: Array


def average(x: Array, axes: Axes) -> Array:
    return jnp.sum(x, axes, keepdims=True) / float_count(x, axes)


def _sample(x: Array, axes: Axes) -> Array:
    """A part so large that its mean is within 4 standard deviations of the whole's."""
    for axis in axes:
        if axis > 0 and can_slice(x, axis) and x.shape[axis] >= _SAMPLED_ONE_IN:
            return lax.slice_in_dim(x, 0, -(-x.shape[axis] // _SAMPLED_ONE_IN), axis=axis)
    return x


def _unit(x: Array) -> float:
    """In this unit, no square of a finite element overflows."""
    return float(2.0 ** (5 * jnp.finfo(x.dtype).maxexp // 8))


def _in_two_passes(offsets: Array, rest: Array, axes: Axes) -> tuple[Array, Array]:
    """The variance of ``offsets``, whose mean is ``rest``: as it is, and in units of ``_unit``."""
    # A second sum costs less than a branch, to run and to compile, in a model with many norms.
    plain = average(jnp.square(offsets - rest), axes)
    # XLA would store a constant, broadcast to the full size, that several norms share.
    shrink = jnp.where(opaque_false(plain), plain, 1 / _unit(offsets))
    # ``rest`` is within 4 standard deviations of 0, so that the difference loses at most 4 bits.
    return plain, average(jnp.square(offsets * shrink), axes) - jnp.square(rest * shrink)


def _in_one_pass(offsets: Array, rest: Array, axes: Axes) -> tuple[Array, Array]:
    """No sum waits for ``rest``, so XLA fuses these with the one that gives it.

    ``rest`` is within 4 standard deviations of 0, so that the difference loses at most 4 bits.
    """

    def shrunk(x: Array) -> Array:
        """XLA would take a constant factor out of the square, which would then overflow."""
        return x * jnp.where(jnp.isnan(x), x, 1 / _unit(x))

    plain, scaled = (
        average(jnp.square(x), axes) - jnp.square(mean)
        for x, mean in ((offsets, rest), (shrunk(offsets), shrunk(rest)))
    )
    # Squares may overflow about 0 where those about the mean would not.
    fits = jnp.isfinite(plain)
    factor = jnp.where(fits, jnp.ones_like(plain), _unit(offsets))
    variance = jnp.where(fits, plain, scaled) * factor * factor
    return jnp.maximum(variance, 0), jnp.maximum(scaled, 0)


_variances = Kernel("norm_variance", _in_two_passes, accelerator=Variant(_in_one_pass))


def _spread(offsets: Array, rest: Array, eps: Array, axes: Axes) -> tuple[Array, Array]:
    """The variance and ``1 / sqrt(variance + eps)``, even if the squares overflow."""
    plain, scaled = _variances(offsets, rest, axes=axes)
    overflowed = plain == jnp.inf
    factor = jnp.where(overflowed, _unit(offsets), jnp.ones_like(plain))
    rstd = reciprocal_root(jnp.where(overflowed, scaled, plain + eps)) / factor
    return jnp.where(overflowed, scaled, plain) * factor * factor, rstd


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def standardize(
    x: Array,
    eps: Array,
    axes: Axes,
    centre: bool = True,
    scale: Array | None = None,
    shift: Array | None = None,
) -> Standardized:
    """In the compute dtype, with the biased variance. Without ``centre``, the mean counts as 0.

    ``scale`` and ``shift`` cost no pass of their own. They suit a few values for each statistic.
    """
    result: Standardized = _standardize(x, eps, axes, centre, scale, shift)
    return result


@functools.partial(jax.jit, static_argnums=(2, 3), inline=True)
def _standardize(
    x: Array, eps: Array, axes: Axes, centre: bool, scale: Array | None, shift: Array | None
) -> Standardized:
    """Jitted, so that the derivative rule does not trace it again."""
    offsets = widen(x)
    if centre:
        rough = average(_sample(offsets, axes), axes)
        offsets = materialize(offsets - rough)
        rest = average(offsets, axes)
        mean = jnp.where(jnp.isfinite(rough), rough + rest, rough)
    else:
        mean = rest = jnp.zeros_like(average(offsets, axes))
    variance, rstd = _spread(offsets, rest, eps, axes)
    # In the shape that the sums have, or XLA would compile a second kernel for ``rest``.
    stored = materialize((rest.squeeze(axes), rstd.squeeze(axes)), beside=offsets)
    rest, rstd = (jnp.expand_dims(each, axes) for each in stored)
    values = affine(offsets - rest, affine(rstd, scale, None), shift)
    return Standardized(values, mean, variance, rstd, offsets, rest)


@standardize.defjvp
@own_settings()
def _standardize_jvp(
    axes: Axes, centre: bool, primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[Standardized, Standardized]:
    """Its transpose takes two sums, of the gradient and of its product with the offsets."""
    x, eps, scale, shift = primals
    tangent, eps_tangent, scale_tangent, shift_tangent = jax.tree.map(widen, tuple(tangents))
    result = standardize(x, eps, axes, centre, scale, shift)
    rstd, offsets, rest = result[3:]
    moved = tangent * rstd
    drift = average(moved, axes) if centre else jnp.zeros_like(rstd)
    along = (average(moved * offsets, axes) - drift * rest) * rstd
    stretch = along + eps_tangent * rstd * rstd / 2
    slope = affine(-stretch, scale, scale_tangent) * rstd
    level = affine(-drift, scale, shift_tangent) - slope * rest
    change = affine(moved, scale, None) + offsets * slope
    change = change + level if centre or shift is not None else change
    statistics = drift / rstd, 2 * along / rstd / rstd, -stretch * rstd
    return result, Standardized(change, *statistics, tangent, drift / rstd)


def scaled_elementwise(result: Standardized, weight: Array | None, bias: Array | None) -> Array:
    """``affine`` of the values, which are not kept for the weight's gradient."""
    if weight is None:
        return affine(result.values, None, bias)

    def by_weight(tangent: Array, _: Array, values: Array, weight: Array, *parts: Array) -> Array:
        offsets, rest, rstd = recompute(*parts)
        return tangent * ((offsets - rest) * rstd)

    product = with_derivatives(
        lambda values, weight, *_: values * weight,
        lambda t, y, values, weight, *_: t * weight,
        by_weight,
        *[None] * 3,
    )
    parts = result.offsets, result.rest, result.rstd
    return affine(product(result.values, weight.astype(result.values.dtype), *parts), None, bias)


def input_gradient(grad: Array, centred: Array, rstd: Array, shift: Array, along: Array) -> Array:
    """The gradient of ``x``, from ``grad``, that of its standardised values.

    ``shift`` is the average of ``grad``, and ``along`` that of its product with those values.
    """
    return (grad - shift - centred * (rstd * along)) * rstd


def affine(x: Array, weight: Array | None, bias: Array | None) -> Array:
    """``x * weight + bias`` in the dtype of ``x``."""
    x = x if weight is None else x * weight.astype(x.dtype)
    return x if bias is None else x + bias.astype(x.dtype)
