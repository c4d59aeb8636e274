"""Dropout of elements and of channels, and the Gumbel softmax.

``p`` is traced, and the key may be None unless training with a ``p`` other than the constant 0. A
``p`` outside [0, 1] raises in an eager call, and gives NaN under a transform.
"""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from jaxnative._core.arguments import admit_static
from jaxnative._core.compilation import compiled
from jaxnative._core.dims import check_min_ndim, wrap_dim
from jaxnative._core.dtypes import DEFAULT_FLOAT, Kind, check_kind, compute_dtype, widen
from jaxnative._core.op import op
from jaxnative._core.promotion import Promotion, promote, scalar_as
from jaxnative._core.types import Scalar, Tensor
from jaxnative._core.value_checks import is_traced, require
from jaxnative._kernels.nn.dropping import random_mask
from jaxnative._kernels.random import variates
from jaxnative._kernels.random.bits import Stream
from jaxnative._kernels.reduce.softmax import softmax
from jaxnative._xla.invariants import hoist_scalars
from jaxnative._xla.opacity import opaque_constants
from jaxnative._xla.storage import materialize

# What SELU tends to far below 0.
_SELU_FLOOR = -1.7580993408473766


@op(jit=False)
def dropout(key: Array | None, input: Tensor, p: Scalar, train: bool) -> Array:
    """If ``train``, zeroes each element with chance ``p``, and divides the rest by ``1 - p``.

    ``key`` may be None if nothing is drawn: when not training, or when ``p`` is the constant 0.

    >>> jnp.unique(ops.dropout(jax.random.key(0), jnp.ones(100), 0.75, True))
    Array([0., 4.], dtype=float32)
    """
    return _dropout(key, input, p, train)


@op(jit=False)
def feature_dropout(key: Array | None, input: Tensor, p: Scalar, train: bool) -> Array:
    """Like ``dropout``, with one draw for each channel of each sample in ``[N, C, ...]``.

    >>> jnp.unique(ops.feature_dropout(jax.random.key(0), jnp.ones((8, 8, 3)), 0.5, True).sum(-1))
    Array([0., 6.], dtype=float32)
    """
    return _dropout(key, input, p, train, leading=2)


@op(jit=False)
def alpha_dropout(key: Array | None, input: Tensor, p: Scalar, train: bool) -> Array:
    """Dropout for SELU networks, which keeps a mean of 0 and a variance of 1.

    A dropped element becomes SELU's lower limit, and then all are scaled and shifted.

    >>> jnp.unique(ops.alpha_dropout(jax.random.key(0), jnp.zeros(100), 0.5, True))
    Array([-0.7791...,  0.7791...], dtype=float32)
    """
    return _dropout(key, input, p, train, alpha=True)


@op(jit=False)
def feature_alpha_dropout(key: Array | None, input: Tensor, p: Scalar, train: bool) -> Array:
    """Like ``alpha_dropout``, with one draw for each channel of each sample in ``[N, C, ...]``.

    >>> rows = ops.feature_alpha_dropout(jax.random.key(0), jnp.zeros((8, 8, 2)), 0.5, True)
    >>> jnp.unique(rows.sum(-1))
    Array([-1.558...,  1.558...], dtype=float32)
    """
    return _dropout(key, input, p, train, leading=2, alpha=True)


@op(jit=False)
def dropout1d(
    key: Array | None, input: Tensor, p: Scalar = 0.5, training: bool = True, inplace: bool = False
) -> Array:
    """Drops whole channels of ``[N, C, L]`` or ``[C, L]``, each with chance ``p``.

    >>> jnp.unique(F.dropout1d(jax.random.key(0), jnp.ones((50, 3))).sum(-1))
    Array([0., 6.], dtype=float32)
    """
    if (ndim := getattr(input, "ndim", 2)) not in (2, 3):
        raise ValueError(f"input must have 2 or 3 dimensions, got shape {input.shape}")
    return _dropout(key, input, p, training, leading=ndim - 1)


@op(jit=False)
def dropout2d(
    key: Array | None, input: Tensor, p: Scalar = 0.5, training: bool = True, inplace: bool = False
) -> Array:
    """Drops whole channels of ``[N, C, H, W]``. As in PyTorch, three dimensions are ``[N, C, L]``.

    >>> jnp.unique(F.dropout2d(jax.random.key(0), jnp.ones((8, 8, 2, 2))).sum((2, 3)))
    Array([0., 8.], dtype=float32)
    """
    return _dropout(key, input, p, training, leading=2)


@op(jit=False)
def dropout3d(
    key: Array | None, input: Tensor, p: Scalar = 0.5, training: bool = True, inplace: bool = False
) -> Array:
    """Drops whole channels of ``[N, C, D, H, W]`` or ``[C, D, H, W]``, each with chance ``p``.

    >>> jnp.unique(F.dropout3d(jax.random.key(0), jnp.ones((50, 1, 2, 2))).sum((1, 2, 3)))
    Array([0., 8.], dtype=float32)
    """
    return _dropout(key, input, p, training, leading=2 if getattr(input, "ndim", 0) == 5 else 1)


@op(jit=False)
def native_dropout(
    key: Array | None, input: Tensor, p: Scalar, train: bool | None
) -> tuple[Array, Array]:
    """Like ``dropout``, and also returns which elements were kept. None for ``train`` is True.

    >>> ops.native_dropout(jax.random.key(0), jnp.ones(2), 1.0, True)
    (Array([0., 0.], dtype=float32), Array([False, False], dtype=bool))
    """
    if _draws(key, p, train is None or train):
        return _drop_with_mask(key, input, 1 - p)
    output = _unchanged(input)
    return output, jnp.ones_like(output, jnp.bool_)


