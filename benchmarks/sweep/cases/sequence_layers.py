"""Dense layers, embeddings, attention and recurrent layers."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import Array

from benchmarks.sweep.case import case
from benchmarks.sweep.inputs import Input, integers, lengths, normal, weight

aten = torch.ops.aten

_TOKENS, _HEADS, _LONG = normal(128, 8, 256), normal(8, 8, 128, 32), normal(1, 4, 2048, 64)
_TABLE, _PICKS = normal(10_000, 256), integers(0, 10_000, 4096)
_OFFSETS = lengths(4096, 128).then("offsets of", lambda n: (n.cumsum(0) - n).int())
_STATE, _STEP = normal(1, 32, 128), normal(256, 256)
_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def _attention(*operands: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        return jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in operands)).swapaxes(1, 2)


def _weights(name: str, size: int) -> list[Input]:
    rows = _GATES[name] * size
    return [weight(rows, size), normal(rows, size, std=0.02), normal(rows), normal(rows)]


def _state(name: str, state: Input) -> Any:
    return (state, state) if name == "lstm" else state


def _cell(name: str, x: Array, *arrays: Array) -> tuple[Array, ...]:
    """Takes the state, and then the weights."""
    *state, from_input, from_state, input_bias, state_bias = arrays
    fed, carried = x @ from_input.T + input_bias, state[0] @ from_state.T + state_bias
    if name == "lstm":
        admit, keep, new, show = jnp.split(fed + carried, 4, -1)
        memory = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(admit) * jnp.tanh(new)
        return jax.nn.sigmoid(show) * jnp.tanh(memory), memory
    if name == "gru":
        size = state[0].shape[-1]
        reset, keep = jnp.split(jax.nn.sigmoid((fed + carried)[:, :-size]), 2, -1)
        new = jnp.tanh(fed[:, -size:] + reset * carried[:, -size:])
        return (new + keep * (state[0] - new),)
    return (jnp.tanh(fed + carried) if name == "rnn_tanh" else jax.nn.relu(fed + carried),)


def _layer(name: str, xs: Array, *arrays: Array) -> Any:
    def step(state: tuple[Array, ...], x: Array) -> tuple[tuple[Array, ...], Array]:
        state = _cell(name, x, *state, *arrays[-4:])
        return state, state[0]

    return jax.lax.scan(step, tuple(state[0] for state in arrays[:-4]), xs)[::-1]


def _bags(picks: Array, table: Array, offsets: Array) -> Array:
    sizes = jnp.diff(offsets, append=len(picks))
    bags = jnp.repeat(jnp.arange(len(offsets)), sizes, total_repeat_length=len(picks))
    return jax.ops.segment_sum(table[picks], bags, len(offsets), True) / sizes[:, None]


def _limited(table: Array, picks: Array) -> Array:
    rows = table[picks]
    return table.at[picks].set(rows / jnp.maximum(jnp.linalg.norm(rows, axis=1, keepdims=True), 1))


def _renormed(table: torch.Tensor, *args: Any) -> torch.Tensor:
    return torch.embedding_renorm_(table.clone(), *args)


CASES = [
    case(
        "linear",
        *(_TOKENS, weight(1024, 256), normal(1024)),
        stock=lambda x, w, b: jnp.matmul(x, w.T, precision="highest") + b,
    ),
    case("linear", normal(1, 1024), weight(4096, 1024), stock=lambda x, w: x @ w.T),
    case(
        "bilinear",
        normal(256, 64),
        normal(256, 64),
        weight(64, 64, 64),
        stock=functools.partial(jnp.einsum, "ni,nj,oij->no"),
    ),
    case("nn.functional.embedding", _PICKS, _TABLE, stock=lambda picks, table: table[picks]),
    case(
        "embedding_dense_backward",
        normal(4096, 256),
        _PICKS,
        10_000,
        -1,
        False,
        stock=lambda grad, picks: jax.ops.segment_sum(grad, picks, 10_000),
    ),
    case("embedding_renorm", _TABLE, _PICKS, 1.0, 2.0, pytorch=_renormed, stock=_limited),
    case(
        "nn.functional.embedding_bag",
        integers(0, 10_000, 128, 32),
        _TABLE,
        stock=lambda picks, table: table[picks].mean(1),
    ),
    case("nn.functional.embedding_bag", _PICKS, _TABLE, _OFFSETS, stock=_bags),
    case("_embedding_bag", _TABLE, _PICKS, _OFFSETS, False, 2),
    case("scaled_dot_product_attention", _HEADS, _HEADS, _HEADS, stock=_attention),
    case("scaled_dot_product_attention", _LONG, _LONG, _LONG, is_causal=True),
    case(
        "scaled_dot_product_attention",
        *(normal(4, 16, 1, 64), *[normal(4, 4, 1024, 64)] * 2),
        enable_gqa=True,
    ),
    case(
        "multi_head_attention_forward",
        *(_TOKENS, _TOKENS, _TOKENS, 256, 8, weight(768, 256), normal(768), None, None, False),
        *(0.0, weight(256, 256), normal(256)),
    ),
    *(
        case(
            name,
            *(normal(64, 32, 128), _state(name, _STATE), _weights(name, 128)),
            *(True, 1, 0.0, False, False, False),
            stock=functools.partial(_layer, name),
        )
        for name in _GATES
    ),
    *(
        case(
            f"{name}_cell",
            _STEP,
            _state(name, _STEP),
            *_weights(name, 256),
            stock=functools.partial(_cell, name),
        )
        for name in _GATES
    ),
]
