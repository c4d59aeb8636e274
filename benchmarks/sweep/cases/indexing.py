"""Ops that read or write by index or mask."""

import functools

import jax.numpy as jnp
import numpy as np
import torch

from benchmarks.sweep.arrays import BIG, VECTOR, M, X
from benchmarks.sweep.case import case
from benchmarks.sweep.inputs import Input, integers, mask, normal, permutation, uniform


def _positions(length: int, *shape: int) -> Input:
    return integers(0, length, *shape, dtype=torch.int64)


_LINES, _CELLS, _FLAT = _positions(1000, 1000), _positions(1000, 1000, 1000), _positions(M, M)
_HALF_TRUE, _BIG_MASK = mask(0.5, 1000, 1000), mask(0.5, 2000, 2000)
_SHUFFLES = X.then("argsort of", torch.argsort)
_ROWS = np.arange(1000)[:, None]

CASES = [
    *(
        case("index_select", X, dim, _LINES, stock=lambda x, i, dim=dim: jnp.take(x, i, dim))
        for dim in (0, 1)
    ),
    *(
        case("gather", X, dim, _CELLS, stock=lambda x, i, d=dim: jnp.take_along_axis(x, i, d))
        for dim in (0, 1)
    ),
    case("take", VECTOR, _FLAT, stock=jnp.take),
    case("take_along_dim", X, _CELLS, 1, stock=lambda x, i: jnp.take_along_axis(x, i, 1)),
    case(
        "index",
        X,
        [_CELLS, _CELLS],
        pytorch=torch.ops.aten.index,
        stock=lambda x, i, j: x.at[i, j].get(mode="fill"),
    ),
    case("index", X, [mask(0.5, 1000)], pytorch=torch.ops.aten.index),
    case("getitem", X, _LINES, pytorch=torch.Tensor.__getitem__, stock=lambda x, i: x[i]),
    case(
        "unsafe_masked_index",
        X,
        _HALF_TRUE,
        [_LINES],
        0.0,
        stock=lambda x, m, i: jnp.where(m, x[i], 0),
    ),
    case(
        "unsafe_masked_index_put_accumulate",
        X,
        _HALF_TRUE,
        [_LINES],
        X,
        stock=lambda x, m, i, v: x.at[i].add(jnp.where(m, v, 0)),
    ),
    case("index_put", X, [permutation(1000, 1000)], X, stock=lambda x, i, v: x.at[i].set(v)),
    case("index_put", VECTOR, [_FLAT], VECTOR, True, stock=lambda x, i, v: x.at[i].add(v)),
    case("index_put", BIG, [_BIG_MASK], normal(), stock=lambda x, m, v: jnp.where(m, v, x)),
    case("index_add", X, 0, _LINES, X, stock=lambda x, i, v: x.at[i].add(v)),
    case("index_add", X, 1, _LINES, X, stock=lambda x, i, v: x.at[:, i].add(v)),
    case("index_fill", X, 1, _LINES, 0.0, stock=lambda x, i: x.at[:, i].set(0)),
    case("index_reduce", X, 0, _LINES, X, "amax", stock=lambda x, i, v: x.at[i].max(v)),
    case("index_reduce", X, 0, _LINES, X, "mean", include_self=False),
    case(
        "scatter",
        *(X, 1, _SHUFFLES, X),
        stock=lambda x, i, v: jnp.put_along_axis(x, i, v, 1, inplace=False),
    ),
    case("scatter_add", X, 0, _CELLS, X, stock=lambda x, i, v: x.at[i, jnp.arange(1000)].add(v)),
    case("scatter_add", X, 1, _CELLS, X, stock=lambda x, i, v: x.at[_ROWS, i].add(v)),
    case(
        "scatter_reduce",
        X,
        1,
        _CELLS,
        X,
        "amax",
        include_self=False,
        stock=lambda x, i, v: x.at[_ROWS, i].set(-jnp.inf).at[_ROWS, i].max(v),
    ),
    case(
        "scatter_reduce",
        X,
        1,
        _CELLS,
        X,
        "mean",
        stock=lambda x, i, v: x.at[_ROWS, i].add(v) / jnp.ones_like(x).at[_ROWS, i].add(1),
    ),
    case(
        "scatter_reduce",
        X,
        1,
        _CELLS,
        uniform(0.5, 2, 1000, 1000),
        "prod",
        stock=lambda x, i, v: x.at[_ROWS, i].multiply(v),
    ),
    case("put", VECTOR, permutation(M, M), VECTOR, stock=lambda x, i, v: x.at[i].set(v)),
    case("masked_fill", BIG, _BIG_MASK, 0.0, stock=lambda x, m: jnp.where(m, 0, x)),
    case(
        "masked_scatter",
        X,
        _HALF_TRUE,
        VECTOR,
        stock=lambda x, m, v: jnp.place(x, m, v, inplace=False),
    ),
    case("masked_select", X, _HALF_TRUE),
    case("nonzero", _HALF_TRUE),
    case("argwhere", mask(0.01, 1000, 1000)),
    case("nonzero_static", _HALF_TRUE, size=1000, stock=functools.partial(jnp.argwhere, size=1000)),
    case("unravel_index", _FLAT, [1000, 1000], stock=lambda i: jnp.unravel_index(i, (1000, 1000))),
    case("select_scatter", BIG, normal(2000), 1, 7, stock=lambda x, v: x.at[:, 7].set(v)),
    case(
        "slice_scatter",
        BIG,
        normal(2000, 1000),
        1,
        0,
        1000,
        stock=lambda x, v: x.at[:, :1000].set(v),
    ),
    case(
        "slice_scatter",
        BIG,
        normal(2000, 1000),
        1,
        0,
        2000,
        2,
        stock=lambda x, v: x.at[:, ::2].set(v),
    ),
    case(
        "diagonal_scatter",
        BIG,
        normal(2000),
        stock=functools.partial(jnp.fill_diagonal, inplace=False),
    ),
    case(
        "as_strided_scatter",
        BIG,
        X,
        [1000, 1000],
        [2000, 2],
        stock=lambda x, v: x.at[:1000, ::2].set(v),
    ),
    case(
        "fill_diagonal",
        BIG,
        0.0,
        pytorch=lambda x, value: x.clone().fill_diagonal_(value),
        stock=lambda x: jnp.fill_diagonal(x, 0, inplace=False),
    ),
]
