"""Variance and mean, as accurate as PyTorch's, which accumulates them in float64."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import widen
from jaxnative._core.reduction import Axes, float_count
from jaxnative._core.settings import own_settings
from jaxnative._kernels.math.division import divide
from jaxnative._kernels.math.float_bits import to_bits
from jaxnative._kernels.reduce.norms import contract, sum_of_squares
from jaxnative._xla.batching import largest_in_batch
from jaxnative._xla.bitcasts import bitcast
from jaxnative._xla.cutting import known_at_least
from jaxnative._xla.dispatch import Kernel, Variant

_SMALLEST_QUICK_SIZE = 1 << 14
_SAMPLE_SIZE = 64


class _Moments(NamedTuple):
    """The squared deviations from ``mean`` sum to ``squares * unit**2``."""

    mean: Array
    squares: Array
    unit: Array


def _unit(x: Array, axes: Axes) -> Array:
    """A power of two near the largest magnitude, with a normal reciprocal."""
    size = jnp.maximum(jnp.abs(x.real), jnp.abs(x.imag)) if jnp.iscomplexobj(x) else jnp.abs(x)
    info: Any = jnp.finfo(size.dtype)
    exponent = jnp.clip(to_bits(jnp.max(size, axes)) >> info.nmant, 1, 2 * info.maxexp - 3)
    return bitcast(exponent << info.nmant, size.dtype)


def average(x: Array, axes: Axes) -> Array:
    """The sum over ``axes``, divided by the count."""
    if jnp.iscomplexobj(x):
        return lax.complex(average(x.real, axes), average(x.imag, axes))
    # A product with 1 / count would be fused into some of its users, and round differently there.
    return divide(jnp.sum(x, axes), jnp.asarray(float_count(x, axes), x.dtype))


def _careful(x: Array, axes: Axes) -> _Moments:
    """Scales against overflow and underflow, and takes the mean's rounding error back out."""
    x, count = widen(x), float_count(x, axes)
    unit = _unit(x, axes)
    scaled = x * jnp.expand_dims(1 / unit, axes).astype(x.dtype)
    rough = average(scaled, axes)
    error = average(scaled - jnp.expand_dims(rough, axes), axes)
    mean = jnp.where(jnp.isfinite(rough), rough + error, rough)
    # Deviations from the corrected mean are exactly 0 where all elements are equal.
    residue = error - (mean - rough)
    squares = sum_of_squares(scaled - jnp.expand_dims(mean, axes), axes)
    squares = jnp.maximum(squares - count * sum_of_squares(residue, ()), 0)
    return _Moments(mean * unit.astype(x.dtype), squares, unit)


def _quick(x: Array, axes: Axes) -> _Moments:
    """Two passes, checked afterwards. Only data that fail the check pay for ``_careful``."""
    count = float_count(x, axes)
    mean = jnp.sum(widen(x), axes) / count
    offset = count * sum_of_squares(mean, ())
    info: Any = jnp.finfo(offset.dtype)

    def about_mean(x: Array) -> Array:
        return sum_of_squares(widen(x) - jnp.expand_dims(mean, axes), axes)

    def about_zero(x: Array) -> Array:
        return sum_of_squares(widen(x), axes) - offset

    # Without the subtraction a pass takes less than half the time. If the mean is smaller than
    # the spread, that loses at most one bit. A sample predicts whether it is.
    sample = _corner(x, axes)
    shifted = largest_in_batch(
        about_mean(sample) * (count / float_count(sample, axes)) < 4 * offset
    )
    squares = lax.cond(shifted, about_mean, about_zero, x)

    lowest = jnp.where(shifted, 64 * info.eps * offset, offset) + count * (info.tiny / info.eps)
    doubtful = largest_in_batch(~((squares > lowest) & (squares < jnp.inf)))
    moments = _Moments(mean, squares, jnp.ones_like(squares))
    result: _Moments = lax.cond(doubtful, lambda x: _careful(x, axes), lambda x: moments, x)
    return result


_moments = Kernel(
    "variance",
    _careful,
    cpu=Variant(
        _quick,
        {
            f"{_SMALLEST_QUICK_SIZE} elements": lambda x, axes: known_at_least(
                x.size, _SMALLEST_QUICK_SIZE
            )
        },
    ),
)


def _corner(x: Array, axes: Axes) -> Array:
    wanted = _SAMPLE_SIZE
    for axis in reversed(axes):
        x = lax.slice_in_dim(x, 0, min(wanted, x.shape[axis]), axis=axis)
        wanted = -(-wanted // x.shape[axis])
    return x


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def spread_and_mean(x: Array, divisor: Array, axes: Axes, root: bool) -> tuple[Array, Array]:
    """The variance, or its ``root``, and the mean of a non-empty ``x``, in its compute dtype."""
    mean, squares, unit = _moments(x, axes=axes)
    variance = squares / divisor
    return (jnp.sqrt(variance) if root else variance * unit) * unit, mean


@spread_and_mean.defjvp
@own_settings()
def _spread_and_mean_jvp(
    axes: Axes, root: bool, primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    (x, divisor), tangent = primals, widen(tangents[0])
    spread, mean = spread_and_mean(x, divisor, axes, root)
    deviations = widen(x) - jnp.expand_dims(mean, axes)
    if root:
        std = jnp.expand_dims(spread, axes)
        slope = jnp.where(std == 0, 0, deviations / jnp.where(std == 0, 1, std)) / divisor
    else:
        # With no degrees of freedom, PyTorch's infinite gradient has no sign.
        slope = jnp.where(divisor == 0, jnp.abs(deviations), deviations) * (2 / divisor)
    return (spread, mean), (
        contract(tangent, slope, axes),
        jnp.sum(tangent, axes) / float_count(x, axes),
    )
