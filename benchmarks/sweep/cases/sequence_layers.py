"""Dense layers, embeddings, attention and recurrent layers."""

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


def _renormed(table: torch.Tensor, *args: Any) -> torch.Tensor:
    return torch.embedding_renorm_(table.clone(), *args)


CASES = [
    case(
        "linear",
        *(_TOKENS, weight(1024, 256), normal(1024)),
        stock=lambda x, w, b: jnp.matmul(x, w.T, precision="highest") + b,
    ),
    case("linear", normal(1, 1024), weight(4096, 1024)),
    case("bilinear", normal(256, 64), normal(256, 64), weight(64, 64, 64)),
    case("nn.functional.embedding", _PICKS, _TABLE, stock=lambda picks, table: table[picks]),
    case("embedding_dense_backward", normal(4096, 256), _PICKS, 10_000, -1, False),
    case("embedding_renorm", _TABLE, _PICKS, 1.0, 2.0, pytorch=_renormed),
    case("nn.functional.embedding_bag", integers(0, 10_000, 128, 32), _TABLE),
    case("nn.functional.embedding_bag", _PICKS, _TABLE, _OFFSETS),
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
        )
        for name in _GATES
    ),
    *(case(f"{name}_cell", _STEP, _state(name, _STEP), *_weights(name, 256)) for name in _GATES),
]
