"""Matrix products over groups of rows whose sizes are known only at run time.

The rows are dealt into equal tiles that each belong to one group, so one batched product does at
most twice the necessary work. ``lax.ragged_dot`` has a kernel only on TPU. On CPU and GPU it
multiplies every row by every group's matrix, which also spreads one group's NaN to all.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import compute_dtype, widen
from jaxnative._core.settings import own_settings
from jaxnative._kernels.linalg.products import accumulating, matrix_product
from jaxnative._xla.cutting import CUTTABLE, can_slice
from jaxnative._xla.dispatch import Fused, Kernel, Variant


def _tiles(count: int, ends: Array) -> tuple[Array, Array]:
    """Cuts the groups into tiles of one height. Returns each tile's group and row numbers.

    An unused place in a tile has the row number ``count``, which is out of range.
    """
    groups = ends.shape[0]
    height = count // groups + 1
    sizes = jnp.diff(ends, prepend=0)
    needed = (sizes + height - 1) // height
    stops, tile = jnp.cumsum(needed), jnp.arange(2 * groups)
    owner = jnp.sum(stops[:-1] <= tile[:, None], 1)
    first = (ends - sizes)[owner] + (tile - (stops - needed)[owner]) * height
    rows = first[:, None] + jnp.arange(height)
    return owner, jnp.where(rows < ends[owner, None], rows, count)


def _gather_tiles(x: Array, rows: Array) -> Array:
    return x.at[rows].get(mode="fill", fill_value=0)


def _rows_in_tiles(a: Array, matrices: Array, ends: Array) -> Array:
    owner, rows = _tiles(a.shape[0], ends)
    products = matrix_product(_gather_tiles(a, rows), matrices[owner])
    result = jnp.zeros((a.shape[0], matrices.shape[2]), products.dtype)
    return result.at[rows].add(products, mode="drop")


def _grouped_only(x: Array, ends: Array) -> Array:
    """The kernel does not write the rows past the last group, in a result or in a gradient."""
    return jnp.where(jnp.arange(len(x))[:, None] < ends[-1], x, 0)


def _by_ragged_dot(a: Array, matrices: Array, ends: Array) -> Array:
    # Ends out of order or of range make the op's result NaN, and must not reach the kernel.
    ends = lax.cummax(jnp.clip(ends, 0, len(a)))
    sizes = jnp.diff(ends, prepend=0).astype(jnp.int32)
    product = functools.partial(lax.ragged_dot, group_sizes=sizes)
    return _grouped_only(accumulating(product, _grouped_only(a, ends), matrices), ends)


product_by_rows = Kernel(
    "grouped_rows",
    # Widened first, a matrix's gradient is rounded once and not for each tile.
    lambda a, matrices, ends: _rows_in_tiles(widen(a), widen(matrices), ends),
    tpu=Fused(
        _by_ragged_dot,
        {
            "float32 or bfloat16": lambda a, *_: a.dtype in (jnp.float32, jnp.bfloat16),
            f"{CUTTABLE}, none of them 0": lambda *xs: all(can_slice(x) and x.size for x in xs),
        },
        "ragged_dot",
        stand_in=_by_ragged_dot,
        settings=own_settings,
    ),
    accelerator=Variant(
        _rows_in_tiles, {"half precision": lambda a, *_: compute_dtype(a.dtype) != a.dtype}
    ),
)
"""Takes ``a, matrices, ends``: each group of rows times its own matrix. Later rows give 0."""


def product_by_terms(a: Array, b: Array, ends: Array) -> Array:
    """For each group, its columns of ``a`` times its rows of ``b``.

    JAX cannot differentiate this form of ``ragged_dot``.
    """
    owner, rows = _tiles(b.shape[0], ends)
    products = matrix_product(_gather_tiles(a.T, rows).mT, _gather_tiles(b, rows))
    return jax.ops.segment_sum(products, owner, ends.shape[0], indices_are_sorted=True)
