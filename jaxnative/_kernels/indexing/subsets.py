"""Lists subsets in memory proportional to their number."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.dtypes import index_dtype


def subsets(choices: int, size: int) -> Array:
    """Each subset of ``range(choices)`` with ``size`` members, as rising rows in lexical order.

    A row's distance from the last is one sum ``C(a, size) + C(b, size - 1) + ...`` with
    ``a > b > ...``, and these are its members' distances from the last choice.
    """
    count, dtype = math.comb(choices, size), index_dtype()
    if count == 0:
        return jnp.zeros((0, size), dtype)
    binomials = [np.ones(choices, np.int64)]
    for _ in range(size):
        # No distance reaches the count, so stopping there changes nothing, and cannot overflow.
        binomials.append(np.minimum(np.cumsum(binomials[-1]) - binomials[-1], count))

    def next_member(distances: Array, terms: Array) -> tuple[Array, Array]:
        largest = jnp.searchsorted(terms, distances, "right").astype(dtype) - 1
        return distances - terms[largest], choices - 1 - largest

    distances = jnp.arange(count - 1, -1, -1, dtype)
    return lax.scan(next_member, distances, jnp.asarray(np.array(binomials[:0:-1], dtype)))[1].T
