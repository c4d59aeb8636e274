"""Stacks of recurrent layers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax.numpy as jnp
from jax import Array

from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_shape
from jaxnative._core.dtypes import Kind, check_kind
from jaxnative._core.errors import F
from jaxnative._core.op import op
from jaxnative._core.types import Scalar, Static, Tensor, Tree
from jaxnative._core.value_checks import require_or_mark
from jaxnative._kernels.indexing.places import slices_at
from jaxnative._kernels.nn.dropping import Dropout
from jaxnative._kernels.nn.recurrence import GRU, LSTM, RELU, TANH, Cell, State, Weights, scan_layer
from jaxnative._xla.meshes import on_batch_shards
from jaxnative.ops._nn.optional_dropout import checked_dropout, needed_key
from jaxnative.ops._nn.recurrent.cells import check_weights, checked_state


class _Stack(NamedTuple):
    cell: Cell
    has_biases: bool
    num_layers: int
    bidirectional: bool
    batch_first: bool
    padded: bool

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    def weights(self, params: Sequence[Array], input: Array, state: State) -> list[Weights]:
        """Checks ``params``, and groups them for each direction of each layer."""
        projects = state[0].shape != state[-1].shape
        names = ["w_ih", "w_hh", *["b_ih", "b_hh"] * self.has_biases, *["w_hr"] * projects]
        count = self.num_layers * self.directions
        if self.num_layers < 1 or len(params) != count * len(names):
            raise ValueError(
                f"params must hold {', '.join(names)} for each direction of {self.num_layers} "
                f"layers, of which there must be one or more; got {len(params)} arrays"
            )
        remaining = iter(params)
        groups = [Weights(**{name: next(remaining) for name in names}) for _ in range(count)]
        for index, group in enumerate(groups):
            is_first = index < self.directions
            features = input.shape[-1] if is_first else self.directions * state[0].shape[-1]
            check_weights(self.cell, group, input, features, state)
        return groups

    def scan(
        self,
        groups: list[Weights],
        x: Array,
        state: State,
        real: Array | None,
        drop: Dropout | None,
    ) -> tuple[Array, list[Array]]:
        """The last layer's outputs, and the last states of all."""
        if x.shape[0] == 0:
            raise ValueError("input must have at least one step in time, got none")
        finals = []
        for layer in range(self.num_layers):
            if layer and drop is not None:
                x = drop.part(layer).drop(x) / drop.divisor
            outputs = []
            for reverse in (False, True)[: self.directions]:
                index = layer * self.directions + reverse
                first = tuple(each[index : index + 1] for each in state)
                run = functools.partial(self._scan_one, reverse)
                final, output = on_batch_shards(run, (x, first, real), groups[index], axis=1)
                finals.append(final)
                outputs.append(output)
            x = jnp.concatenate(outputs, -1)
        return x, [jnp.concatenate(parts) for parts in zip(*finals, strict=True)]

    def _scan_one(self, reverse: bool, batch: Any, weights: Weights) -> tuple[State, Array]:
        """One direction of one layer. The states have a leading 1, so each batch is in axis 1."""
        x, first, real = batch
        last, output = scan_layer(self.cell, weights, x, tuple(s[0] for s in first), real, reverse)
        return tuple(each[None] for each in last), output


def _packed_rows(data: Array, batch_sizes: Array, batch: int, padded: bool) -> Array:
    """The row of each time and sequence, or one past the last."""
    check_kind(Kind.INTEGER, batch_sizes=batch_sizes)
    check_shape(("time",), batch_sizes=batch_sizes)
    rows, ends = data.shape[0], jnp.cumsum(batch_sizes)
    before = jnp.append(batch, batch_sizes)[:-1]
    falls = (batch_sizes >= (0 if padded else 1)) & (batch_sizes <= before)
    fits = jnp.sum(batch_sizes) <= rows if padded else jnp.sum(batch_sizes) == rows
    rest = f"to 0 or more, and add up to at most {rows}"
    rest = rest if padded else f"to 1 or more, and add up to {rows}"
    valid = jnp.all(falls) & (jnp.sum(batch_sizes[:1]) == batch) & fits
    require_or_mark(valid, f"batch_sizes must fall from {batch} {rest}")
    sequence = jnp.arange(batch)
    row = jnp.where(sequence < batch_sizes[:, None], (ends - batch_sizes)[:, None] + sequence, rows)
    return row


@compiled
def _run(
    stack: Static[_Stack],
    input: Tensor,
    batch_sizes: Tensor | None,
    hx: Tree,
    params: Sequence[Tensor],
    dropout: Scalar,
    key: Array | None,
) -> tuple[Array, ...]:
    count = stack.num_layers * stack.directions
    drop = checked_dropout("dropout", dropout, key, input.dtype)
    if batch_sizes is None:
        check_shape(("time", "batch", "input_size"), input=input)
        x = input.swapaxes(0, 1) if stack.batch_first else input
        state = checked_state(stack.cell, input, hx, (count, x.shape[1]))
        output, finals = stack.scan(stack.weights(params, input, state), x, state, None, drop)
        results = [output.swapaxes(0, 1) if stack.batch_first else output, *finals]
    else:
        check_shape(("rows", "input_size"), input=input)
        state = checked_state(stack.cell, input, hx, (count, "batch"))
        check_shape((*state[0].shape[:2], "hidden_size"), hx=state[-1])
        row = _packed_rows(input, batch_sizes, state[0].shape[1], stack.padded)
        x, real = slices_at(input.shape, {0: row}).read(input, 0), row[..., None] < input.shape[0]
        output, finals = stack.scan(stack.weights(params, input, state), x, state, real, drop)
        packed = jnp.zeros((input.shape[0], output.shape[-1]), output.dtype)
        packed = slices_at(packed.shape, {0: row}).add(packed, output)
        results = [packed, *finals]
    return tuple(each.astype(input.dtype) for each in results)


