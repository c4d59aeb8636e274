"""Losses and distances."""

import jax
import jax.numpy as jnp
import torch
from jax import Array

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


CASES = [
    case("cross_entropy", _LOGITS, _LABELS, stock=lambda x, y: _picked(jax.nn.log_softmax(x), y)),
    case("cross_entropy", _LOGITS, _LABELS, label_smoothing=0.1),
    case("cross_entropy", normal(8, 21, 128, 128), integers(0, 21, 8, 128, 128, dtype=torch.int64)),
    case("cross_entropy", X, _SHARES),
    case("linear_cross_entropy", normal(512, 64), weight(8192, 64), _LABELS),
    case(
        "nll_loss", normal(200_000, 10), integers(0, 10, 200_000, dtype=torch.int64), stock=_picked
    ),
    case("mse_loss", BIG, BIG, stock=lambda x, y: jnp.mean((x - y) ** 2)),
    case("l1_loss", BIG, BIG, stock=lambda x, y: jnp.mean(jnp.abs(x - y))),
    *(case(name, BIG, BIG) for name in ("smooth_l1_loss", "huber_loss")),
    case("gaussian_nll_loss", X, X, _SHARES),
    case("poisson_nll_loss", X, _SHARES, True, False, 1e-8, 1),
    case("binary_cross_entropy", _SHARES, _SHARES),
    case("binary_cross_entropy_with_logits", X, _SHARES, reduction=1),
    case("multilabel_soft_margin_loss", X, _SHARES),
    case("soft_margin_loss", X, _SIGNS),
    case("kl_div", X, _SHARES, 1),
    case("hinge_embedding_loss", X, _SIGNS, reduction=1),
    case("margin_ranking_loss", X, X, _SIGNS, reduction=1),
    case("cosine_embedding_loss", X, X, _ROW_SIGNS, reduction=1),
    case("multi_margin_loss", _LOGITS, _LABELS, check=near(1e-3)),
    case("multilabel_margin_loss", X, _LISTS),
    case("triplet_margin_with_distance_loss", X, X, X),
    case("nn.functional.ctc_loss", *_SPEECH),
    case("cosine_similarity", BIG, BIG),
    case("pairwise_distance", BIG, BIG, stock=lambda x, y: jnp.linalg.norm(x - y + 1e-6, axis=-1)),
    *(case("cdist", normal(500, 64), normal(500, 64), p) for p in (1, 2)),
    case("pdist", normal(500, 64)),
]
