"""Adam's arithmetic on its second moment, with the subnormals that XLA flushes to zero.

The square of a gradient of 1e-18 is one. Lost, it leaves only ``eps`` in the step's denominator.
All values here are non-negative, so the bits of a subnormal count its multiples of the least one.
"""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._kernels.math.elementary import safe_sqrt
from jaxnative._kernels.math.float_bits import to_bits

_ROOT_OF_LIFT = 2.0**32
_LIFT = _ROOT_OF_LIFT**2


def _is_subnormal(x: Array) -> Array:
    info: Any = jnp.finfo(x.dtype)
    return x < float(info.tiny)


def _lifted_quantum(x: Array) -> float:
    info: Any = jnp.finfo(x.dtype)
    return float(_LIFT * 2.0**info.minexp * 2.0**-info.nmant)


def _lifted(x: Array) -> Array:
    """``min(x, 1)``, times a power of two that makes every subnormal normal."""
    counted = to_bits(x).astype(x.dtype) * _lifted_quantum(x)
    return jnp.where(_is_subnormal(x), counted, jnp.minimum(x, 1) * _LIFT)


def decay_and_add_square(old: Array, decay: Array, weight: Array, grad: Array) -> Array:
    """``old * decay + weight * grad**2``."""
    plain = weight * grad * grad + old * decay
    size = jnp.minimum(jnp.abs(grad) * _ROOT_OF_LIFT, _ROOT_OF_LIFT)
    lifted = lax.stop_gradient(weight * size * size + _lifted(old) * decay)
    quanta = lifted / _lifted_quantum(old)
    subnormal = lax.bitcast_convert_type(jnp.round(quanta).astype(to_bits(old).dtype), old.dtype)
    normal_from = 2.0 ** jnp.finfo(old.dtype).nmant
    small = jnp.where(quanta < normal_from, subnormal, lifted / _LIFT)
    # From here up, a term that was flushed is less than the sum's last digit.
    return jnp.where(_is_subnormal(plain / (4 * normal_from)), small, plain)


def root(x: Array) -> Array:
    """The square root, with a derivative of 0 at 0."""
    is_small = _is_subnormal(x)
    result: Array = safe_sqrt(jnp.where(is_small, _lifted(x), x))
    return jnp.where(is_small, result / _ROOT_OF_LIFT, result)


def maximum(a: Array, b: Array) -> Array:
    plain = jnp.maximum(a, b)
    return jnp.where(_is_subnormal(plain), jnp.where(to_bits(a) > to_bits(b), a, b), plain)
