"""Float division that is correctly rounded, and the quotients and remainders made from it."""

import jax.numpy as jnp
from jax import Array

from jaxnative._core.derivatives import with_derivatives


def _quotient(a: Array, b: Array) -> Array:
    # XLA turns division by a broadcast value into multiplication by its reciprocal, after which
    # 49 / 49 is not 1. A divisor that depends on the dividend is no longer a broadcast.
    return a / jnp.where(jnp.isnan(a), a, b)


# JAX's own derivative squares the divisor, which overflows sooner.
divide = with_derivatives(_quotient, lambda t, y, a, b: t / b, lambda t, y, a, b: -(t / b) * y)


def _floored_quotient(a: Array, b: Array) -> Array:
    """Python's ``a // b``, which ``floor(a / b)`` misses when the quotient rounds up."""
    rest, plain = jnp.fmod(a, b), _quotient(a, b)
    quotient = _quotient(a - rest, b)
    quotient = jnp.where((rest != 0) & ((b < 0) != (rest < 0)), quotient - 1, quotient)
    whole = jnp.floor(quotient)
    whole = jnp.where(quotient - whole > 0.5, whole + 1, whole)
    return jnp.where(b == 0, plain, jnp.where(quotient == 0, jnp.copysign(0, plain), whole))


floor_divide = with_derivatives(_floored_quotient, None, None)
trunc_divide = with_derivatives(lambda a, b: jnp.trunc(_quotient(a, b)), None, None)
remainder = with_derivatives(
    jnp.remainder, lambda t, y, a, b: t, lambda t, y, a, b: t * -floor_divide(a, b)
)
