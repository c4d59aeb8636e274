"""Normal variates within an interval, after Robert, "Simulation of truncated normal variables"."""

import jax.numpy as jnp
from jax import Array

from jaxnative._kernels.math import elementary
from jaxnative._kernels.random import variates
from jaxnative._kernels.random.bits import Stream
from jaxnative._kernels.random.rejection import first_accepted


def truncated_normal(stream: Stream, mean: Array, std: Array, low: Array, high: Array) -> Array:
    """Variates in ``[low, high]``, however narrow or remote. NaN if a parameter is not valid.

    An interval that takes in a deviation on both sides of the mean gets normal candidates. Any
    other gets exponential ones, measured from the end that is nearer to the mean.
    """
    rising = high - mean >= mean - low
    near, step = jnp.where(rising, low, high), jnp.where(rising, std, -std)
    start, width = (near - mean) / step, (high - low) / std
    # The rate is start + lead: the best for a whole tail, but not past the interval's middle.
    lead = jnp.minimum(2 / (start + jnp.sqrt(start * start + 4)), width / 2)
    rate = start + lead
    is_flat = ~(rate * width > jnp.finfo(stream.dtype).eps)
    mass = -jnp.expm1(-rate * width)

    def propose(first: Array, second: Array) -> tuple[Array, Array]:
        plain = mean + std * variates.normal(first)
        share = variates.unit(first)
        depth = jnp.where(is_flat, share * width, -elementary.log1p(-share * mass) / rate)
        taken = variates.positive_unit(second) <= jnp.exp(-0.5 * (depth - lead) ** 2)
        return (
            jnp.where(start < -1, plain, jnp.clip(near + step * depth, low, high)),
            jnp.where(start < -1, (plain >= low) & (plain <= high), taken),
        )

    return first_accepted(
        stream, jnp.broadcast_to((low <= high) & (std > 0), stream.shape), propose
    )
