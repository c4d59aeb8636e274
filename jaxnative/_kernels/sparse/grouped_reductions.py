"""Softmax, products and norms over pools: sets of rows that need not be adjacent.

``pools`` gives each row's pool. A row whose number is ``count`` or more belongs to none.
"""

import functools
import math

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.derivatives import with_derivatives
from jaxnative._kernels.order.sorting import sort_order
from jaxnative._kernels.reduce.products import repaired
from jaxnative._kernels.reduce.segments import slopes
from jaxnative._kernels.sparse.coordinates import pick, put, total
from jaxnative._xla.cutting import known_at_least
from jaxnative._xla.storage import materialize


def _largest(x: Array, pools: Array, count: int) -> Array:
    table = jnp.full((count, *x.shape[1:]), -jnp.inf, x.dtype)
    return table.at[pools].max(x, mode="drop", wrap_negative_indices=False)


def _of_own_pool(table: Array, pools: Array, fill: int = 0) -> Array:
    """Like ``pick``. A gather is quicker with no mask, and slows what shares its loop."""
    if not known_at_least(pools.size - 2 * len(table), 0):  # Copying the table would cost more.
        return pick(table, pools, fill)
    spare = jnp.full((1, *table.shape[1:]), fill, table.dtype)
    longer = materialize(jnp.concatenate([table, spare]), beside=pools)
    return materialize(
        longer.at[jnp.where(pools < 0, len(table), pools)].get(
            mode="clip", wrap_negative_indices=False
        )
    )


def pool_totals(x: Array, pools: Array, count: int, fill: int = 0) -> Array:
    """Gives each row the sum of its pool, or ``fill`` if it has none."""
    return _of_own_pool(total(x, pools, count), pools, fill)


def pool_products(x: Array, pools: Array, count: int) -> Array:
    """The product of each pool of the elements of a vector."""

    def value(x: Array, pools: Array) -> Array:
        table = jnp.ones(count, x.dtype)
        products = table.at[pools].multiply(x, mode="drop", wrap_negative_indices=False)
        return repaired(products, lambda terms: total(terms, pools, count), x)

    def rule(tangent: Array, products: Array, x: Array, pools: Array) -> Array:
        # Sorted, the pools are segments, whose slopes hold at zeros too.
        order = sort_order(pools)
        offsets = jnp.pad(jnp.cumsum(total(jnp.ones_like(pools), pools, count)), (1, 0))
        one = jnp.ones((), x.dtype)
        by_pool = slopes("prod", products[:, None], pick(x, order)[:, None], offsets, one)
        return total(tangent * put(by_pool[:, 0], order, len(x)), pools, count)

    return with_derivatives(value, rule, None)(x, pools)


def pool_softmax(x: Array, pools: Array, count: int, log: bool) -> Array:
    shifted = x - _of_own_pool(_largest(lax.stop_gradient(x), pools, count), pools)
    weights = jnp.exp(shifted)
    sums = pool_totals(weights, pools, count, fill=1)
    return shifted - jnp.log(sums) if log else weights / sums


def pool_norms(sizes: Array, pools: Array, count: int, order: float | Array) -> Array:
    """The norm of each pool of magnitudes, or 0 for an empty one."""
    limits = (0, math.inf, -math.inf)
    if not isinstance(order, Array):
        norm = _limiting_norms if order in limits else _power_norms
        return norm(sizes, pools, count, order)
    branch = sum(jnp.where(order == limit, i, 0) for i, limit in enumerate(limits, start=1))
    branches = [lambda sizes: _power_norms(sizes, pools, count, order)]
    branches += [
        functools.partial(_limiting_norms, pools=pools, count=count, order=limit)
        for limit in limits
    ]
    result: Array = lax.switch(branch, branches, sizes)
    return result


def _is_occupied(sizes: Array, pools: Array, count: int) -> Array:
    return total(jnp.ones_like(sizes, bool), pools, count)


def _limiting_norms(sizes: Array, pools: Array, count: int, order: float | Array) -> Array:
    if order == 0:
        return total((sizes != 0).astype(jnp.int32), pools, count).astype(sizes.dtype)
    sign = math.copysign(1, order)

    def value(sizes: Array, pools: Array) -> Array:
        best = sign * _largest(sign * sizes, pools, count)
        return jnp.where(_is_occupied(sizes, pools, count), best, 0)

    def rule(tangent: Array, norms: Array, sizes: Array, pools: Array) -> Array:
        tied = ((sizes == pick(norms, pools)) | jnp.isnan(sizes)).astype(sizes.dtype)
        return total(tangent * (tied / pool_totals(tied, pools, count, fill=1)), pools, count)

    return with_derivatives(value, rule, None)(sizes, pools)


def _power_norms(sizes: Array, pools: Array, count: int, order: float | Array) -> Array:
    def value(sizes: Array, pools: Array, order: Array) -> Array:
        # Measured by the term that counts most, no power overflows or underflows.
        sign = jnp.sign(order)
        unit = sign * _largest(sign * sizes, pools, count)
        unit = jnp.where((unit > 0) & (unit < jnp.inf), unit, 1)
        norms = total((sizes / pick(unit, pools, 1)) ** order, pools, count) ** (1 / order) * unit
        return jnp.where(_is_occupied(sizes, pools, count), norms, 0)

    def rule(tangent: Array, norms: Array, sizes: Array, pools: Array, order: Array) -> Array:
        own = pick(norms, pools)
        flat = (sizes == 0) | (own == 0)
        ratio = jnp.where(flat, 1, sizes) / jnp.where(flat, 1, own)
        return total(tangent * jnp.where(flat, 0, ratio ** (order - 1)), pools, count)

    return with_derivatives(value, rule, None, None)(sizes, pools, jnp.asarray(order, sizes.dtype))
