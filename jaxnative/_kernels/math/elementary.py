"""Elementary functions of float32, float64 and complex arrays, with PyTorch's derivatives."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import Rule, with_derivatives
from jaxnative._kernels.math import complex_functions as complexes
from jaxnative._kernels.math import real_functions as reals
from jaxnative._kernels.math.polygamma import polygamma
from jaxnative._xla.arithmetic import reciprocal_root

Unary = Callable[[Array], Array]
Binary = Callable[[Array, Array], Array]


def _function(of_real: Unary, of_complex: Unary, rule: Rule) -> Unary:
    return with_derivatives(lambda x: (of_complex if jnp.iscomplexobj(x) else of_real)(x), rule)


def _gaussian(x: Array) -> Array:
    return 2 / math.sqrt(math.pi) * jnp.exp(-x * x)


def _nonzero(x: Array) -> Array:
    return jnp.where(x == 0, 1, x)


_direction = with_derivatives(
    complexes.sign, lambda t, y, z: 1j * y * jnp.imag(t * jnp.conj(y)) / _nonzero(absolute(z))
)


def sign(x: Array) -> Array:
    """``x / |x|``, and 0 at 0. As in PyTorch, a real NaN gives 0."""
    if jnp.iscomplexobj(x):
        return _direction(x)
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _acosh_tangent(tangent: Array, result: Array, x: Array) -> Array:
    """The product of two roots is on the right branch, and does not overflow."""
    if jnp.iscomplexobj(x):
        return tangent * (rsqrt(x + 1) * rsqrt(x - 1))
    return tangent * (rsqrt(jnp.abs(x) + 1) * rsqrt(jnp.abs(x) - 1))


def _asinh_tangent(tangent: Array, result: Array, x: Array) -> Array:
    if jnp.iscomplexobj(x):
        return tangent * rsqrt(x * x + 1)
    return tangent / hypot(x, jnp.ones_like(x))


sqrt: Unary = _function(jnp.sqrt, complexes.sqrt, lambda t, y, x: t / (2 * y))
rsqrt: Unary = _function(
    reciprocal_root, lambda z: 1 / complexes.sqrt(z), lambda t, y, x: t * (-0.5 * y * y * y)
)

sin: Unary = _function(reals.sin, complexes.sin, lambda t, y, x: t * cos(x))
cos: Unary = _function(reals.cos, complexes.cos, lambda t, y, x: t * -sin(x))
tan = _function(reals.tan, complexes.tan, lambda t, y, x: t * (1 + y * y))
asin = _function(reals.asin, complexes.asin, lambda t, y, x: t * rsqrt(1 - x * x))
acos = _function(reals.acos, complexes.acos, lambda t, y, x: t * -rsqrt(1 - x * x))
atan = _function(reals.atan, complexes.atan, lambda t, y, x: t / (1 + x * x))

sinh: Unary = _function(reals.sinh, complexes.sinh, lambda t, y, x: t * cosh(x))
cosh: Unary = _function(reals.cosh, complexes.cosh, lambda t, y, x: t * sinh(x))
tanh = _function(reals.tanh, complexes.tanh, lambda t, y, x: t * (1 - y * y))
asinh = _function(reals.asinh, complexes.asinh, _asinh_tangent)
acosh = _function(reals.acosh, complexes.acosh, _acosh_tangent)
atanh = _function(reals.atanh, complexes.atanh, lambda t, y, x: t / (1 - x * x))

exp = _function(reals.exp, lax.exp, lambda t, y, x: t * y)
exp2 = _function(reals.exp2, complexes.exp2, lambda t, y, x: t * (y * math.log(2)))
expm1 = _function(reals.expm1, complexes.expm1, lambda t, y, x: t * (y + 1))
log1p = _function(reals.log1p, complexes.log1p, lambda t, y, x: t / (x + 1))
log2 = _function(reals.log2, complexes.log2, lambda t, y, x: t / (x * math.log(2)))
log10 = _function(reals.log10, complexes.log10, lambda t, y, x: t / (x * math.log(10)))

erf = with_derivatives(reals.erf, lambda t, y, x: t * _gaussian(x))
erfc = with_derivatives(reals.erfc, lambda t, y, x: t * -_gaussian(x))
erfinv = with_derivatives(reals.erfinv, lambda t, y, x: t / _gaussian(y))
lgamma = with_derivatives(reals.lgamma, lambda t, y, x: t * polygamma(0, x))

absolute: Unary = with_derivatives(jnp.abs, lambda t, y, x: jnp.real(t * jnp.conj(sign(x))))
reciprocal = with_derivatives(lambda x: 1 / x, lambda t, y, x: t * -(y * y))
sigmoid = with_derivatives(lambda x: 1 / (1 + jnp.exp(-x)), lambda t, y, x: t * ((1 - y) * y))

hypot: Binary = with_derivatives(
    jnp.hypot, lambda t, y, a, b: t * (a / y), lambda t, y, a, b: t * (b / y)
)


def _over_squared_radius(a: Array, b: Array) -> Array:
    """``a / (a**2 + b**2)`` without squares, which would leave the range, and 0 at the origin."""
    radius = _nonzero(hypot(a, b))
    # The select stops XLA from merging the two divisions into one by radius**2.
    return jnp.where(a == 0, a, a / radius) / radius


atan2 = with_derivatives(
    reals.atan2,
    lambda t, angle, y, x: t * _over_squared_radius(x, y),
    lambda t, angle, y, x: t * -_over_squared_radius(y, x),
)

safe_sqrt = with_derivatives(
    jnp.sqrt, lambda t, y, x: t * jnp.where(y == 0, 0, 0.5 / jnp.where(y == 0, 1, y))
)
"""The square root, with a derivative of 0 at 0."""
