"""Arithmetic on the logarithms of probabilities."""

from tests.harness import (
    Call,
    Row,
    suite,
)
from tests.ops.pointwise.samples import (
    FLOAT32,
    edge_pairs,
    edges,
)


def probabilities(make):
    yield from edges(make)
    for eps in (0.0, 0.25, 0.75, -1.0):
        yield Call(make.special(), eps)


def products(make):
    yield Call(make(3, 5), make(3, 5, low=0.5))
    yield Call(make.special()[:, None], make.special())
    yield Call(2, make(3, low=0.5))


TestLogarithms = suite(
    *(Row(name, edge_pairs, dtypes=FLOAT32) for name in ("logaddexp", "logaddexp2")),
    Row("logit", probabilities, dtypes=FLOAT32),
    Row("xlogy", products, dtypes=FLOAT32),
)
