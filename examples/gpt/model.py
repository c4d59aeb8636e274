"""The network: a causal transformer, written as it would be with ``torch.nn.functional``."""

from typing import Any

import jax
from jax import Array, lax

import jaxnative.nn.functional as F
from jaxnative import ops
from jaxnative.nn import init

Params = dict[str, Any]

CONTEXT, WIDTH, HEADS, LAYERS = 64, 128, 4, 2
EPS = 1e-5
TOP_K, TEMPERATURE = 8, 0.8


def initial_params(key: Array, alphabet_size: int) -> Params:
    keys = iter(jax.random.split(key, 3 + 4 * LAYERS))

    def weight(rows: int, columns: int) -> Array:
        return init.normal_(next(keys), (rows, columns), std=(2 * columns) ** -0.5)

    def layer() -> Params:
        return {
            "qkv_weight": weight(3 * WIDTH, WIDTH),
            "qkv_bias": ops.zeros(3 * WIDTH),
            "proj_weight": weight(WIDTH, WIDTH),
            "proj_bias": ops.zeros(WIDTH),
            "norm_weight_1": ops.ones(WIDTH),
            "norm_bias_1": ops.zeros(WIDTH),
            "norm_weight_2": ops.ones(WIDTH),
            "norm_bias_2": ops.zeros(WIDTH),
            "ffn_weight_1": weight(4 * WIDTH, WIDTH),
            "ffn_bias_1": ops.zeros(4 * WIDTH),
            "ffn_weight_2": weight(WIDTH, 4 * WIDTH),
            "ffn_bias_2": ops.zeros(WIDTH),
        }

    return {
        "characters": 4 * weight(alphabet_size, WIDTH),
        "positions": 4 * weight(CONTEXT, WIDTH),
        "layers": [layer() for _ in range(LAYERS)],
        "head": weight(alphabet_size, WIDTH),
    }


def attention(layer: Params, x: Array) -> Array:
    x = F.layer_norm(x, [WIDTH], layer["norm_weight_1"], layer["norm_bias_1"], EPS)
    qkv = ops.chunk(F.linear(x, layer["qkv_weight"], layer["qkv_bias"]), 3, dim=-1)
    q, k, v = (ops.transpose(ops.unflatten(part, -1, (HEADS, -1)), 1, 2) for part in qkv)
    attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    joined = ops.flatten(ops.transpose(attended, 1, 2), 2)
    return F.linear(joined, layer["proj_weight"], layer["proj_bias"])


def feed_forward(layer: Params, x: Array) -> Array:
    x = F.layer_norm(x, [WIDTH], layer["norm_weight_2"], layer["norm_bias_2"], EPS)
    hidden = F.relu(F.linear(x, layer["ffn_weight_1"], layer["ffn_bias_1"]))
    return F.linear(hidden, layer["ffn_weight_2"], layer["ffn_bias_2"])


def logits(params: Params, tokens: Array) -> Array:
    """For ``[batch, CONTEXT]`` tokens, the scores of each one's successor."""
    x = F.embedding(tokens, params["characters"]) + params["positions"]
    for layer in params["layers"]:
        x = x + attention(layer, x)
        x = x + feed_forward(layer, x)
    return F.linear(F.layer_norm(x, [WIDTH], eps=EPS), params["head"])


def loss(params: Params, windows: Array) -> Array:
    """The mean cross-entropy, in nats, over ``[batch, CONTEXT + 1]`` tokens."""
    scores = ops.flatten(logits(params, windows[:, :-1]), 0, 1)
    return F.cross_entropy(scores, ops.flatten(windows[:, 1:]))


def generate(params: Params, key: Array, prompt: Array, length: int) -> Array:
    """Continues ``CONTEXT`` tokens by ``length`` more, each drawn from the likeliest few."""

    def extend(window: Array, key: Array) -> tuple[Array, Array]:
        scores = logits(params, window[None])[0, -1]
        best, candidates = ops.topk(scores, min(TOP_K, len(scores)))
        token = candidates[ops.multinomial(key, F.softmax(best / TEMPERATURE, 0), 1)]
        return ops.cat([window[1:], token]), token[0]

    return lax.scan(extend, prompt, jax.random.split(key, length))[1]