def _key(dropout: Scalar, train: bool, key: Array | None) -> Array | None:
    return needed_key("dropout", dropout, key) if train else None


def _takes_packed(layer: F) -> F:
    """Lets ``batch_sizes`` come second, as in PyTorch's other overload."""

    @functools.wraps(layer)
    def call(*args: Any, **kwargs: Any) -> Any:
        is_shifted = len(args) > 3 and isinstance(args[3], list | tuple)
        if is_shifted or kwargs.keys() & ("input", "hx", "params")[1 : len(args)]:
            return layer(args[0], *args[2:], batch_sizes=args[1], **kwargs)
        return layer(*args, **kwargs)

    return cast(F, call)


@op(jit=False, aliases={"data": "input"})
@_takes_packed
def lstm(
    input: Tensor,
    hx: Sequence[Tensor],
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: Scalar,
    train: bool,
    bidirectional: bool,
    batch_first: bool = False,
    *,
    batch_sizes: Tensor | None = None,
    padded: bool = False,
    key: Array | None = None,
) -> tuple[Array, ...]:
    """Runs layers of ``lstm_cell`` over time. Returns the outputs, and the last ``h`` and ``c``.

    Args:
        input: ``[time, batch, input_size]``, or with ``batch_first`` the other way round.
        hx: ``(h, c)``, each ``[num_layers * directions, batch, size]``. If ``h`` has another size
            than ``c``, each layer projects its output with a ``w_hr``.
        params: For each direction of each layer ``w_ih`` and ``w_hh``, then ``b_ih`` and ``b_hh``
            if it ``has_biases``, then any ``w_hr``: the order of ``nn.LSTM.parameters()``.
        dropout: Applies between layers, if ``train`` is True, and then needs the PRNG ``key``.
        bidirectional: Whether each layer also runs backward, and joins the two outputs.
        batch_sizes: With these, ``input`` and the outputs are the ``data`` of a
            ``PackedSequence``. As in PyTorch, they may be given second, after ``input``.
        padded: Whether ``batch_sizes`` may end in zeros, and ``input`` have rows to spare, whose
            outputs are 0. Then sequences of other lengths do not compile anew. Not in PyTorch.

    >>> x, weight = jnp.ones((2, 1, 1)), jnp.zeros((4, 1))
    >>> ops.lstm(x, (x[:1], x[:1]), [weight, weight], False, 1, 0.0, False, False, False)[2]
    Array([[[0.25]]], dtype=float32)
    """
    stack = _Stack(LSTM, has_biases, num_layers, bidirectional, batch_first, padded)
    return _run(stack, input, batch_sizes, hx, params, dropout, _key(dropout, train, key))


@op(jit=False, aliases={"data": "input"})
@_takes_packed
def gru(
    input: Tensor,
    hx: Tensor,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: Scalar,
    train: bool,
    bidirectional: bool,
    batch_first: bool = False,
    *,
    batch_sizes: Tensor | None = None,
    padded: bool = False,
    key: Array | None = None,
) -> tuple[Array, ...]:
    """Like ``lstm``, with ``gru_cell``. Returns the outputs and the last state.

    >>> x, weight = jnp.ones((2, 1, 1)), jnp.zeros((3, 1))
    >>> ops.gru(x, x[:1], [weight, weight], False, 1, 0.0, False, False, False)[0].ravel()
    Array([0.5 , 0.25], dtype=float32)
    """
    stack = _Stack(GRU, has_biases, num_layers, bidirectional, batch_first, padded)
    return _run(stack, input, batch_sizes, hx, params, dropout, _key(dropout, train, key))


@op(jit=False, aliases={"data": "input"})
@_takes_packed
def rnn_tanh(
    input: Tensor,
    hx: Tensor,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: Scalar,
    train: bool,
    bidirectional: bool,
    batch_first: bool = False,
    *,
    batch_sizes: Tensor | None = None,
    padded: bool = False,
    key: Array | None = None,
) -> tuple[Array, ...]:
    """Like ``lstm``, with ``rnn_tanh_cell``. Returns the outputs and the last state.

    >>> x, weight = jnp.ones((1, 1, 1)), jnp.ones((1, 1))
    >>> ops.rnn_tanh(x, x, [weight, -weight], False, 1, 0.0, False, False, False)[1]
    Array([[[0.]]], dtype=float32)
    """
    stack = _Stack(TANH, has_biases, num_layers, bidirectional, batch_first, padded)
    return _run(stack, input, batch_sizes, hx, params, dropout, _key(dropout, train, key))


@op(jit=False, aliases={"data": "input"})
@_takes_packed
def rnn_relu(
    input: Tensor,
    hx: Tensor,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: Scalar,
    train: bool,
    bidirectional: bool,
    batch_first: bool = False,
    *,
    batch_sizes: Tensor | None = None,
    padded: bool = False,
    key: Array | None = None,
) -> tuple[Array, ...]:
    """Like ``lstm``, with ``rnn_relu_cell``. Returns the outputs and the last state.

    >>> x, weight = jnp.ones((3, 1, 1)), jnp.ones((1, 1))
    >>> ops.rnn_relu(x, x[:1], [weight, weight], False, 1, 0.0, False, False, False)[0].ravel()
    Array([2., 3., 4.], dtype=float32)
    """
    stack = _Stack(RELU, has_biases, num_layers, bidirectional, batch_first, padded)
    return _run(stack, input, batch_sizes, hx, params, dropout, _key(dropout, train, key))
