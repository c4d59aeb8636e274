"""Lists subsets in memory proportional to their number."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.dtypes import index_dtype


def subsets(choices: int, size: int) -> Array:
    """Each subset of ``range(choices)`` with ``size`` members, as rising rows in lexical order.

    This uses the combinatorial number system. A row's distance from the last row is a unique sum
    ``C(a, size) + C(b, size - 1) + ...`` with ``a > b > ...``, and the row's members are
    ``choices - 1 - a``, ``choices - 1 - b``, and so on.
    """
    count, dtype = math.comb(choices, size), index_dtype()
    if count == 0:
        return jnp.zeros((0, size), dtype)
    binomials = [np.ones(choices, np.int64)]
    for _ in range(size):
        # Every distance is below count, so capping the binomials there changes no result and avoids
        # overflow.
        binomials.append(np.minimum(np.cumsum(binomials[-1]) - binomials[-1], count))

    def next_member(distances: Array, terms: Array) -> tuple[Array, Array]:
        largest = jnp.searchsorted(terms, distances, "right").astype(dtype) - 1
        return distances - terms[largest], choices - 1 - largest

    distances = jnp.arange(count - 1, -1, -1, dtype)
    return lax.scan(next_member, distances, jnp.asarray(np.array(binomials[:0:-1], dtype)))[1].T
