"""Matrix products over groups of rows whose sizes are known only at run time.

The rows are dealt into equal tiles that each belong to one group, so one batched product does at
most twice the necessary work. ``lax.ragged_dot`` multiplies every row by every group's matrix on
CPU, which also spreads one group's NaN to all.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxnative._core.dtypes import widen
from jaxnative._kernels.linalg.products import matrix_product
from jaxnative._xla.platforms import on_cpu


def _tiles(count: int, ends: Array) -> tuple[Array, Array]:
    """Each tile's group, and its rows. A spare slot holds ``count``."""
    groups = ends.shape[0]
    height = count // groups + 1
    sizes = jnp.diff(ends, prepend=0)
    needed = (sizes + height - 1) // height
    stops, tile = jnp.cumsum(needed), jnp.arange(2 * groups)
    owner = jnp.sum(stops[:-1] <= tile[:, None], 1)
    first = (ends - sizes)[owner] + (tile - (stops - needed)[owner]) * height
    rows = first[:, None] + jnp.arange(height)
    return owner, jnp.where(rows < ends[owner, None], rows, count)


def _dealt(x: Array, rows: Array) -> Array:
    return x.at[rows].get(mode="fill", fill_value=0)


def product_by_rows(a: Array, matrices: Array, ends: Array) -> Array:
    """Each group of the rows of ``a`` times its own matrix. Rows past the last group give 0."""
    owner, rows = _tiles(a.shape[0], ends)

    def by_tile(a: Array, matrices: Array) -> Array:
        return matrix_product(_dealt(a, rows), matrices[owner])

    # Widened first, a matrix's gradient is rounded once and not for each tile.
    products = on_cpu(lambda *operands: by_tile(*map(widen, operands)), by_tile, a, matrices)
    result = jnp.zeros((a.shape[0], matrices.shape[2]), products.dtype)
    return result.at[rows].add(products, mode="drop")


def product_by_terms(a: Array, b: Array, ends: Array) -> Array:
    """For each group, its columns of ``a`` times its rows of ``b``."""
    owner, rows = _tiles(b.shape[0], ends)
    products = matrix_product(_dealt(a.T, rows).mT, _dealt(b, rows))
    return jax.ops.segment_sum(products, owner, ends.shape[0], indices_are_sorted=True)
