"""Ordering and histograms."""

import torch

from benchmarks.sweep.arrays import (
    INTS,
    TALL,
    VECTOR,
    M,
    X,
)
from benchmarks.sweep.case import case
from benchmarks.sweep.inputs import (
    integers,
    mask,
    normal,
    uniform,
)

_EDGES = normal(5000).then("sorted", torch.msort)
_RUNS = integers(0, 10_000, M).then("sorted", torch.msort)
_ROWS, _POINTS = integers(0, 10, 20_000, 4), normal(300_000, 3)
_BINS = [normal(17).then("sorted", torch.msort)] * 3

CASES = [
    *(case("sort", x, dim=dim, stable=True) for x, dim in [(VECTOR, 0), (X, 0), (X, 1), (INTS, 1)]),
    case("sort", TALL, dim=1, stable=True),
    case("argsort", X, stable=True),
    case("msort", X),
    *(case("topk", x, k, dim) for x, k, dim in [(VECTOR, 100, 0), (X, 10, 0), (X, 10, 1)]),
    case("searchsorted", _EDGES, VECTOR),
    case("searchsorted", X.then("sorted", lambda x: x.sort().values), normal(1000, 100)),
    case("bucketize", VECTOR, normal(16).then("sorted", torch.msort)),
    *(case("quantile", X, 0.3, *dim) for dim in [(), (0,), (1,)]),
    case("quantile", VECTOR, uniform(0, 1, 100)),
    case("quantile", TALL, 0.3, 1),
    case("nanquantile", X, 0.3, 1),
    case("unique", X),
    case("unique", INTS, return_inverse=True, return_counts=True),
    case("_unique", INTS, True, True),
    case("_unique2", INTS, True, True, True),
    case("unique_consecutive", _RUNS, return_counts=True),
    case("unique_dim", _ROWS, 0, True, True, True),
    case("unique_dim_consecutive", _ROWS, 0, True, True),
    *(case("where", mask(chance, 1000, 1000)) for chance in (0.01, 0.5)),
    case("histogramdd", _POINTS, [16] * 3),
    case("histogramdd", normal(M, 1), [100]),
    case("histogramdd_bin_edges", _POINTS, [16] * 3),
    case("histogramdd_from_bin_cts", _POINTS, [16] * 3, weight=normal(300_000)),
    case("histogramdd_from_bin_tensors", _POINTS, _BINS),
]
