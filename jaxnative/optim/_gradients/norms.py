"""The norm of all gradients together, across devices too, at any magnitude."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import DEFAULT_FLOAT, DType, real_dtype
from jaxnative._core.types import Scalar
from jaxnative._kernels.math.elementary import safe_sqrt
from jaxnative._kernels.optim.scaling import Factors, times
from jaxnative.ops._reductions.norms import vector_norm

AxisName = Hashable | tuple[Hashable, ...]


class Norm(NamedTuple):
    """A norm as ``size * unit``, which may be more than a float holds.

    ``size`` is finite just when every gradient is.
    """

    size: Array
    unit: Array

    @property
    def value(self) -> Array:
        return self.size * self.unit


def norm_dtype(grads: Sequence[Array]) -> DType:
    """float32, or float64 if any gradient has that precision."""
    return max([DEFAULT_FLOAT, *(real_dtype(g.dtype) for g in grads)], key=lambda d: d.itemsize)


def _split_axes(x: Array, axis_name: AxisName | None) -> tuple[Hashable, ...]:
    """Those of the named axes over which ``x`` is split, and not merely replicated."""
    if axis_name is None:
        return ()
    names = axis_name if isinstance(axis_name, tuple) else (axis_name,)
    varying = jax.typeof(x).manual_axis_type.varying

    def is_tracked(name: Hashable) -> bool:
        return name in jax.typeof(lax.axis_index(name)).manual_axis_type.varying

    return tuple(name for name in names if name in varying or not is_tracked(name))


def sum_over_shards(parts: Sequence[Array], axis_name: AxisName | None, dtype: DType) -> Array:
    """Adds one scalar for each leaf, across devices too. A replicated leaf counts once."""
    by_axes: dict[tuple[Hashable, ...], list[Array]] = {}
    for part in parts:
        by_axes.setdefault(_split_axes(part, axis_name), []).append(part.astype(dtype))
    totals = (lax.psum(sum(alike), axes) for axes, alike in by_axes.items())
    return sum(totals, jnp.zeros((), dtype))


def scaled_parts(grad: Array, factors: Factors) -> list[Array]:
    """``grad`` times ``factors``, as a list of real arrays: two for a complex gradient.

    An element is NaN if it exceeds the range of the gradient's own dtype.
    """
    if jnp.iscomplexobj(grad):
        return [times(grad.real, factors), times(grad.imag, factors)]
    scaled, own = times(grad, factors), jnp.finfo(grad.dtype)
    if not factors or own.maxexp == jnp.finfo(scaled.dtype).maxexp:
        return [scaled]
    return [jnp.where(jnp.abs(scaled) > float(own.max), jnp.nan, scaled)]


def _in_range(measure: Callable[[Factors], Array]) -> Norm:
    """Computes a norm, and again with rescaled gradients if it overflowed or nearly underflowed.

    ``measure`` gives the norm of the gradients times some factors.
    """
    plain = measure(())
    # Squaring doubles an exponent. Scaling by this step, or by its reciprocal, brings a norm that
    # is too small or too large into the range where squares are representable.
    step = 2.0 ** (jnp.finfo(plain.dtype).maxexp * 11 // 16)
    one = jnp.ones_like(plain)
    unit = jnp.where(plain == jnp.inf, step, jnp.where(plain < step**-0.5 * 2**10, 1 / step, one))
    return Norm(lax.cond(unit == 1, lambda: plain, lambda: measure((1 / unit,))), unit)


def euclidean_norm(grads: Sequence[Array], factors: Factors, axis_name: AxisName | None) -> Norm:
    """The 2-norm of the gradients times ``factors``, without storing the scaled gradients."""
    dtype = norm_dtype(grads)

    def squares(grad: Array, rescaling: Factors) -> Array:
        # Without the barrier, XLA shares the widened gradient and the broadcast factors with
        # other passes, and stores them to do so.
        grad, own, rescaling = lax.optimization_barrier((grad, factors, rescaling))
        parts = (times(part.astype(dtype), rescaling) for part in scaled_parts(grad, own))
        return sum((jnp.sum(part * part) for part in parts), jnp.zeros((), dtype))

    def measure(rescaling: Factors) -> Array:
        parts = [squares(grad, rescaling) for grad in grads]
        size: Array = safe_sqrt(sum_over_shards(parts, axis_name, dtype))
        return size

    return _in_range(measure)


def norm_of_order(
    grads: Sequence[Array], special: float | None, order: Scalar | None, axis_name: AxisName | None
) -> Norm:
    """The norm of the gradients' norms. ``special`` and ``order`` come from ``split_order``."""
    dtype = norm_dtype(grads)

    def norm_of(x: Array) -> Array:
        return vector_norm(x, special, order, None, False, None).astype(dtype)

    def across_shards(local: Array) -> Array:
        for name in _split_axes(local, axis_name):
            own = jnp.arange(lax.axis_size(name)) == lax.axis_index(name)
            shards = lax.psum(jnp.where(own, local, 0), name)
            local = jnp.sum(shards) if special == 0 else norm_of(shards)
        return local

    def measure(rescaling: Factors) -> Array:
        wide = (grad.astype(jnp.promote_types(grad.dtype, dtype)) for grad in grads if grad.size)
        norms = [across_shards(norm_of(times(grad, rescaling))) for grad in wide]
        return norm_of(jnp.stack(norms)) if norms else jnp.zeros((), dtype)

    return _in_range(measure)
