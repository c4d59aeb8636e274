"""Arithmetic on the logarithms of probabilities."""

import math

from tests.harness import Call, Row, suite
from tests.ops.pointwise.samples import FLOAT32, edge_pairs


def probabilities(make):
    yield Call(make(3, 5, low=0.1, high=0.9))
    for eps in (None, 0.0, 0.25, 0.75, -1.0):
        yield Call(make.of([0, 1e-30, 0.25, 0.5, 0.999, 1, 2, -1, math.inf, math.nan]), eps)


def products(make):
    yield Call(make(3, 5), make(3, 5, low=0.5))
    yield Call(make.special()[:, None], make.special())
    yield Call(2, make(3, low=0.5))


TestLogarithms = suite(
    *(Row(name, edge_pairs, dtypes=FLOAT32) for name in ("logaddexp", "logaddexp2")),
    Row("logit", probabilities, dtypes=FLOAT32),
    Row("xlogy", products, dtypes=FLOAT32),
)
