"""Holds a float32 as the nearest half-precision number, and the remainder in 16 more bits.

The remainder counts 65,536ths of the number's last digit. A second half-precision number would
not do: with its 8 digits, an update of 2e-5 to a bfloat16 weight of 1 is still off by a quarter.
The rounding is done in arithmetic, since XLA may drop a cast to a narrower float and back.
"""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.dtypes import DType
from jaxnative._kernels.math.float_bits import to_bits

REMAINDER: DType = np.dtype(np.int16)
_DIGITS = 16
_BIAS, _MANTISSA = 127, 23


def _last_digit(x: Array, dtype: DType) -> Array:
    """The exponent of the last digit that ``dtype`` has near ``x``."""
    info: Any = jnp.finfo(dtype)
    exponent = (to_bits(lax.stop_gradient(x)) >> _MANTISSA & 0xFF) - _BIAS
    # XLA flushes subnormals, so the remainder's unit must not be one.
    least = max(info.minexp - info.nmant, 1 - _BIAS + _DIGITS)
    return jnp.maximum(exponent - info.nmant, least)


def _power_of_two(exponent: Array) -> Array:
    return lax.bitcast_convert_type((exponent + _BIAS) << _MANTISSA, jnp.float32)


def join(rounded: Array, remainder: Array, dtype: DType) -> Array:
    """The number that ``split`` took apart. Both parts come as float32."""
    return rounded + remainder * _power_of_two(_last_digit(rounded, dtype) - _DIGITS)


def split(x: Array, dtype: DType) -> tuple[Array, Array]:
    """``x`` rounded to ``dtype``, and the remainder. Only the first has a derivative."""
    fixed, digit = lax.stop_gradient(x), _last_digit(x, dtype)
    nearest = jnp.round(fixed * _power_of_two(-digit)) * _power_of_two(digit)
    dropped = jnp.where(jnp.isfinite(nearest), fixed - nearest, 0)
    remainder = jnp.round(dropped * _power_of_two(_DIGITS - _last_digit(nearest, dtype)))
    return x - dropped, jnp.minimum(remainder, jnp.iinfo(REMAINDER).max)
