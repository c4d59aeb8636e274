"""Cumulative sums, products, extremes and log-sums along one axis."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._kernels.order.sorting import position_dtype
from jaxnative._kernels.reduce.extremes import extreme_keys
from jaxnative._xla.cutting import CUTTABLE, can_slice, known_at_least
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.storage import materialize

# Fewer elements do not repay the compilation of a loop for each level of a tree.
_FEWEST_FOR_A_TREE = 1 << 15
_MANY_ROWS = 128


def _scan(
    name: str, native: Callable[..., Array], combine: Callable[[Array, Array], Array]
) -> Callable[[Array, int], Array]:
    """On CPU, XLA's own scans do several times the work of a tree."""
    tree = Variant(
        functools.partial(lax.associative_scan, combine),
        {
            f"{_FEWEST_FOR_A_TREE} elements": lambda x, axis: known_at_least(
                x.size, _FEWEST_FOR_A_TREE
            ),
            "an axis that is fixed and not sharded": can_slice,
        },
    )
    kernel = Kernel(name, native, cpu=tree)
    return lambda x, axis: kernel(x, axis=axis)


running_sum = _scan("cumsum", lax.cumsum, lax.add)
running_product = _scan("cumprod", lax.cumprod, lax.mul)
running_max = _scan("cummax", lax.cummax, lax.max)


def last_extreme_so_far(x: Array, axis: int, largest: bool) -> Array:
    """For each element, the position of the last maximum or minimum up to it. NaN wins."""
    return _last_max_so_far(extreme_keys(lax.stop_gradient(x), largest), axis=axis)


def _by_two_scans(keys: Array, axis: int) -> Array:
    positions = lax.broadcasted_iota(position_dtype(keys.shape[axis]), keys.shape, axis)
    return running_max(jnp.where(keys == running_max(keys, axis), positions, 0), axis)


def _all_rows_in_step(keys: Array, axis: int) -> Array:
    """One pass, whose vectors run across the rows."""
    columns = materialize(jnp.moveaxis(keys, axis, 0))
    positions = lax.iota(position_dtype(len(columns)), len(columns))

    def advance(best: tuple[Array, Array], new: tuple[Array, Array]) -> Any:
        best = jnp.maximum(new[0], best[0]), jnp.where(new[0] >= best[0], new[1], best[1])
        return best, best[1]

    start = columns[0], jnp.zeros_like(columns[0], positions.dtype)
    return jnp.moveaxis(lax.scan(advance, start, (columns, positions))[1], 0, axis)


def _has_many_rows(keys: Array, axis: int) -> bool:
    return can_slice(keys) and keys.size >= max(_FEWEST_FOR_A_TREE, _MANY_ROWS * keys.shape[axis])


_last_max_so_far = Kernel(
    "running_argmax",
    _by_two_scans,
    cpu=Variant(_all_rows_in_step, {f"many rows, and {CUTTABLE}": _has_many_rows}),
)


class _LogSum(NamedTuple):
    """``peak + log1p(excess)``. Kept apart, a large peak does not round the gradient's weights."""

    peak: Array
    excess: Array

    def total(self) -> Array:
        return self.peak + jnp.log1p(self.excess)


def _term(x: Array) -> _LogSum:
    return _LogSum(x, jnp.zeros_like(x))


def _log_add(a: _LogSum, b: _LogSum) -> _LogSum:
    """Unlike JAX's, it has a finite gradient at two ``-inf``, and leaves the phase unwrapped."""
    pick = functools.partial(jnp.where, a.peak.real < b.peak.real)
    high, low = jax.tree.map(pick, (b, a), (a, b))
    gap = jnp.where(jnp.isinf(high.peak) & (low.peak == high.peak), 0, low.peak - high.peak)
    return _LogSum(high.peak, high.excess + (1 + low.excess) * jnp.exp(gap))


def running_logsumexp(x: Array, axis: int) -> Array:
    def step(total: Array, x: Array) -> tuple[Array, Array]:
        total = _log_add(_term(total), _term(x)).total()
        return total, total

    if jnp.iscomplexobj(x):
        # The multiple of 2 pi in each phase depends on the order, so take PyTorch's.
        start = jnp.full_like(jnp.sum(x, axis), -jnp.inf)
        return jnp.moveaxis(lax.scan(step, start, jnp.moveaxis(x, axis, 0))[1], 0, axis)
    if not can_slice(x, axis):
        return lax.cumlogsumexp(x, axis)
    sums: _LogSum = lax.associative_scan(_log_add, _term(x), axis=axis)
    return sums.total()
