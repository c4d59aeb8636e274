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
from jaxnative._kernels.linalg.products import matrix_product
from jaxnative._kernels.nn.layers import project
from jaxnative._xla.cutting import CUTTABLE, can_slice
from jaxnative._xla.dispatch import Kernel, Variant
from jaxnative._xla.linear_maps import with_transpose
from jaxnative._xla.loops import read, write
from jaxnative._xla.storage import is_large, materialize

_MOST_CACHED = 1 << 21
_FEWEST_TO_TRANSPOSE = 8
# Only without the gradient, whose loops would then copy the array that they write in place.
_UNROLLED_STEPS = 4

State = tuple[Array, ...]
_Operands = tuple[Array, Array, Array, State]
"""The input's projections, the weight and the bias of the state's, and the first state."""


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


class _Saved(NamedTuple):
    """What a layer's derivative reads: each step's ``gates``, and the ``states`` before each."""

    operands: _Operands
    real: Array | None
    gates: State
    states: State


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
    # A gradient that each step adds to must not be rounded each time.
    dtype, wide = weights.w_hh.dtype, jax.tree.map(widen, weights)
    if cell.adds and weights.b_ih is not None:  # Adding it in the steps saves a pass.
        wide = wide._replace(b_ih=None, b_hh=wide.b_hh + wide.b_ih)
    # One large product is faster than one in each step.
    projected = project(x, weights.w_ih, wide.b_ih)

    # The loop's state must be sharded from the start as the input will make it.
    state = tuple(jnp.where(jnp.zeros_like(projected[0, :, :1], bool), 0, each) for each in state)
    return _recur(projected, state, wide, real, cell=cell, reverse=reverse, dtype=dtype)


def _step_by_step(
    projected: Array,
    state: State,
    weights: Weights,
    real: Array | None,
    cell: Cell,
    reverse: bool,
    dtype: DType,
) -> tuple[State, Array]:
    def advance(state: State, given: tuple[Array, Array | None]) -> tuple[State, Array]:
        new = _if_real(given[1], step(cell, weights, given[0], state, dtype), state)
        return new, new[0]

    return lax.scan(advance, state, (projected, real), reverse=reverse)


def _with_own_gradient(
    projected: Array, state: State, weights: Weights, real: Array | None, **options: Any
) -> tuple[State, Array]:
    bias = jnp.zeros_like(weights.w_hh[:, 0]) if weights.b_hh is None else weights.b_hh
    operands = projected, weights.w_hh, bias, state
    # A loop's state must vary over the same axes of a shard_map from the start.
    one = math.prod(jnp.ones_like(x, shape=()) for x in jax.tree.leaves(operands))
    operands = jax.tree.map(lambda x: x * one, operands)
    return _scan(options["cell"], options["reverse"], operands, real)


def _is_large_and_simple(
    projected: Array, state: State, weights: Weights, *_: Any, **__: Any
) -> bool:
    return weights.w_hr is None and is_large(weights.w_hh) and can_slice(projected)


_recur = Kernel(
    "recurrence",
    _step_by_step,
    cpu=Variant(
        _with_own_gradient, {f"a large weight, no projection, and {CUTTABLE}": _is_large_and_simple}
    ),
)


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


def _times(weight: Array, rows: Array) -> Array:
    """``rows @ weight.T``. XLA rearranges the right factor in each step, so that is ``rows``."""
    product: Array = lax.optimization_barrier(matrix_product(weight, rows.T))
    return product.T


def _state_projector(weight: Array, projected: Array) -> Callable[[Array], Array]:
    """``rows @ weight.T``, for each step of ``projected``."""
    if weight.size > _MOST_CACHED or min(projected.shape[:2]) < _FEWEST_TO_TRANSPOSE:
        return functools.partial(_times, weight)
    # Rearranging a weight that fits the cache in each step costs less than transposing the result.
    return functools.partial(matrix_product, b=materialize(weight.T))


def _row(arrays: State, time: Array) -> State:
    return tuple(read(x, time) for x in arrays)


def _with_row(arrays: State, time: Array, row: State) -> State:
    return tuple(write(x, new, time) for x, new in zip(arrays, row, strict=True))


def _forward(
    cell: Cell, reverse: bool, operands: _Operands, real: Array | None
) -> tuple[State, Array]:
    projected, weight, bias, state = operands
    project_state = _state_projector(weight, projected)

    def advance(state: State, given: tuple[Array, Array | None]) -> tuple[State, Array]:
        mixed = materialize(_mixed(cell, given[0], project_state(state[0]) + bias))
        new = _updated(cell, given[1], mixed, state)
        return new, new[0]

    return lax.scan(advance, state, (projected, real), reverse=reverse, unroll=_UNROLLED_STEPS)


_scan = jax.custom_jvp(_forward, nondiff_argnums=(0, 1))


@_scan.defjvp
@own_settings()
def _scan_jvp(cell: Cell, reverse: bool, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """One array holds the projections, then the gates' inputs, and then their gradients.

    The weight's gradient is one large product, and no sum over the steps.
    """
    operands, real = primals
    projected, weight, bias, first = operands
    times = lax.iota(jnp.int32, len(projected))
    project_state = _state_projector(weight, projected)

    def advance(carried: tuple[State, State], given: Any) -> Any:
        (state, kept), (time, is_real) = carried, given
        mixed = materialize(_mixed(cell, _row(kept, time)[0], project_state(state[0]) + bias))
        new = _updated(cell, is_real, mixed, state)
        return (new, _with_row(kept, time, mixed)), (new[0], state)

    start = first, (projected,) * (1 if cell.adds else 2)
    (last, kept), (outputs, states) = lax.scan(advance, start, (times, real), reverse=reverse)

    @own_settings()
    def push(at: _Saved, changes: _Operands) -> Any:
        return jax.jvp(lambda x: _forward(cell, reverse, x, at.real), [at.operands], [changes])[1]

    result, saved = (last, outputs), _Saved(operands, real, kept, states)
    pull = functools.partial(_backward, cell, reverse)
    return result, with_transpose(
        push, push, pull=pull, at=saved, tangents=tangents[0], like=result
    )


@own_settings()
def _backward(
    cell: Cell, reverse: bool, saved: _Saved, cotangents: tuple[State, Array]
) -> _Operands:
    (_, weight, bias, _), real, kept, states = saved
    # Rearranging a weight that fits the cache in each step costs less than the transposes.
    transposed = None if weight.size <= _MOST_CACHED else materialize(weight.T)

    def times_weight(rows: Array) -> Array:
        return matrix_product(rows, weight) if transposed is None else _times(transposed, rows)

    def retreat(carried: tuple[State, State], given: Any) -> Any:
        (by_new, kept), (time, is_real, state, by_output) = carried, given
        # The gates cost less to compute again than to keep.
        update = functools.partial(_updated, cell, is_real)
        _, pull_update = jax.vjp(update, materialize(_row(kept, time)), state)
        by_mixed, by_state = pull_update((by_new[0] + by_output, *by_new[1:]))
        by_mixed = materialize(by_mixed)
        by_state = by_state[0] + times_weight(by_mixed[-1]), *by_state[1:]
        return (by_state, _with_row(kept, time, by_mixed)), None

    given = lax.iota(jnp.int32, len(kept[0])), real, states, cotangents[1]
    (by_first, by_mixed), _ = lax.scan(retreat, (cotangents[0], kept), given, reverse=not reverse)
    _, pull_product = jax.vjp(functools.partial(project, states[0]), weight, bias)
    by_weight, by_bias = pull_product(by_mixed[-1])
    return by_mixed[0], by_weight, by_bias, by_first
