"""Division that is correctly rounded, and the quotients, remainders and divisors made from it."""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.math.float_bits import leading_bits
from jaxnative._xla.arithmetic import exact_quotient
from jaxnative._xla.batching import largest_in_batch
from jaxnative._xla.cutting import known_at_least
from jaxnative._xla.dispatch import Kernel, Variant

_SMALLEST_QUICK_SIZE = 1 << 14
_DIGIT_BITS = 10

_Finish = Callable[[Array, Array, Array], Array]
"""Computes a result from ``a``, ``b`` and ``fmod(a, b)``."""


# JAX's own derivative squares the divisor, which overflows sooner.
divide = with_derivatives(exact_quotient, lambda t, y, a, b: t / b, lambda t, y, a, b: -(t / b) * y)


def _long_division(a: Array, b: Array) -> Array:
    """float32 ``fmod``, for a quotient of three digits, each of whose products is exact."""
    rest, size = jnp.abs(a), jnp.abs(b)
    head, inverse = leading_bits(size, 24 - _DIGIT_BITS), 1 / size
    for place in (2.0 ** (2 * _DIGIT_BITS), 2.0**_DIGIT_BITS, 1.0):
        digit = jnp.round(rest * inverse * (1 / place)) * place
        rest = rest - digit * head - digit * (size - head)
    return jnp.where(jnp.abs(a) < size, a, jnp.copysign(jnp.where(rest < 0, rest + size, rest), a))


def _by_xla(a: Array, b: Array, finish: _Finish) -> Array:
    return finish(a, b, jnp.fmod(a, b))


def _by_long_division(a: Array, b: Array, finish: _Finish) -> Array:
    """On CPU, XLA's ``fmod`` calls the C library for each element."""
    size = jnp.abs(b)
    fits = (jnp.abs(a) < size * 2.0 ** (3 * _DIGIT_BITS)) & (size > 2.0**-90) & (size < 2.0**90)
    result: Array = lax.cond(
        largest_in_batch(~fits),
        functools.partial(_by_xla, finish=finish),
        lambda a, b: finish(a, b, _long_division(a, b)),
        a,
        b,
    )
    return result


def _is_long_float32(a: Array, b: Array, finish: _Finish) -> bool:
    size = math.prod(jnp.broadcast_shapes(a.shape, b.shape))
    return a.dtype == jnp.float32 and known_at_least(size, _SMALLEST_QUICK_SIZE)


_with_fmod = Kernel(
    "fmod",
    _by_xla,
    cpu=Variant(
        _by_long_division, {f"{_SMALLEST_QUICK_SIZE} elements of float32": _is_long_float32}
    ),
)


def _floored_remainder(a: Array, b: Array, rest: Array) -> Array:
    return jnp.where((rest != 0) & ((b < 0) != (rest < 0)), rest + b, rest)


def _remainder(a: Array, b: Array) -> Array:
    if jnp.issubdtype(a.dtype, jnp.integer):
        return jnp.remainder(a, b)
    return _with_fmod(a, b, finish=_floored_remainder)


def _floored_quotient(a: Array, b: Array, rest: Array) -> Array:
    """Python's ``a // b``, which ``floor(a / b)`` misses when the quotient rounds up."""
    plain = exact_quotient(a, b)
    quotient = exact_quotient(a - rest, b)
    quotient = jnp.where((rest != 0) & ((b < 0) != (rest < 0)), quotient - 1, quotient)
    whole = jnp.floor(quotient)
    whole = jnp.where(quotient - whole > 0.5, whole + 1, whole)
    return jnp.where(b == 0, plain, jnp.where(quotient == 0, jnp.copysign(0, plain), whole))


floor_divide = with_derivatives(functools.partial(_with_fmod, finish=_floored_quotient), None, None)
remainder = with_derivatives(
    _remainder, lambda t, y, a, b: t, lambda t, y, a, b: t * -floor_divide(a, b)
)


def trunc_divide(a: Array, b: Array, precision: DTypeLike) -> Array:
    """The quotient, rounded first to the digits of ``precision`` and then toward zero."""
    info = jnp.finfo(precision)
    quotient = lax.stop_gradient(exact_quotient(a, b))
    # XLA may drop a cast to a narrower float when a cast back follows.
    return jnp.trunc(lax.reduce_precision(quotient, info.nexp, info.nmant))


def _fmod(a: Array, b: Array) -> Array:
    if jnp.issubdtype(a.dtype, jnp.integer):
        return jnp.fmod(a, b)
    return _with_fmod(a, b, finish=lambda a, b, rest: rest)


fmod = with_derivatives(
    _fmod, lambda t, y, a, b: t, lambda t, y, a, b: t * -trunc_divide(a, b, a.dtype)
)


def gcd(a: Array, b: Array) -> Array:
    """Euclid's algorithm on unsigned magnitudes. ``jnp.gcd`` never ends at the least integer."""

    def step(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        high, low = pair
        return jnp.where(low == 0, high, low), jnp.where(low == 0, low, lax.rem(high, low))

    x, y = (jnp.abs(n).astype(f"u{n.dtype.itemsize}") for n in (a, b))
    start = jnp.maximum(x, y), jnp.minimum(x, y)
    return lax.while_loop(lambda pair: jnp.any(pair[1] != 0), step, start)[0].astype(a.dtype)
