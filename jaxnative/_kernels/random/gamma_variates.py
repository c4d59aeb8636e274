"""Gamma variates, after Marsaglia and Tsang, "A simple method for generating gamma variables"."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxnative._kernels.math.polynomial import horner
from jaxnative._kernels.random import variates
from jaxnative._kernels.random.bits import Stream
from jaxnative._kernels.random.rejection import first_accepted


def gamma_factors(stream: Stream, alpha: Array) -> tuple[Array, Array]:
    """Gamma variates as ``body * exp(-decay / alpha)``, a product that may underflow.

    ``body`` is NaN where ``alpha`` is negative or NaN.
    """
    body = first_accepted(stream, (alpha >= 0) & (alpha < jnp.inf), _propose, alpha)
    decay = (alpha < 1).astype(alpha.dtype) * variates.exponential(stream.word())
    return jnp.where(alpha == jnp.inf, alpha, body), decay


@jax.jit
def _propose(first: Array, second: Array, alpha: Array) -> tuple[Array, Array]:
    centre = alpha + jnp.where(alpha < 1, 2 / 3, -1 / 3).astype(alpha.dtype)
    t = variates.normal(first) * (1 / (3 * jnp.sqrt(centre)))
    # The log of the acceptance ratio is 3 * centre times what log1p(t) has beyond its cubic.
    # The usual form of it cancels, and in float32 is wrong by 0.1 at a shape of a million.
    series = [(-1) ** (n + 1) / n for n in range(4, 10 if alpha.dtype == jnp.float32 else 20)]
    near = (centre * t * t) * (t * t) * horner(t, series)
    far = centre * (jnp.log(1 + t) - t * horner(t, (1, -1 / 2, 1 / 3)))
    ratio = jnp.exp(3 * jnp.where(jnp.abs(t) < 0.1, near, far))
    # 1 + t would round away most of a small t.
    value = jnp.where(t > -0.1, centre + centre * (t * horner(t, (3, 3, 1))), centre * (1 + t) ** 3)
    return value, (t > -1) & (variates.positive_unit(second) <= ratio)
