"""The ops that find coordinates, against PyTorch."""

import torch

from jaxnative import ops
from tests.harness import (
    Call,
    Maker,
    Row,
    check_call,
    suite,
)
from tests.ops.shape.samples import MOVED


def sparse_values(make):
    yield Call(make.of([[0, 1e-40, -0.0], [torch.nan, 0, 2]]))
    yield Call(make.of(1))


def padded_values(make):
    return [Call(*call.args, size=4, fill_value=9) for call in sparse_values(make)]


def count(call, expected):
    return {"size": len(expected[0] if isinstance(expected, tuple) else expected)}


def positions(make):
    return [Call(make.of([[5, -1], [0, -24]]), (2, 3, 4)), Call(make.of([1]), (2, -1))]


TestNonzero = suite(
    Row("nonzero", sparse_values, dtypes=MOVED, differentiable=False, sizing=count),
    Row("argwhere", sparse_values, dtypes=MOVED, differentiable=False, sizing=count),
    Row("nonzero_static", padded_values, dtypes=MOVED, differentiable=False),
    Row("unravel_index", positions, dtypes=(torch.int32,), differentiable=False),
)


def test_nonzero_of_a_large_array():
    check_call(ops.nonzero, torch.nonzero, Call(Maker(torch.float32)(300, 300) > 3))
