"""Losses and distances."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
import torch
from jax import Array
from jax.scipy.special import xlogy

from benchmarks.sweep.arrays import BIG, X
from benchmarks.sweep.case import case, near
from benchmarks.sweep.inputs import Input, integers, normal, uniform, weight

_LOGITS, _LABELS = normal(512, 8192), integers(0, 8192, 512, dtype=torch.int64)
_SHARES = uniform(0.01, 0.99, 1000, 1000)
_SIGNS, _ROW_SIGNS = X.then("signs of", torch.sign), normal(1000).then("signs of", torch.sign)
_LISTS = integers(0, 1000, 1000, 1000, dtype=torch.int64).then(
    "5 of", lambda x: x.index_fill(1, torch.tensor(5), -1)
)
_SPEECH = (
    normal(200, 16, 32).then("log_softmax of", lambda x: x.log_softmax(2)),
    integers(1, 32, 16, 40, dtype=torch.int64),
    *(Input(f"16 of {n}", torch.full((16,), n).clone) for n in (200, 40)),
)


def _picked(log_probs: Array, labels: Array) -> Array:
    return -jnp.take_along_axis(log_probs, labels[:, None], 1).mean()


def _cross_entropy(logits: Array, labels: Array) -> Array:
    return _picked(jax.nn.log_softmax(logits), labels)


def _mean_of(losses: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *arrays: losses(*arrays).mean()


def _distance(x: Array, y: Array) -> Array:
    distances: Array = jnp.linalg.norm(x - y + 1e-6, axis=-1)
    return distances


def _cosine_embedding(x: Array, y: Array, signs: Array) -> Array:
    cosines = optax.cosine_similarity(x, y)
    return jnp.where(signs > 0, 1 - cosines, jax.nn.relu(cosines)).mean()


def _multi_margin(x: Array, labels: Array) -> Array:
    return jax.nn.relu(1 - jnp.take_along_axis(x, labels[:, None], 1) + x).mean() - 1 / x.shape[1]


def _ctc(log_probs: Array, labels: Array, steps: Array, lengths: Array) -> Array:
    silent = jnp.arange(len(log_probs)) >= steps[:, None]
    absent = jnp.arange(labels.shape[1]) >= lengths[:, None]
    paddings = silent.astype(log_probs.dtype), absent.astype(log_probs.dtype)
    losses: Array = optax.ctc_loss(log_probs.swapaxes(0, 1), paddings[0], labels, paddings[1])
    return (losses / lengths).mean()


def _distances(x: Array, y: Array, p: int = 2) -> Array:
    distances: Array = jnp.linalg.norm(x[:, None] - y, p, axis=-1)
    return distances


_WITH_LOGITS = _mean_of(optax.sigmoid_binary_cross_entropy)

CASES = [
    case("cross_entropy", _LOGITS, _LABELS, stock=_cross_entropy),
    case("cross_entropy", _LOGITS, _LABELS, label_smoothing=0.1),
    case("cross_entropy", normal(8, 21, 128, 128), integers(0, 21, 8, 128, 128, dtype=torch.int64)),
    case("cross_entropy", X, _SHARES, stock=_mean_of(optax.softmax_cross_entropy)),
    case(
        "linear_cross_entropy",
        normal(512, 64),
        weight(8192, 64),
        _LABELS,
        stock=lambda x, w, y: _cross_entropy(x @ w.T, y),
    ),
    case(
        "nll_loss", normal(200_000, 10), integers(0, 10, 200_000, dtype=torch.int64), stock=_picked
    ),
    case("mse_loss", BIG, BIG, stock=lambda x, y: jnp.mean((x - y) ** 2)),
    case("l1_loss", BIG, BIG, stock=lambda x, y: jnp.mean(jnp.abs(x - y))),
    *(
        case(name, BIG, BIG, stock=_mean_of(optax.huber_loss))
        for name in ("smooth_l1_loss", "huber_loss")
    ),
    case(
        "gaussian_nll_loss",
        X,
        X,
        _SHARES,
        stock=lambda x, y, var: 0.5 * jnp.mean(jnp.log(var) + (x - y) ** 2 / var),
    ),
    case(
        "poisson_nll_loss",
        X,
        _SHARES,
        True,
        False,
        1e-8,
        1,
        stock=lambda x, y: jnp.mean(jnp.exp(x) - y * x),
    ),
    case(
        "binary_cross_entropy",
        _SHARES,
        _SHARES,
        stock=lambda p, y: -jnp.mean(y * jnp.log(p) + (1 - y) * jnp.log1p(-p)),
    ),
    case("binary_cross_entropy_with_logits", X, _SHARES, reduction=1, stock=_WITH_LOGITS),
    case("multilabel_soft_margin_loss", X, _SHARES, stock=_WITH_LOGITS),
    case("soft_margin_loss", X, _SIGNS, stock=lambda x, y: jax.nn.softplus(-x * y).mean()),
    case("kl_div", X, _SHARES, 1, stock=lambda x, y: jnp.mean(xlogy(y, y) - y * x)),
    case(
        "hinge_embedding_loss",
        X,
        _SIGNS,
        reduction=1,
        stock=lambda x, y: jnp.where(y > 0, x, jax.nn.relu(1 - x)).mean(),
    ),
    case(
        "margin_ranking_loss",
        X,
        X,
        _SIGNS,
        reduction=1,
        stock=lambda a, b, y: jax.nn.relu(y * (b - a)).mean(),
    ),
    case("cosine_embedding_loss", X, X, _ROW_SIGNS, reduction=1, stock=_cosine_embedding),
    case("multi_margin_loss", _LOGITS, _LABELS, check=near(1e-3), stock=_multi_margin),
    case("multilabel_margin_loss", X, _LISTS),
    case(
        "triplet_margin_with_distance_loss",
        X,
        X,
        X,
        stock=lambda x, a, b: jax.nn.relu(1 + _distance(x, a) - _distance(x, b)).mean(),
    ),
    case("nn.functional.ctc_loss", *_SPEECH, stock=_ctc),
    case("cosine_similarity", BIG, BIG, stock=optax.cosine_similarity),
    case("pairwise_distance", BIG, BIG, stock=_distance),
    *(
        case("cdist", normal(500, 64), normal(500, 64), p, stock=functools.partial(_distances, p=p))
        for p in (1, 2)
    ),
    case("pdist", normal(500, 64), stock=lambda x: _distances(x, x)[jnp.triu_indices(500, 1)]),
]
