"""Complex functions, where XLA's own cancel near 0, overflow early, or ignore a zero's sign.

On a branch cut that sign picks the side, as in C and PyTorch.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._kernels.math import real_functions as real

Unary = Callable[[Array], Array]

# Beyond this, sinh and cosh are both half an exponential, and tanh is 1.
_LARGE = 40


def _swapped(z: Array) -> Array:
    return lax.complex(z.imag, z.real)


def _scaled(z: Array, factor: Array | float) -> Array:
    """A complex product would mix an infinity in one part into the other."""
    return lax.complex(z.real * factor, z.imag * factor)


def _from_upper_half(function: Unary, z: Array) -> Array:
    value = function(lax.complex(z.real, jnp.abs(z.imag)))
    return jnp.where(jnp.signbit(z.imag), jnp.conj(value), value)


def _from_first_quadrant(odd_function: Unary, z: Array) -> Array:
    value = odd_function(lax.complex(jnp.abs(z.real), jnp.abs(z.imag)))
    return lax.complex(jnp.copysign(value.real, z.real), jnp.copysign(value.imag, z.imag))


def _hyperbolic_products(x: Array, for_sinh: Array, for_cosh: Array) -> tuple[Array, Array]:
    """``sinh(x) * for_sinh`` and ``cosh(x) * for_cosh``, which may be finite if ``cosh`` is not."""
    root = real.exp(jnp.abs(x) / 2)

    def product(factor: Array, near: Array, signed_root: Array) -> Array:
        far = jnp.where(factor == 0, factor, factor * signed_root * (root / 2))
        return jnp.where(jnp.abs(x) > _LARGE, far, factor * near)

    odd = product(for_sinh, real.sinh(x), jnp.copysign(root, x))
    return odd, product(for_cosh, real.cosh(x), root)


def sinh(z: Array) -> Array:
    return lax.complex(*_hyperbolic_products(z.real, real.cos(z.imag), real.sin(z.imag)))


def cosh(z: Array) -> Array:
    odd, even = _hyperbolic_products(z.real, real.sin(z.imag), real.cos(z.imag))
    return lax.complex(even, odd)


def tanh(z: Array) -> Array:
    """A form whose denominator does not cancel near the poles."""
    x = jnp.clip(z.real, -_LARGE, _LARGE)
    rise, sine, cosine = real.sinh(x), real.sin(z.imag), real.cos(z.imag)
    scale = rise * rise + cosine * cosine
    return lax.complex(rise * real.cosh(x) / scale, sine * cosine / scale)


def sin(z: Array) -> Array:
    return _swapped(sinh(_swapped(z)))


def cos(z: Array) -> Array:
    return jnp.conj(cosh(_swapped(z)))


def tan(z: Array) -> Array:
    return _swapped(tanh(_swapped(z)))


def asinh(z: Array) -> Array:
    return _from_first_quadrant(lax.asinh, z)


def acosh(z: Array) -> Array:
    return _from_upper_half(lax.acosh, z)


def _first_quadrant_atanh(z: Array) -> Array:
    value, y = lax.atanh(z), z.imag
    # Just above the pole, the square of y underflows.
    above_pole = (math.log(2) - jnp.log(y)) / 2
    return lax.complex(
        jnp.where((z.real == 1) & (y < 2.0**-30), above_pole, value.real), value.imag
    )


def atanh(z: Array) -> Array:
    return _from_first_quadrant(_first_quadrant_atanh, z)


def asin(z: Array) -> Array:
    return _from_first_quadrant(lax.asin, z)


def acos(z: Array) -> Array:
    return _from_upper_half(lax.acos, z)


def atan(z: Array) -> Array:
    return _swapped(atanh(_swapped(z)))


def sqrt(z: Array) -> Array:
    return _from_upper_half(lax.sqrt, z)


def exp2(z: Array) -> Array:
    return lax.exp(_scaled(z, math.log(2)))


def expm1(z: Array) -> Array:
    value = lax.exp(z)
    return jnp.where(z.real > 1, lax.complex(value.real - 1, value.imag), lax.expm1(z))


def log1p(z: Array) -> Array:
    return jnp.where(z.real < -0.5, lax.log(lax.complex(z.real + 1, z.imag)), lax.log1p(z))


def log2(z: Array) -> Array:
    return _scaled(lax.log(z), 1 / math.log(2))


def log10(z: Array) -> Array:
    return _scaled(lax.log(z), 1 / math.log(10))


def sign(z: Array) -> Array:
    """``z / |z|``, and 0 at 0."""
    z = _scaled(z, jnp.where(jnp.abs(z.real) > 2, 0.5, 1))  # So that the magnitude is finite.
    size = jnp.abs(z)
    size = jnp.where(size == 0, 1, size)
    return lax.complex(z.real / size, z.imag / size)
