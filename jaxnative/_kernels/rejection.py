"""Rejection sampling as one loop over a whole array, and the gamma sampler that is built on it."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._kernels import variates
from jaxnative._kernels.polynomial import horner
from jaxnative._kernels.random_bits import Stream

# Every proposal here is accepted more than 2 times in 3, so an element outlasts this many rounds
# with a chance below 1e-47.
_MOST_ROUNDS = 100


def first_accepted(
    stream: Stream, wanted: Array, propose: Callable[[Array, Array], tuple[Array, Array]]
) -> Array:
    """Each ``wanted`` element's first accepted proposal, and NaN for the others.

    ``propose`` maps two words to a finite candidate and whether to accept it. It is given the
    stream's draws from 1 up.
    """

    # Infinity marks an element that is still waiting. With one array as its whole state, a round
    # is one pass over memory.
    def unfinished(state: tuple[Array, Array]) -> Array:
        draw, values = state
        return (draw <= _MOST_ROUNDS) & jnp.any(values == jnp.inf)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        draw, values = state
        candidate, accepted = propose(*stream.pair(draw))
        return draw + 1, jnp.where((values == jnp.inf) & accepted, candidate, values)

    # Inside shard_map the state must vary over the key's mesh axes from the start.
    wanted = wanted & (stream.seed[0] == stream.seed[0])
    waiting = jnp.where(wanted, jnp.inf, jnp.nan).astype(stream.dtype)
    _, values = lax.while_loop(unfinished, attempt, (jnp.uint32(1), waiting))
    return jnp.where(values == jnp.inf, jnp.nan, values)


def gamma_factors(stream: Stream, alpha: Array) -> tuple[Array, Array]:
    """Gamma variates as ``body * exp(-decay / alpha)``, a product that may underflow.

    The method is Marsaglia and Tsang's, "A simple method for generating gamma variables" (2000).
    ``body`` is NaN where ``alpha`` is negative or NaN.
    """
    boosted = alpha < 1
    centre = jnp.where(boosted, alpha + 2 / 3, alpha - 1 / 3)
    spread = 1 / (3 * jnp.sqrt(centre))
    series = [(-1) ** (n + 1) / n for n in range(4, 10 if alpha.dtype == jnp.float32 else 20)]

    def propose(first: Array, second: Array) -> tuple[Array, Array]:
        t = spread * variates.normal(first)
        # The log of the acceptance ratio is 3 * centre times what log1p(t) has beyond its cubic.
        # Their own form of it cancels, and in float32 is wrong by 0.1 at a shape of a million.
        near = (centre * t * t) * (t * t) * horner(t, series)
        far = centre * (jnp.log(1 + t) - t * horner(t, (1, -1 / 2, 1 / 3)))
        ratio = jnp.exp(3 * jnp.where(jnp.abs(t) < 0.1, near, far))
        return t, (t > -1) & (variates.positive_unit(second) <= ratio)

    t = first_accepted(stream, (alpha >= 0) & (alpha < jnp.inf), propose)
    # 1 + t would round away most of a small t.
    body = jnp.where(t > -0.1, centre + centre * (t * horner(t, (3, 3, 1))), centre * (1 + t) ** 3)
    decay = jnp.where(boosted, variates.exponential(stream.word()), 0)
    return jnp.where(alpha == jnp.inf, alpha, body), decay
