"""Elementary functions of float32, float64 and complex arrays, with PyTorch's derivatives.

float32 goes to a kernel of this package wherever XLA's own is slow or is off by more than 4 ulp.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import Rule, with_derivatives
from jaxnative._kernels.math import erf_and_lgamma, exponential, trigonometric
from jaxnative._xla.arithmetic import reciprocal_root
from jaxnative._xla.platforms import on_cpu

Unary = Callable[[Array], Array]


def _function(general: Unary, single: Unary, rule: Rule) -> Unary:
    # Not inlined, so that a long kernel is lowered once for each shape, not once for each leaf.
    compiled = jax.jit(single)
    return with_derivatives(lambda x: (compiled if x.dtype == jnp.float32 else general)(x), rule)


def _tuned_for_cpu(general: Unary, cpu: Unary, rule: Rule) -> Unary:
    return _function(general, lambda x: on_cpu(cpu, general, x), rule)


def _general_logarithm(x: Array, base: int) -> Array:
    """Gives a whole number for a power of ``base``, which a plain quotient of logs misses."""
    value = jnp.log(x) / math.log(base)
    if jnp.iscomplexobj(x):
        return value
    whole = jnp.round(value)
    return jnp.where(jnp.power(float(base), whole) == x, whole, value)


def _general_tanh(z: Array) -> Array:
    """For complex input, a form whose denominator does not cancel near the poles."""
    if not jnp.iscomplexobj(z):
        return lax.tanh(z)
    x = jnp.clip(z.real, -40, 40)  # The result has reached its limit, and sinh**2 stays finite.
    rise, sine, cosine = sinh(x), sin(z.imag), cos(z.imag)
    scale = rise * rise + cosine * cosine
    return lax.complex(rise * cosh(x) / scale, sine * cosine / scale)


def _general_tan(z: Array) -> Array:
    if not jnp.iscomplexobj(z):
        return lax.tan(z)
    swapped = _general_tanh(lax.complex(z.imag, z.real))
    return lax.complex(swapped.imag, swapped.real)


def _general_lgamma(x: Array) -> Array:
    return jnp.where((x == 1) | (x == 2), 0, lax.lgamma(x))


def _digamma(x: Array) -> Array:
    limit = jnp.where(x == 0, jnp.copysign(jnp.inf, -x), x)
    return jnp.where((x == 0) | (x == jnp.inf), limit, lax.digamma(x))


def _gaussian(x: Array) -> Array:
    return 2 / math.sqrt(math.pi) * jnp.exp(-x * x)


def sign(x: Array) -> Array:
    """``x / |x|``, and 0 at 0. As in PyTorch, a real NaN gives 0."""
    if jnp.iscomplexobj(x):
        size = absolute(x)
        return x / jnp.where(size == 0, 1, size).astype(x.dtype)
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


# From JAX 0.12, XLA's own are vectorised too, and are quicker.
_waves = lax if jax.__version_info__ >= (0, 12) else trigonometric
sin: Unary = _tuned_for_cpu(lax.sin, _waves.sin, lambda t, y, x: t * cos(x))
cos: Unary = _tuned_for_cpu(lax.cos, _waves.cos, lambda t, y, x: t * -sin(x))
tan = _tuned_for_cpu(_general_tan, trigonometric.tan, lambda t, y, x: t * (1 + y * y))
asin = _function(lax.asin, trigonometric.asin, lambda t, y, x: t * (1 / jnp.sqrt(1 - x * x)))
acos = _tuned_for_cpu(lax.acos, trigonometric.acos, lambda t, y, x: t * (-1 / jnp.sqrt(1 - x * x)))
atan = _tuned_for_cpu(lax.atan, trigonometric.atan, lambda t, y, x: t / (1 + x * x))

sinh: Unary = _function(lax.sinh, exponential.sinh, lambda t, y, x: t * cosh(x))
cosh: Unary = _function(lax.cosh, exponential.cosh, lambda t, y, x: t * sinh(x))
tanh = _function(_general_tanh, exponential.tanh, lambda t, y, x: t * (1 - y * y))
exp = _function(lax.exp, exponential.exp, lambda t, y, x: t * y)
expm1 = _function(lax.expm1, exponential.expm1, lambda t, y, x: t * (y + 1))
log1p = _tuned_for_cpu(lax.log1p, exponential.log1p, lambda t, y, x: t / (x + 1))
log2 = _function(
    functools.partial(_general_logarithm, base=2),
    exponential.log2,
    lambda t, y, x: t / (x * math.log(2)),
)
log10 = _function(
    functools.partial(_general_logarithm, base=10),
    exponential.log10,
    lambda t, y, x: t / (x * math.log(10)),
)

erf = _function(lax.erf, erf_and_lgamma.erf, lambda t, y, x: t * _gaussian(x))
erfc = _function(lax.erfc, erf_and_lgamma.erfc, lambda t, y, x: t * -_gaussian(x))
lgamma = _function(_general_lgamma, erf_and_lgamma.lgamma, lambda t, y, x: t * _digamma(x))

absolute: Unary = with_derivatives(jnp.abs, lambda t, y, x: jnp.real(t * jnp.conj(sign(x))))
reciprocal = with_derivatives(lambda x: 1 / x, lambda t, y, x: t * -(y * y))
rsqrt = with_derivatives(reciprocal_root, lambda t, y, x: t * (-0.5 * y * y * y))
sigmoid = with_derivatives(lambda x: 1 / (1 + jnp.exp(-x)), lambda t, y, x: t * ((1 - y) * y))

safe_sqrt = with_derivatives(
    jnp.sqrt, lambda t, y, x: t * jnp.where(y == 0, 0, 0.5 / jnp.where(y == 0, 1, y))
)
"""The square root, with a derivative of 0 at 0."""
