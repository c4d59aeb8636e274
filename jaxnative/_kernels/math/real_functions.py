"""Chooses the code for each elementary function of float32 and float64 arrays.

float64 gets XLA's own. So does float32 on GPU and TPU, unless XLA's formula is wrong on every
device. On CPU it gets a kernel of this package wherever XLA's is slow or is off by over 4 ulp.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._kernels.math import erf_and_lgamma, exponential, trigonometric
from jaxnative._xla.dispatch import Kernel, Variant

Function = Callable[..., Array]


def _corrected(general: Function, single: Function) -> Function:
    # Not inlined, so that a long kernel is lowered once for each shape, not once for each leaf.
    compiled = jax.jit(single)
    return lambda *xs: (compiled if xs[0].dtype == jnp.float32 else general)(*xs)


def _tuned(name: str, general: Function, cpu: Function) -> Function:
    return _corrected(general, Kernel(name, general, cpu=Variant(cpu)))


def _logarithm(x: Array, base: float) -> Array:
    """Gives a whole number for a power of ``base``, which a plain quotient of logs misses."""
    value = jnp.log(x) / math.log(base)
    whole = jnp.round(value)
    return jnp.where(jnp.power(base, whole) == x, whole, value)


# From JAX 0.12, XLA's own trigonometric functions are vectorised too, and are quicker.
_waves = lax if jax.__version_info__ >= (0, 12) else trigonometric
sin = _tuned("sin", lax.sin, _waves.sin)
cos = _tuned("cos", lax.cos, _waves.cos)
tan = _tuned("tan", lax.tan, trigonometric.tan)
asin = _tuned("asin", lax.asin, trigonometric.asin)
acos = _tuned("acos", lax.acos, trigonometric.acos)
atan = _tuned("atan", lax.atan, trigonometric.atan)
atan2 = _tuned("atan2", jnp.arctan2, trigonometric.atan2)

tanh = _tuned("tanh", lax.tanh, exponential.tanh)
asinh = _tuned("asinh", lax.asinh, exponential.asinh)
acosh = _tuned("acosh", lax.acosh, exponential.acosh)
atanh = _tuned("atanh", lax.atanh, exponential.atanh)
exp = _tuned("exp", lax.exp, exponential.exp)
# lax.exp2 rounds x * log(2), and so misses whole powers.
exp2 = _tuned("exp2", lambda x: jnp.power(2.0, x), exponential.exp2)
expm1 = _tuned("expm1", lax.expm1, exponential.expm1)
log1p = _tuned("log1p", lax.log1p, exponential.log1p)
log2 = _tuned("log2", functools.partial(_logarithm, base=2.0), exponential.log2)
log10 = _tuned("log10", functools.partial(_logarithm, base=10.0), exponential.log10)

erf = _tuned("erf", lax.erf, erf_and_lgamma.erf)
lgamma = _tuned(
    "lgamma", lambda x: jnp.where((x == 1) | (x == 2), 0, lax.lgamma(x)), erf_and_lgamma.lgamma
)

# XLA expands these into formulas that round a large exponent, or 1 - x * x, and lose 24 to 64 ulp.
sinh = _corrected(lax.sinh, exponential.sinh)
cosh = _corrected(lax.cosh, exponential.cosh)
erfc = _corrected(lax.erfc, erf_and_lgamma.erfc)
erfinv = _corrected(lax.erf_inv, erf_and_lgamma.erfinv)
