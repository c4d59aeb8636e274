"""Single steps of the recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jax import Array

from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, check_kind, check_same_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.types import Tensor
from jaxnative._kernels.nn.layers import project
from jaxnative._kernels.nn.recurrence import GRU, LSTM, RELU, TANH, Cell, State, Weights, step
from jaxnative.ops._nn.layer_checks import given


def checked_state(cell: Cell, input: Array, hx: Any, leading: tuple[int | str, ...]) -> State:
    """``hx`` in the compute dtype. Its arrays have the ``leading`` sizes and one more."""
    state = tuple(hx) if cell.states > 1 and isinstance(hx, tuple | list) else (hx,)
    if len(state) != cell.states or not all(isinstance(each, Array) for each in state):
        raise TypeError(f"hx must be {'two arrays' if cell.states > 1 else 'an array'}, got {hx}")
    check_kind(Kind.FLOAT, input=input)
    for each in state:
        check_same_dtype(input=input, hx=each)
        check_shape((*leading, "hidden_size"), hx=each)
    return tuple(map(widen, state))


def check_weights(cell: Cell, weights: Weights, input: Array, features: int, state: State) -> None:
    """Refuses weights that do not lead from ``features`` and ``state`` to another such state."""
    output, hidden = state[0].shape[-1], state[-1].shape[-1]
    check_same_dtype(input=input, **given(**weights._asdict()))
    check_shape((cell.gates * hidden, features), w_ih=weights.w_ih)
    check_shape((cell.gates * hidden, output), w_hh=weights.w_hh)
    check_shape((cell.gates * hidden,), **given(b_ih=weights.b_ih, b_hh=weights.b_hh))
    check_shape((output, hidden), **given(w_hr=weights.w_hr))


def _step(cell: Cell, input: Array, hx: Any, weights: Weights) -> State:
    check_shape(("batch", "input_size"), input=input)
    state = checked_state(cell, input, hx, input.shape[:1])
    check_shape(state[0].shape, hx=state[-1])
    check_weights(cell, weights, input, input.shape[1], state)
    new = step(cell, weights, project(input, weights.w_ih, weights.b_ih), state, input.dtype)
    return tuple(each.astype(input.dtype) for each in new)


@op
def lstm_cell(
    input: Tensor,
    hx: Sequence[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> tuple[Array, ...]:
    """The next ``(h, c)`` of an LSTM, from ``input`` of shape ``[batch, input_size]``.

    Args:
        hx: ``(h, c)``, each ``[batch, H]``.
        w_ih: ``[4H, input_size]``: the rows for the input, forget, cell and output gates.
        w_hh: ``[4H, H]``. Both biases are ``[4H]``.

    >>> x, weight = jnp.ones((1, 1)), jnp.zeros((4, 1))
    >>> ops.lstm_cell(x, (x, x), weight, weight)[1]
    Array([[0.5]], dtype=float32)
    """
    return _step(LSTM, input, hx, Weights(w_ih, w_hh, b_ih, b_hh))


@op
def gru_cell(
    input: Tensor,
    hx: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Array:
    """The next state of a GRU, from ``input`` of shape ``[batch, input_size]``.

    Args:
        hx: ``[batch, H]``.
        w_ih: ``[3H, input_size]``: the rows for the reset gate, the update gate and the new state.
        w_hh: ``[3H, H]``. The reset gate multiplies its product with ``hx``, and ``b_hh`` too.

    >>> x, weight = jnp.ones((1, 1)), jnp.zeros((3, 1))
    >>> ops.gru_cell(x, x, weight, weight)
    Array([[0.5]], dtype=float32)
    """
    return _step(GRU, input, hx, Weights(w_ih, w_hh, b_ih, b_hh))[0]


@op
def rnn_tanh_cell(
    input: Tensor,
    hx: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Array:
    """``tanh(input @ w_ih.T + b_ih + hx @ w_hh.T + b_hh)``, with a row for each sample.

    >>> x = jnp.ones((1, 1))
    >>> ops.rnn_tanh_cell(x, x, x, -x)
    Array([[0.]], dtype=float32)
    """
    return _step(TANH, input, hx, Weights(w_ih, w_hh, b_ih, b_hh))[0]


@op
def rnn_relu_cell(
    input: Tensor,
    hx: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Array:
    """``relu(input @ w_ih.T + b_ih + hx @ w_hh.T + b_hh)``, with a row for each sample.

    >>> x = jnp.ones((1, 1))
    >>> ops.rnn_relu_cell(x, x, x, 2 * x)
    Array([[3.]], dtype=float32)
    """
    return _step(RELU, input, hx, Weights(w_ih, w_hh, b_ih, b_hh))[0]
