"""Recurrent cells, and a layer that scans one over time.

A state is a tuple of arrays in the compute dtype, the first of which is the output.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.dtypes import DType, widen
from jaxnative._kernels.nn.layers import project

State = tuple[Array, ...]


class Cell(NamedTuple):
    """``update(from_input, from_hidden, state)`` gives the next state.

    The two projections each hold ``gates`` parts of the hidden size.
    """

    update: Callable[[Array, Array, State], State]
    gates: int
    states: int = 1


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
GRU = Cell(_gru, gates=3)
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

    def advance(state: State, given: tuple[Array, Array | None]) -> tuple[State, Array]:
        from_input, is_real = given
        new = step(cell, wide, from_input, state, dtype)
        if is_real is not None:
            new = tuple(jnp.where(is_real, *pair) for pair in zip(new, state, strict=True))
        return new, new[0]

    # The loop's state must be sharded from the start as the input will make it.
    state = tuple(jnp.where(jnp.zeros_like(projected[0, :, :1], bool), 0, each) for each in state)
    return lax.scan(advance, state, (projected, real), reverse=reverse)
