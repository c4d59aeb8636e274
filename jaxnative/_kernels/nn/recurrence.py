"""Recurrent cells, and a layer that scans one over time.

A state is a tuple of arrays in the compute dtype, the first of which is the output.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import DType, widen
from jaxnative._core.settings import own_settings
from jaxnative._kernels.linalg.products import accumulating, matrix_product
from jaxnative._kernels.nn.layers import project
from jaxnative._xla.cutting import may_cut
from jaxnative._xla.platforms import on_cpu
from jaxnative._xla.storage import is_large, stored

State = tuple[Array, ...]


class Cell(NamedTuple):
    """``update(from_input, from_hidden, state)`` gives the next state.

    The two projections each hold ``gates`` parts of the hidden size. If ``adds``, only their sum
    counts.
    """

    update: Callable[[Array, Array, State], State]
    gates: int
    states: int = 1
    adds: bool = True


class Weights(NamedTuple):
    """One direction of one layer, in PyTorch's order. ``w_hr`` projects an LSTM's output."""

    w_ih: Array
    w_hh: Array
    b_ih: Array | None = None
    b_hh: Array | None = None
    w_hr: Array | None = None


def _lstm(from_input: Array, from_hidden: Array, state: State) -> State:
    admit, keep, candidate, show = jnp.split(from_input + from_hidden, 4, -1)
    memory = lax.logistic(keep) * state[1] + lax.logistic(admit) * jnp.tanh(candidate)
    return lax.logistic(show) * jnp.tanh(memory), memory


def _gru(from_input: Array, from_hidden: Array, state: State) -> State:
    x, h = jnp.split(from_input, 3, -1), jnp.split(from_hidden, 3, -1)
    reset, keep = lax.logistic(x[0] + h[0]), lax.logistic(x[1] + h[1])
    candidate = jnp.tanh(x[2] + reset * h[2])
    return (candidate + keep * (state[0] - candidate),)


LSTM = Cell(_lstm, gates=4, states=2)
GRU = Cell(_gru, gates=3, adds=False)
TANH = Cell(lambda x, h, state: (jnp.tanh(x + h),), gates=1)
RELU = Cell(lambda x, h, state: (jnp.where(x + h <= 0, 0, x + h),), gates=1)


def step(cell: Cell, weights: Weights, from_input: Array, state: State, dtype: DType) -> State:
    """The next state of a layer of ``dtype``, from the input's projection."""
    from_hidden = project(state[0], weights.w_hh, weights.b_hh, dtype)
    output, *rest = cell.update(from_input, from_hidden, state)
    return (output if weights.w_hr is None else project(output, weights.w_hr, None, dtype), *rest)


def scan_layer(
    cell: Cell, weights: Weights, x: Array, state: State, real: Array | None, reverse: bool
) -> tuple[State, Array]:
    """The last state and every output, for ``x`` of shape ``[time, batch, features]``.

    Where ``real``, of shape ``[time, batch, 1]``, is False, the state stands still.
    """
    # One large product is faster than one in each step.
    projected = project(x, weights.w_ih, weights.b_ih)
    # A gradient that each step adds to must not be rounded each time.
    dtype, wide = weights.w_hh.dtype, jax.tree.map(widen, weights)

    def plain(projected: Array, state: State, wide: Weights) -> tuple[State, Array]:
        def advance(state: State, given: tuple[Array, Array | None]) -> tuple[State, Array]:
            new = _if_real(given[1], step(cell, wide, given[0], state, dtype), state)
            return new, new[0]

        return lax.scan(advance, state, (projected, real), reverse=reverse)

    def tuned(projected: Array, state: State, wide: Weights) -> tuple[State, Array]:
        bias = jnp.zeros_like(wide.w_hh[:, 0]) if wide.b_hh is None else wide.b_hh
        operands = projected, wide.w_hh, bias, state
        # A loop's state must vary over the same axes of a shard_map from the start.
        one = math.prod(jnp.ones_like(x, shape=()) for x in jax.tree.leaves(operands))
        return _scan(cell, reverse, *jax.tree.map(lambda x: x * one, operands), real)[:2]

    # The loop's state must be sharded from the start as the input will make it.
    state = tuple(jnp.where(jnp.zeros_like(projected[0, :, :1], bool), 0, each) for each in state)
    if weights.w_hr is None and is_large(weights.w_hh) and may_cut(x):
        return on_cpu(tuned, plain, projected, state, wide)
    return plain(projected, state, wide)


def _if_real(is_real: Array | None, new: State, old: State) -> State:
    if is_real is None:
        return new
    return tuple(jnp.where(is_real, *pair) for pair in zip(new, old, strict=True))


def _mixed(cell: Cell, from_input: Array, from_hidden: Array) -> tuple[Array, ...]:
    """As few arrays as the cell needs of its projections."""
    return (from_input + from_hidden,) if cell.adds else (from_input, from_hidden)


def _updated(cell: Cell, is_real: Array | None, mixed: tuple[Array, ...], state: State) -> State:
    from_hidden = jnp.zeros_like(mixed[0]) if cell.adds else mixed[1]
    return _if_real(is_real, cell.update(mixed[0], from_hidden, state), state)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _scan(
    cell: Cell,
    reverse: bool,
    projected: Array,
    weight: Array,
    bias: Array,
    state: State,
    real: Array | None,
) -> tuple[State, Array, Any]:
    """The last state, every output, and what each step's update read.

    XLA rearranges the right factor of each product, so the weight is the left one, in reverse mode
    too. The barriers keep it there.
    """

    def advance(state: State, given: tuple[Array, Array | None]) -> tuple[State, Any]:
        from_hidden = lax.optimization_barrier(matrix_product(weight, state[0].T)).T + bias
        mixed = stored(_mixed(cell, given[0], from_hidden))
        new = _updated(cell, given[1], mixed, state)
        return new, (new[0], (mixed, state))

    last, (outputs, read) = lax.scan(advance, state, (projected, real), reverse=reverse)
    return last, outputs, read


@_scan.defjvp
@own_settings()
def _scan_jvp(cell: Cell, reverse: bool, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """In reverse mode the weight's gradient is one large product, and no sum over the steps."""
    _, weight, _, _, real = primals
    by_projected, by_weight, by_bias, by_state, _ = tangents
    result = _scan(cell, reverse, *primals)
    (mixed, states), transposed = result[2], stored(weight.T)
    given = _mixed(cell, by_projected, project(states[0], by_weight, by_bias))
    by_columns = functools.partial(jnp.tensordot, axes=(0, 0))

    def advance(change: State, step: Any) -> tuple[State, Any]:
        (*others, last), is_real, *read = step
        columns = lax.optimization_barrier(change[0].T)
        from_hidden = accumulating(by_columns, transposed, columns).T
        changes = (*others, last + from_hidden), change
        # The gates cost less to compute again than to keep.
        update = jax.checkpoint(functools.partial(_updated, cell, is_real), prevent_cse=False)
        new = jax.jvp(update, tuple(read), changes)[1]
        return new, (new[0], changes)

    last, (outputs, read) = lax.scan(
        advance, by_state, (given, real, mixed, states), reverse=reverse
    )
    return result, (last, outputs, read)
