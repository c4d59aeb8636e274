"""Bitcasts that a TPU can run. It emulates float64, and has no bitcast to or from that."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._xla.dispatch import Kernel, Variant

_FRACTION_BITS = 52
_BIAS = 1023
_STEPS = [1 << bit for bit in reversed(range(10))]


def bitcast(x: Array, dtype: DTypeLike) -> Array:
    """Reads floats as signed integers of their width, or the reverse.

    On TPU a float64 subnormal counts as 0, and all NaNs are alike.
    """
    if np.float64 not in (x.dtype, np.dtype(dtype)):
        return lax.bitcast_convert_type(x, dtype)
    return _bitcast_float64(lax.stop_gradient(x), new_dtype=dtype)


def _encode(x: Array) -> Array:
    size, exponent = jnp.abs(x), jnp.full_like(x, _BIAS, jnp.int64)
    for step in _STEPS:
        large, small = size >= 2.0**step, size < 2.0 ** (1 - step)
        size *= jnp.where(large, 2.0**-step, jnp.where(small, 2.0**step, 1))
        exponent += jnp.where(large, step, jnp.where(small, -step, 0))
    bits = (exponent << _FRACTION_BITS) + ((size - 1) * 2.0**_FRACTION_BITS).astype(jnp.int64)
    infinity, nan = np.array([np.inf, np.nan]).view(np.int64)
    bits = jnp.select([x == 0, jnp.abs(x) == jnp.inf, x != x], [0, infinity, nan], bits)
    return jnp.where((x < 0) | (1 / x < 0), bits | np.iinfo(np.int64).min, bits)


def _decode(bits: Array) -> Array:
    exponent = (bits >> _FRACTION_BITS & 2 * _BIAS + 1) - _BIAS
    fraction = bits & (1 << _FRACTION_BITS) - 1
    size = 1 + fraction.astype(jnp.float64) * 2.0**-_FRACTION_BITS
    for step in _STEPS:
        factor = jnp.where(exponent < 0, 2.0**-step, 2.0**step)
        size = jnp.where(jnp.abs(exponent) & step, size * factor, size)
    beyond = jnp.where(fraction == 0, jnp.inf, jnp.nan)
    size = jnp.select([exponent == -_BIAS, exponent > _BIAS], [0.0, beyond], size)
    return jnp.where(bits < 0, -size, size)


_bitcast_float64 = Kernel(
    "bitcast_float64",
    lax.bitcast_convert_type,
    tpu=Variant(lambda x, new_dtype: _encode(x) if x.dtype == np.float64 else _decode(x)),
)
