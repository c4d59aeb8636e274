"""Tests of all of an array's elements against PyTorch."""

import torch

from tests.harness import (
    Call,
    Row,
    suite,
)

SOME_DTYPES = (torch.bool, torch.int32, torch.float16, torch.float32, torch.complex64)


def truths(make):
    yield Call(make.of([[0, 1, 2], [0, 0, 0], [1, 1, 3]]), 1)
    yield Call(make.special())
    yield Call(make.special(), [])
    yield Call(make(2, 3, 2), (0, -1), True)
    yield Call(make(0, 2), 0)
    yield Call(make())
    yield Call(make(2), 1)


def equalities(make):
    x = make(3, 4)
    yield Call(x, x)
    yield Call(make.special(), make.special())
    yield Call(x, make(3, 4))
    yield Call(x, x[None])
    yield Call(make.of([0, 1]), torch.tensor([-0.0, 1]))
    yield Call(make(0), make(0))


TestTruth = suite(
    Row("all", truths, dtypes=(torch.uint8, torch.float32, torch.complex64), differentiable=False),
    Row("any", truths, dtypes=(torch.uint8, torch.float32), differentiable=False),
    Row("equal", equalities, dtypes=SOME_DTYPES, differentiable=False),
)
