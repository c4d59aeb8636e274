"""The choice between two arrays."""

import torch

from tests.harness import Call, OpInfo, Row, suite


def choices(make):
    def mask(*shape):
        return make(*shape, dtype=torch.bool)

    yield Call(mask(3, 5), make(3, 5), make(5))
    yield Call(mask(2, 1), make.special(), make.special().flip(0))
    yield Call(mask(), make(), make())
    yield Call(mask(0), make(0), make())
    yield Call(mask(6), make(6), 0.5)
    yield Call(mask(6), 300, make(6))
    yield Call(mask(6), 1, 2.0)
    yield Call(make(6), make(6), make(6))
    yield Call(mask(2), make(3), make(3))


TestWhere = suite(
    Row("where", choices, opinfo=OpInfo(adapter=lambda op, x, mask, y: op(mask, x, y)))
)
