"""The network: a stack of encoder layers under a causal mask."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxnative import ops

Params = dict[str, Any]

CONTEXT, WIDTH, HEADS, LAYERS = 64, 128, 4, 2
EPS = 1e-5
TOP_K, TEMPERATURE = 8, 0.8


def initial_params(key: Array, alphabet_size: int) -> Params:
    keys = iter(jax.random.split(key, 3 + 4 * LAYERS))

    def weight(rows: int, columns: int) -> Array:
        return ops.normal(next(keys), 0.0, (2 * columns) ** -0.5, (rows, columns))

    def layer() -> Params:
        return {
            "qkv_weight": weight(3 * WIDTH, WIDTH),
            "qkv_bias": jnp.zeros(3 * WIDTH),
            "proj_weight": weight(WIDTH, WIDTH),
            "proj_bias": jnp.zeros(WIDTH),
            "norm_weight_1": jnp.ones(WIDTH),
            "norm_bias_1": jnp.zeros(WIDTH),
            "norm_weight_2": jnp.ones(WIDTH),
            "norm_bias_2": jnp.zeros(WIDTH),
            "ffn_weight_1": weight(4 * WIDTH, WIDTH),
            "ffn_bias_1": jnp.zeros(4 * WIDTH),
            "ffn_weight_2": weight(WIDTH, 4 * WIDTH),
            "ffn_bias_2": jnp.zeros(WIDTH),
        }

    return {
        "characters": 4 * weight(alphabet_size, WIDTH),
        "positions": 4 * weight(CONTEXT, WIDTH),
        "layers": [layer() for _ in range(LAYERS)],
        "head": weight(alphabet_size, WIDTH),
    }


def logits(params: Params, tokens: Array) -> Array:
    """For ``[batch, CONTEXT]`` tokens, the scores of each one's successor."""
    x = params["characters"][tokens] + params["positions"]
    future = jnp.triu(jnp.ones((CONTEXT, CONTEXT), bool), 1)
    for layer in params["layers"]:
        x = ops.transformer_encoder_layer_fwd(
            x,
            WIDTH,
            HEADS,
            use_gelu=False,
            norm_first=True,
            eps=EPS,
            mask=future,
            mask_type=0,
            **layer,
        )
    scores: Array = jax.nn.standardize(x, epsilon=EPS) @ params["head"].T
    return scores


def loss(params: Params, windows: Array) -> Array:
    """The mean cross-entropy, in nats, over ``[batch, CONTEXT + 1]`` tokens."""
    log_likelihoods = jax.nn.log_softmax(logits(params, windows[:, :-1]))
    return -jnp.take_along_axis(log_likelihoods, windows[:, 1:, None], axis=-1).mean()


def generate(params: Params, key: Array, prompt: Array, length: int) -> Array:
    """Continues ``CONTEXT`` tokens by ``length`` more, each drawn from the likeliest few."""

    def extend(window: Array, key: Array) -> tuple[Array, Array]:
        scores = logits(params, window[None])[0, -1]
        best, candidates = ops.topk(scores, min(TOP_K, len(scores)))
        token = candidates[jax.random.categorical(key, best / TEMPERATURE)]
        return jnp.append(window[1:], token), token

    return lax.scan(extend, prompt, jax.random.split(key, length))[1]
