"""The matrix exponential by scaling, a Taylor polynomial and squaring. It needs no solve."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.settings import own_settings
from jaxnative._kernels.linalg.products import matrix_product
from jaxnative._kernels.math.float_bits import frexp
from jaxnative._xla.batching import largest_in_batch

Step = Callable[[Array, Array], Array]

# Up to this 1-norm, degree 12 is exact to float32's precision and degree 20 to float64's.
_REACH = 1.4
_DEGREES = {32: 12, 64: 20}
# Norms are taken of the matrix times 2 ** -_HEADROOM, so that a column's sum cannot overflow.
_HEADROOM = 16


def _taylor(a: Array) -> Array:
    """Horner's rule in the fourth power (Paterson and Stockmeyer): 5 products for degree 12."""
    degree = _DEGREES[jnp.finfo(a.dtype).bits]
    square = matrix_product(a, a)
    powers = (jnp.eye(a.shape[-1], dtype=a.dtype), a, square, matrix_product(square, a))
    fourth = matrix_product(square, square)
    result = fourth * (1 / math.factorial(degree))
    for lowest in range(degree - 4, -1, -4):
        for k in (3, 2, 1, 0):
            result += powers[k] * (1 / math.factorial(lowest + k))
        result = matrix_product(fourth, result) if lowest else result
    return result


def _exponential(a: Array, repeat: Callable[[Step, Array, Array], Array]) -> Array:
    sums = jnp.sum(jnp.abs(lax.stop_gradient(a) * 2.0**-_HEADROOM), -2, keepdims=True)
    finite = jnp.all(jnp.isfinite(sums), -1, keepdims=True)
    norm = jnp.max(sums, -1, keepdims=True)
    halvings = jnp.maximum(frexp(norm / _REACH)[1] + _HEADROOM, 0)
    halvings = jnp.where(finite & (norm > 0), halvings, 0)
    # In two factors, because the whole one may be subnormal.
    for part in (halvings // 2, halvings - halvings // 2):
        a *= jnp.where(finite, jnp.ldexp(jnp.ones_like(norm), -part), jnp.nan).astype(a.dtype)

    def square(turn: Array, x: Array) -> Array:
        return jnp.where(turn < halvings, matrix_product(x, x), x)

    return repeat(square, largest_in_batch(halvings), _taylor(a))


def _loop(step: Step, turns: Array, x: Array) -> Array:
    result: Array = lax.fori_loop(jnp.zeros_like(turns), turns, step, x)
    return result


def _reversible_loop(step: Step, turns: Array, x: Array) -> Array:
    """A fixed-length loop that skips the iterations past ``turns``, so JAX can transpose it.

    It is two nested scans with checkpoints, so the backward pass stores about twice the square root
    of the largest possible number of iterations.
    """
    info: Any = jnp.finfo(x.dtype)
    side = math.isqrt(info.maxexp + _HEADROOM) + 1
    counts = jnp.arange(side, dtype=turns.dtype)

    def run(body: Step, starts: Array, x: Array) -> Array:
        def turn(x: Array, start: Array) -> tuple[Array, None]:
            return lax.cond(start < turns, jax.checkpoint(body), lambda _, x: x, start, x), None

        return lax.scan(turn, x, starts)[0]

    return run(lambda start, x: run(step, start + counts, x), side * counts, x)


@jax.custom_jvp
def matrix_exponential(a: Array) -> Array:
    """The exponential of each matrix. One that is not finite gives NaN throughout."""
    return _exponential(a, _loop)


@matrix_exponential.defjvp
@own_settings()
def _matrix_exponential_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> Any:
    return jax.jvp(functools.partial(_exponential, repeat=_reversible_loop), primals, tangents)
