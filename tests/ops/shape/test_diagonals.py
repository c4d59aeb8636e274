"""The ops on diagonals and triangles, against PyTorch."""

import torch

from jaxnative import ops
from tests.harness import (
    Call,
    Row,
    assert_matches,
    suite,
)
from tests.ops.shape.samples import MOVED, exported


def diagonals(make):
    yield Call(make(3, 2, 4), -1, 2, 0)
    yield Call(make.special().expand(15, -1))
    yield Call(make(2, 3), 7)
    yield Call(make(3), 0, 0, -1)
    yield Call(make())


def triangles(make):
    yield Call(make(2, 3, 4), 1)
    yield Call(make.special().reshape(5, 3), -1)
    for diagonal in (2**40, -(2**40)):
        yield Call(make(2, 3), diagonal)


def embeddings(make):
    return [Call(make(2, 3), -1, 2, 0), Call(make.special(), 2), Call(make(0), 1)]


TestDiagonals = suite(
    *(Row(name, diagonals, dtypes=MOVED) for name in ("diagonal", "diagonal_copy")),
    Row("diag_embed", embeddings, dtypes=MOVED),
    Row("diag"),
    Row("diagflat"),
    *(Row(name, triangles, dtypes=MOVED) for name in ("tril", "triu")),
)


def test_the_offset_may_be_symbolic():
    def causal(x):
        return ops.tril(x, x.shape[1] - x.shape[0]), ops.diagonal(x, x.shape[1] - x.shape[0])

    x = torch.arange(8.0).reshape(2, 4)
    assert_matches(exported(causal, "n, m")(x.numpy()), (x.tril(2), x.diagonal(2)))
