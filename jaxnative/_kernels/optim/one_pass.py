"""Steps large parameters on CPU in one pass over memory, by any elementwise formula.

XLA's own loops write one array each. Here a loop for each leaf takes a short row of all its arrays
through the formula, in place, while the row is in the nearest cache. ``leaf`` defines the result.

The loops run side by side only if they share no buffer, so each has no scratch memory but its own
state, and that is kept in use until all have ended.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnative._core.dtypes import compute_dtype
from jaxnative._kernels.optim.formula import Arrays, Coefficients, Formula, Leaf
from jaxnative._kernels.optim.leaf import rounded_to_store, widened
from jaxnative._kernels.optim.scaling import times
from jaxnative._xla import whole_loops
from jaxnative._xla.cutting import is_on_one_device, known_at_least
from jaxnative._xla.loops import read

ROW = 64
# Each loop is compiled by itself, which a smaller leaf does not repay.
SMALLEST = 2**19
_LARGEST = 2**31 - 2 * ROW
# XLA's runtime calls on another core for about each 8 tasks that are ready, and on few in all.
_TASKS_A_CORE, _MOST_CORES = 8, 4
# One core in one pass at best keeps up with two in the plain passes, and in cache it does not.
_LEAD = 2


class _State(NamedTuple):
    """``staged`` holds a row of new values before they are rounded, if any is."""

    arrays: Arrays
    staged: Arrays
    start: Array
    goes_on: Array


def choose(formula: Formula, leaves: Sequence[Arrays], grads: Sequence[Array]) -> list[int]:
    """The indices of the leaves that one pass is faster for, in the order to start them."""
    large = [index for index, grad in enumerate(grads) if known_at_least(grad.size, SMALLEST)]
    if not (formula.elementwise and large):
        return []
    sizes = {index: grads[index].size for index in large if _can_loop(leaves[index], grads[index])}
    cores, total = whole_loops.core_count(), sum(sizes.values())
    chosen = sorted((i for i in sizes if sizes[i] * cores < _LEAD * total), key=sizes.__getitem__)
    if _LEAD * min(-(-len(chosen) // _TASKS_A_CORE), _MOST_CORES) < cores:
        return []
    # The largest starts first, and shares its core with the smallest.
    return chosen[-1:] + chosen[:-1]


def _can_loop(leaf: Arrays, grad: Array) -> bool:
    arrays = [grad, *leaf.values()]
    # A copy as integers pays only where the plain passes make copies too.
    if "compensation" not in leaf and any(map(_needs_integers, arrays)):
        return False
    is_real = all(x.dtype.itemsize > 1 and not jnp.iscomplexobj(x) for x in arrays)
    return is_real and len(leaf) > 1 and grad.size < _LARGEST and is_on_one_device(*arrays)


def update_in_one_pass(
    formula: Formula,
    leaves: Sequence[Arrays],
    grads: Sequence[Array],
    indices: Sequence[Array],
    c: Coefficients,
    own: Arrays,
    skip: Array | None,
) -> list[Arrays]:
    """The new ``leaves``. ``indices`` are their places in the vectors of ``own``."""
    numbers, layout = jax.tree.flatten(c.including(**own))
    proceeds = True if skip is None else ~skip
    columns = jnp.broadcast_arrays(*map(jnp.atleast_1d, (*numbers, proceeds)))
    table = jnp.stack([column.astype(c.lr.dtype) for column in columns], 1)
    lines = [read(table, index) for index in indices]
    firsts = [_first_state(leaf, line) for leaf, line in zip(leaves, lines, strict=True)]
    # Otherwise the largest leaf may start last, and run on alone.
    starts = whole_loops.ready_together(
        [(first._replace(arrays={}), line) for first, line in zip(firsts, lines, strict=True)]
    )
    stepped: list[Arrays] = []
    in_use = []
    for first, grad, (start, line) in zip(firsts, grads, starts, strict=True):
        state = start._replace(arrays=first.arrays)
        (arrays, *rest), line = whole_loops.as_one_kernel(
            _loop(formula, layout, state, _as_writable(grad.ravel()), line)
        )
        stepped.append({name: x.reshape(grad.shape) for name, x in arrays.items()})
        in_use += jax.tree.leaves((rest, line))
    stepped[0]["param"] = _touched(stepped[0]["param"], _zero_after(*in_use))
    return [jax.tree.map(_as_numbers, leaf) for leaf in stepped]


@jax.jit
def _first_state(arrays: Arrays, numbers: Array) -> _State:
    """Made from the leaf's own numbers, so that it is the leaf's own, and before any loop runs."""
    dtype = compute_dtype(arrays["param"].dtype)
    is_rounded = any(x.dtype != dtype for x in arrays.values())
    names = [name for name in arrays if name != "compensation" and is_rounded]
    # Longer than a row and each unlike the others, so that XLA writes into them where they are.
    staged = {name: jnp.full(ROW + 1, numbers[0] + k, dtype) for k, name in enumerate(names)}
    flat = {name: _as_writable(x.ravel()) for name, x in arrays.items()}
    return _State(flat, staged, _zero_after(numbers) - ROW, numbers[-1] != 0)


def _touched(x: Array, zero: Array) -> Array:
    """``x``, with its first element written again once ``zero`` is known."""
    x, corner = lax.optimization_barrier(x), [zero] * x.ndim
    return lax.dynamic_update_slice(x, lax.dynamic_slice(x, corner, [1] * x.ndim), corner)


@functools.partial(jax.jit, static_argnames=("formula", "layout"))
def _loop(
    formula: Formula, layout: Any, first: _State, grad: Array, numbers: Array
) -> tuple[_State, Array]:
    """``numbers`` are the leaves of the coefficients, and then whether to step at all.

    They are returned, for the caller to keep in use.
    """
    param_dtype, last_start = _as_numbers(first.arrays["param"]).dtype, grad.size - ROW
    dtype = compute_dtype(param_dtype)

    def evaluate(rows: Arrays, own_grad: Array, settled: Arrays, zero: Array) -> Leaf:
        picked = (_read(numbers, zero + k, 1)[0].astype(dtype) for k in range(layout.num_leaves))
        c = layout.unflatten(picked)
        own_grad = times(own_grad.astype(dtype), c.grad_factors)
        leaf = Leaf(widened(rows), own_grad, param_dtype, c, settled)
        formula.update(leaf, c)
        return leaf

    def advance(state: _State) -> _State:
        # Unlike a sum, a remainder is worked out once, in place, and not again in each operation.
        start = lax.rem(state.start + ROW, np.int32(2**31 - 1))
        arrays, staged, last = dict(state.arrays), dict(state.staged), start

        def rows_of(arrays: Arrays, zero: Array) -> Arrays:
            return {name: _read(x, start + zero) for name, x in arrays.items()}

        def store(name: str, value: Array, key: str, zero: Array) -> Array:
            # A last row that would overhang is moved back, onto elements that are done.
            is_done = start + zero - last_start > np.arange(ROW) if grad.size % ROW else None
            row = rounded_to_store(rows_of(arrays, zero), name, value, is_done)[key]
            arrays[key] = _write(arrays[key], row, start + zero)
            return arrays[key]

        # Each operation reads through an index that hangs on the last one's result. So they keep
        # their order, and have nothing in common that XLA would store.
        for position, name in enumerate(order):
            zero = _zero_after(last)
            if staged:
                settled = {key: _read(staged[key], zero) for key in order[:position]}
            else:
                settled = rows_of({key: arrays[key] for key in order[:position]}, zero)
            value = evaluate(rows_of(arrays, zero), _read(grad, start + zero), settled, zero)[name]
            if staged:
                last = staged[name] = _write(staged[name], value, zero)
            else:
                last = store(name, value, name, zero)
        for key in arrays if staged else ():
            zero, name = _zero_after(last), "param" if key == "compensation" else key
            last = store(name, _read(staged[name], zero), key, zero)
        return _State(arrays, staged, start, start < last_start)

    order = evaluate(
        jax.tree.map(_as_numbers, first.arrays), _as_numbers(grad), {}, jnp.int32(0)
    ).assigned
    end = lax.while_loop(lambda state: state.goes_on, advance, first)
    return end, lax.optimization_barrier(numbers)


def _read(x: Array, start: Array, length: int = ROW) -> Array:
    return _as_numbers(lax.dynamic_slice(x, [start], [length], allow_negative_indices=False))


def _write(x: Array, row: Array, start: Array) -> Array:
    return lax.dynamic_update_slice(x, _as_writable(row), [start], allow_negative_indices=False)


def _as_writable(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.uint16) if _needs_integers(x) else x


def _needs_integers(x: Array) -> bool:
    return x.dtype == jnp.bfloat16 and not whole_loops.writes_bfloat16_in_place()


def _as_numbers(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.bfloat16) if x.dtype == jnp.uint16 else x


def _zero_after(*arrays: Array) -> Array:
    """0, which XLA cannot know before these are written, and LLVM knows at once."""
    firsts = (lax.index_in_dim(x, 0, keepdims=False) if x.ndim else x for x in arrays)
    floats = (x.astype(jnp.float32) for x in firsts)
    return functools.reduce(lax.bitwise_or, (x < x for x in floats)).astype(jnp.int32)
