"""Works on the bits of floats. Unlike XLA's arithmetic, this is exact for subnormals."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._xla.bitcasts import bitcast


def to_bits(x: Array) -> Array:
    """The bits of ``x`` as signed integers of the same width."""
    return bitcast(x, np.dtype(f"int{8 * x.dtype.itemsize}"))


def _magnitude(bits: Array) -> Array:
    return jnp.bitwise_and(bits, jnp.iinfo(bits.dtype).max)


def _infinity_bits(info: Any) -> int:
    return int(((1 << info.nexp) - 1) << info.nmant)


def frexp(x: Array) -> tuple[Array, Array]:
    """Splits ``x`` into a mantissa of magnitude in [0.5, 1) and an int32 exponent."""
    info: Any = jnp.finfo(x.dtype)
    bits = to_bits(x)
    magnitude = _magnitude(bits)
    # Only a subnormal has more leading zeros than the exponent field is wide.
    shift = jnp.maximum(lax.clz(magnitude) - info.nexp, 0)
    normalised = magnitude << shift
    half = -info.minexp
    exponent = (normalised >> info.nmant) - shift - half
    fraction = normalised & ((1 << info.nmant) - 1)
    ordinary = (magnitude != 0) & (magnitude < _infinity_bits(info))
    mantissa = jnp.where(ordinary, (bits ^ magnitude) | (half << info.nmant) | fraction, bits)
    exponent = jnp.where(ordinary, exponent, 0).astype(jnp.int32)
    return bitcast(mantissa, x.dtype), exponent


def nextafter(x: Array, toward: Array) -> Array:
    """The neighbour of ``x`` on the side of ``toward``."""
    infinity = _infinity_bits(jnp.finfo(x.dtype))
    bits, goal = to_bits(x), to_bits(toward)
    size, goal_size = _magnitude(bits), _magnitude(goal)
    shrinks = ((bits ^ goal) < 0) | (goal_size < size)
    stepped = jnp.where(size == 0, (goal ^ goal_size) | 1, jnp.where(shrinks, bits - 1, bits + 1))
    arrived = (bits == goal) | ((size | goal_size) == 0) | (goal_size > infinity)
    result = jnp.where(size > infinity, bits, jnp.where(arrived, goal, stepped))
    return bitcast(result, x.dtype)


def leading_bits(x: Array, count: int) -> Array:
    """``x`` cut to ``count`` significant bits, so that a product of two such is exact."""
    dropped = int(jnp.finfo(x.dtype).nmant) + 1 - count
    return bitcast(to_bits(x) & -(1 << dropped), x.dtype)
