"""Powers, with PyTorch's values and derivatives at zero."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.math import elementary, exponential
from jaxnative._xla.cutting import known_at_least
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.invariants import hoist_scalars

# For fewer elements, a long kernel is not worth compiling.
_FEWEST_VECTORISED = 4096


@jax.jit
def integer_power(base: Array, exponent: Array) -> Array:
    """Squares and multiplies, wrapping on overflow. A negative power is rounded toward zero."""
    result, square = jnp.ones_like(base), base
    for bit in range(8 * exponent.dtype.itemsize):
        result = jnp.where((exponent >> bit) & 1 == 1, result * square, result)
        square = square * square
    return jnp.where((exponent < 0) & (jnp.abs(base) != 1), 0, result)


@jax.jit
def _vectorised_power(base: Array, exponent: Array) -> Array:
    """On CPU, XLA's own float32 power calls the C library for each element."""
    shape = jnp.broadcast_shapes(base.shape, exponent.shape)
    return exponential.power(*hoist_scalars(shape, base, exponent))


def _is_long_float32(base: Array, exponent: Array) -> bool:
    size = math.prod(jnp.broadcast_shapes(base.shape, exponent.shape))
    return base.dtype == jnp.float32 and known_at_least(size, _FEWEST_VECTORISED)


_real_power: Kernel[Array] = Kernel(
    "pow",
    jnp.power,
    cpu=Variant(_vectorised_power, {f"{_FEWEST_VECTORISED} elements of float32": _is_long_float32}),
)


def _power(base: Array, exponent: Array) -> Array:
    if not jnp.iscomplexobj(base):
        return _real_power(base, exponent)
    # PyTorch computes exp(exponent * log(base)) literally, so a complex 0 ** 0 is NaN.
    value = jnp.exp(exponent * jnp.log(base))
    return jnp.where((base == 0) & (exponent.real > 0), 0, value)


def _by_base(tangent: Array, result: Array, base: Array, exponent: Array) -> Array:
    constant = exponent == 0
    slope = exponent * power(base, jnp.where(constant, 1, exponent - 1))
    return jnp.where(constant, 0, tangent) * jnp.where(constant, 0, slope)


def _by_exponent(tangent: Array, result: Array, base: Array, exponent: Array) -> Array:
    constant = (base == 0) & (jnp.imag(exponent) == 0) & (jnp.real(exponent) >= 0)
    return tangent * jnp.where(constant, 0, result * lax.log(jnp.where(constant, 1, base)))


power: Callable[[Array, Array], Array] = with_derivatives(_power, _by_base, _by_exponent)


inverse_root: Callable[[Array], Array] = with_derivatives(
    elementary.rsqrt, lambda t, y, x: t * jnp.where(x == -jnp.inf, 0, -0.5 * y * (1 / x))
)
