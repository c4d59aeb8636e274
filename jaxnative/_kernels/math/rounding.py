"""Rounds to a narrower dtype without leaving a range."""

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import DType, compute_dtype
from jaxnative._kernels.math.float_bits import nextafter


def smallest_positive(dtype: DType) -> float:
    """The smallest value that arithmetic does not flush. float16's subnormals are safe."""
    return max(
        float(jnp.finfo(dtype).smallest_subnormal), float(jnp.finfo(compute_dtype(dtype)).tiny)
    )


def saturate(x: Array, dtype: DType) -> Array:
    """Casts floats to a float ``dtype``, in which the finite ones stay finite."""
    if x.dtype == dtype:
        return x
    largest = float(jnp.finfo(dtype).max)
    return jnp.where(jnp.isinf(x), x, jnp.clip(x, -largest, largest)).astype(dtype)


def inner_bounds(low: Array, high: Array, dtype: DType) -> tuple[Array, Array]:
    """The least and greatest values of ``dtype`` in ``[low, high)``, or else the nearest to low."""
    # XLA may drop a cast to a narrower float when a cast back follows.
    near_low, near_high = lax.optimization_barrier((low.astype(dtype), high.astype(dtype)))
    infinity = jnp.asarray(jnp.inf, dtype)
    least = jnp.where(near_low.astype(low.dtype) < low, nextafter(near_low, infinity), near_low)
    inside = near_high.astype(high.dtype) < high
    greatest = jnp.where(inside, near_high, nextafter(near_high, -infinity))
    empty = least.astype(high.dtype) >= high
    least, greatest = jnp.where(empty, near_low, least), jnp.where(empty, near_low, greatest)
    return least.astype(low.dtype), greatest.astype(high.dtype)


def floor_to_digits(n: Array, digits: int) -> Array:
    """The greatest integers at most ``n`` that a float with ``digits`` bits holds exactly."""
    length = 8 * n.dtype.itemsize - lax.clz(jnp.where(n < 0, ~n, n))
    dropped = jnp.maximum(length - digits, 0)
    return (n >> dropped) << dropped