@op
def native_dropout_backward(grad_output: Tensor, mask: Tensor, scale: Scalar) -> Array:
    """The gradient of ``native_dropout``, whose ``scale`` is ``1 / (1 - p)``.

    >>> ops.native_dropout_backward(jnp.ones(2), jnp.array([True, False]), 2.0)
    Array([2., 0.], dtype=float32)
    """
    (gradient, kept), dtype = promote(Promotion.TO_FLOAT, grad_output=grad_output, mask=mask)
    [scale] = hoist_scalars(gradient.shape, scalar_as("scale", scale, gradient.dtype), cheap=True)
    # XLA turns a product with the bool mask itself into a select, which would lose a NaN.
    return (gradient * (kept * scale)).astype(dtype)


@op
def gumbel_softmax(
    key: Tensor,
    logits: Tensor,
    tau: Scalar = 1,
    hard: bool = False,
    eps: Scalar = 1e-10,
    dim: int = -1,
) -> Array:
    """A differentiable draw of a class: the softmax of ``logits`` plus Gumbel noise.

    Args:
        tau: The temperature. Near 0, a draw is nearly one-hot.
        hard: Whether to return exactly one-hot draws, with the gradient of the soft ones.
        eps: Has no effect, as in PyTorch.

    >>> F.gumbel_softmax(jax.random.key(0), jnp.array([0.0, 50.0, 0.0]), hard=True)
    Array([0., 1., 0.], dtype=float32)
    """
    check_kind(Kind.FLOAT, logits=logits)
    axis, wide = wrap_dim(dim, logits.ndim), jnp.atleast_1d(widen(logits))
    if logits.size == 0:
        return logits
    waits = variates.exponential(Stream.of(key, wide.shape, wide.dtype).word())
    scores = (wide - jnp.log(waits)) / scalar_as("tau", tau, wide.dtype)
    draws = softmax(scores, (axis,))
    if hard:
        winner = jnp.argmax(scores, axis, keepdims=True)
        chosen = lax.broadcasted_iota(winner.dtype, wide.shape, axis) == winner
        draws = chosen + (draws - lax.stop_gradient(draws))
    return draws.reshape(logits.shape).astype(logits.dtype)


def _draws(key: Array | None, p: Scalar, train: bool) -> bool:
    """Whether a mask must be drawn."""
    if type(admit_static("train", train)) is not bool:
        raise TypeError(f"train must be of type bool, got {train!r}")
    if is_traced(p):
        check_kind(Kind.ORDERED, p=p)
    elif not isinstance(p := admit_static("p", p), int | float):
        raise TypeError(f"p must be a number or a 0-dim array, got {p!r}")
    elif not 0 <= p <= 1:
        raise ValueError(f"p must be in [0, 1], got {p}")
    draws = bool(train) and (is_traced(p) or bool(p != 0))
    if draws and key is None:
        raise TypeError(f"key must be a PRNG key to train with p={p}, got None")
    return draws


def _dropout(
    key: Array | None,
    input: Tensor,
    p: Scalar,
    train: bool,
    leading: int | None = None,
    alpha: bool = False,
) -> Array:
    # A Python double keeps the digits of 1 - p that float32 would cancel.
    return _drop(key, input, 1 - p, leading, alpha) if _draws(key, p, train) else _unchanged(input)


@compiled(name="dropout")
def _unchanged(input: Tensor) -> Array:
    return input


@compiled(name="dropout")
def _drop(key: Tensor, input: Tensor, keep: Scalar, leading: int | None, alpha: bool) -> Array:
    """``keep`` is ``1 - p``. The dimensions after the ``leading`` ones share a draw."""
    kept, keep = _mask(key, input, keep, leading)
    if not alpha:
        return _rescale(input, kept, keep)
    p = 1 - keep
    gain = jnp.where(keep == 0, 0, lax.rsqrt(keep * (1 + p * _SELU_FLOOR**2)))
    floor = gain * _SELU_FLOOR
    gain, nothing, low, high = hoist_scalars(input.shape, gain, 0 * gain, floor * keep, -floor * p)
    result = widen(input) * jnp.where(kept, gain, nothing) + jnp.where(kept, high, low)
    return result.astype(input.dtype)


@compiled(name="native_dropout")
def _drop_with_mask(key: Tensor, input: Tensor, keep: Scalar) -> tuple[Array, Array]:
    kept, keep = _mask(key, input, keep, None)
    return _rescale(input, kept, keep), kept


def _mask(key: Array, input: Array, keep: Array, leading: int | None) -> tuple[Array, Array]:
    """Which elements to keep, and ``keep`` in the dtype to compute in, or NaN if it is invalid."""
    check_kind(Kind.FLOAT, input=input)
    shape = input.shape
    if leading is not None:
        check_min_ndim(leading, input)
        shape = shape[:leading] + (1,) * (input.ndim - leading)
    [keep] = opaque_constants(keep.astype(compute_dtype(input.dtype)))
    valid = (keep >= 0) & (keep <= 1)
    require(valid, "p must be in [0, 1], got {p}", p=1 - keep)
    [chance] = hoist_scalars(shape, keep.astype(DEFAULT_FLOAT))
    kept = random_mask(key, shape=shape, keeps=lambda words: variates.bernoulli(words, chance))
    # Each loop that reads the mask would otherwise draw it again.
    return materialize(kept), jnp.where(valid, keep, jnp.nan)


def _rescale(input: Array, kept: Array, keep: Array) -> Array:
    """As in PyTorch this is a product, so that a dropped NaN is still seen."""
    scale, nothing = hoist_scalars(input.shape, jnp.where(keep == 0, 0, 1 / keep), 0 * keep)
    return (widen(input) * jnp.where(kept, scale, nothing)).astype(input.dtype)
