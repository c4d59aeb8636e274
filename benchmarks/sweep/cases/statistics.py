"""Sums, softmaxes, scans, ranks, counts and differences."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax.scipy import stats

from benchmarks.sweep.arrays import INTS, TALL, VECTOR, M, X
from benchmarks.sweep.case import Case, case, near
from benchmarks.sweep.inputs import Input, integers, normal, uniform

_SHARES = X.then("softmax", lambda x: x.softmax(1))
_LOG_SHARES = X.then("log_softmax", lambda x: x.log_softmax(1))
_LABELS, _VARIABLES = integers(0, 1000, M), normal(200, 5000)
# PyTorch's choice among ties is open.
_DISTINCT = X.then("distinct", lambda x: x.argsort().float())
_ALONG_ROWS: dict[str, Callable[..., Any]] = {
    "sum": jnp.sum,
    "nansum": jnp.nansum,
    "mean": jnp.mean,
    "nanmean": jnp.nanmean,
    "amax": jnp.max,
    "amin": jnp.min,
    "argmax": jnp.argmax,
    "argmin": jnp.argmin,
    "count_nonzero": jnp.count_nonzero,
    "softmax": jax.nn.softmax,
    "log_softmax": jax.nn.log_softmax,
    "logsumexp": jax.nn.logsumexp,
    "cumsum": jnp.cumsum,
    "logcumsumexp": jax.lax.cumlogsumexp,
}


def _with_places(records: jax.Array, x: jax.Array, axis: int) -> tuple[jax.Array, jax.Array]:
    places = jnp.where(x == records, jax.lax.broadcasted_iota(int, x.shape, axis), 0)
    return records, jax.lax.cummax(places, axis)


def _ranked(x: jax.Array, rank: int = 499) -> tuple[jax.Array, jax.Array]:
    places = jnp.argsort(x)[:, rank]
    return x[jnp.arange(len(x)), places], places


def _backward(op: str, output: Input, stock: Callable[..., Any]) -> Case:
    def peer(grad: torch.Tensor, output: torch.Tensor, dim: int, dtype: str) -> Any:
        return getattr(torch, f"_{op}")(grad, output, dim, getattr(torch, dtype))

    return case(op, X, output, 1, "float32", pytorch=peer, stock=stock)


CASES = [
    *(case(op, X, 1, stock=functools.partial(stock, axis=1)) for op, stock in _ALONG_ROWS.items()),
    case("sum", X, check=near(1e-3), stock=jnp.sum),
    case("sum", INTS, 0, stock=functools.partial(jnp.sum, axis=0)),
    case("sum_to_size", X, 1, 1000, stock=lambda x: x.sum(0, keepdims=True)),
    case("aminmax", X, stock=lambda x: (x.min(), x.max())),
    case("argmax", VECTOR, stock=jnp.argmax),
    case("softmax", TALL, 1, stock=functools.partial(jax.nn.softmax, axis=1)),
    case("nn.functional.softmin", X, 1, stock=lambda x: jax.nn.softmax(-x)),
    case("safe_softmax", X, 1, stock=lambda x: jax.nn.softmax(x, where=x != -jnp.inf)),
    case("nn.functional.normalize", X, 1, stock=lambda x: x / jnp.linalg.norm(x, 1, 1, True)),
    *(case(f"_{op}", X, 1, False, stock=getattr(jax.nn, op)) for op in ("softmax", "log_softmax")),
    _backward(
        "softmax_backward_data", _SHARES, lambda g, y: y * (g - (g * y).sum(1, keepdims=True))
    ),
    _backward(
        "log_softmax_backward_data",
        _LOG_SHARES,
        lambda g, y: g - jnp.exp(y) * g.sum(1, keepdims=True),
    ),
    case("cumsum", VECTOR, 0, stock=jnp.cumsum),
    case(
        "cumprod", uniform(0.99, 1.01, 1000, 1000), 1, stock=functools.partial(jnp.cumprod, axis=1)
    ),
    case("cummax", X, 1, stock=lambda x: _with_places(jax.lax.cummax(x, 1), x, 1)),
    case("cummin", X, 0, stock=lambda x: _with_places(jax.lax.cummin(x, 0), x, 0)),
    case("diff", X, stock=jnp.diff),
    case("gradient", X, stock=jnp.gradient),
    case("cumulative_trapezoid", X, stock=lambda x: jnp.cumsum(x[:, 1:] + x[:, :-1], 1) / 2),
    case("cov", _VARIABLES, stock=jnp.cov),
    case("corrcoef", _VARIABLES, stock=jnp.corrcoef),
    case("median", VECTOR, stock=lambda x: jnp.quantile(x, 0.5, method="lower")),
    *(case(op, _DISTINCT, 1, stock=_ranked) for op in ("median", "nanmedian")),
    case("kthvalue", _DISTINCT, 100, stock=functools.partial(_ranked, rank=99)),
    case("mode", _DISTINCT, stock=functools.partial(stats.mode, axis=1)),
    case("isin", _LABELS, integers(0, 1000, 3), stock=jnp.isin),
    case("isin", _LABELS, integers(0, 10_000, 1000)),
    case("histc", VECTOR, stock=lambda x: jnp.histogram(x, 100)[0]),
    case("histogram", VECTOR, stock=functools.partial(jnp.histogram, bins=100)),
    case("bincount", _LABELS),
    case("bincount", _LABELS, uniform(0, 1, M)),
    case(
        "bincount",
        _LABELS,
        size=1000,
        pytorch=lambda x, size: torch.bincount(x),
        stock=functools.partial(jnp.bincount, length=1000),
    ),
    case("hash_tensor", integers(0, 2**31 - 1, M), stock=jnp.bitwise_xor.reduce),
]
