"""The dropouts whose parameters in ``torch.nn.functional`` are not those in ``torch``."""

from __future__ import annotations

from jax import Array

from jaxnative import ops
from jaxnative._core.op import op
from jaxnative._core.types import Scalar, Tensor


@op(jit=False)
def dropout(
    key: Array | None, input: Tensor, p: Scalar = 0.5, training: bool = True, inplace: bool = False
) -> Array:
    """If ``training``, zeroes each element with chance ``p``, and divides the rest by ``1 - p``.

    ``key`` may be None if nothing is drawn: when not training, or when ``p`` is the constant 0.

    >>> jnp.unique(F.dropout(jax.random.key(0), jnp.ones(100)))
    Array([0., 2.], dtype=float32)
    >>> F.dropout(None, jnp.ones(2), training=False)
    Array([1., 1.], dtype=float32)
    """
    return ops.dropout(key, input, p, training)


@op(jit=False)
def alpha_dropout(
    key: Array | None, input: Tensor, p: Scalar = 0.5, training: bool = False, inplace: bool = False
) -> Array:
    """Dropout for SELU networks, which keeps a mean of 0 and a variance of 1. Off by default.

    >>> jnp.unique(F.alpha_dropout(jax.random.key(0), jnp.zeros(100), training=True))
    Array([-0.7791...,  0.7791...], dtype=float32)
    """
    return ops.alpha_dropout(key, input, p, training)


@op(jit=False)
def feature_alpha_dropout(
    key: Array | None, input: Tensor, p: Scalar = 0.5, training: bool = False, inplace: bool = False
) -> Array:
    """Like ``alpha_dropout``, with one draw for each channel of each sample in ``[N, C, ...]``.

    >>> rows = F.feature_alpha_dropout(jax.random.key(0), jnp.zeros((8, 8, 2)), training=True)
    >>> jnp.unique(rows.sum(-1))
    Array([-1.558...,  1.558...], dtype=float32)
    """
    return ops.feature_alpha_dropout(key, input, p, training)
