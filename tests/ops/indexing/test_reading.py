"""The ops that read at given indices, against PyTorch."""

import torch
from torch import tensor

from tests.harness import Call, OpInfo, Row, suite
from tests.ops.shape.samples import MOVED


def selections(make):
    yield Call(make(2, 4, 3), 1, tensor([3, 0, 3]))
    yield Call(make.special(), 0, tensor(1))
    yield Call(make(), 0, tensor([0]))
    yield Call(make(0, 2), 0, tensor([], dtype=torch.int64))
    yield Call(make(), 0, tensor([0, 0]))
    for index in ([-1], [[0]], [0.0]):
        yield Call(make(3), 0, tensor(index))


def gatherings(make):
    yield Call(make(2, 4, 3), 1, tensor([[[3, 0], [3, 1]], [[2, 2], [0, 1]]]))
    yield Call(make(), 0, tensor([0, 0]))
    yield Call(make(3), 0, tensor(2))
    yield Call(make(3), 0, tensor([-1]))


def takings(make):
    yield Call(make(2, 3), tensor([[5, -6], [0, 2]]))
    yield Call(make(0), tensor([0]))


def takings_along(make):
    yield Call(make(2, 4, 1), tensor([[[3, -1, 0], [1, 1, 2]]]), 1)
    yield Call(make(2, 3), tensor([[5], [0]]))
    yield Call(make(2, 3), tensor([0]), 1)
    yield Call(make(2, 3), tensor([[0], [0], [0]]), 1)


TestReading = suite(
    Row("index_select", selections, dtypes=MOVED),
    Row("gather", gatherings, dtypes=MOVED, opinfo=OpInfo(inapplicable_errors=["out tensor"])),
    Row("take", takings, dtypes=MOVED),
    Row("take_along_dim", takings_along, dtypes=MOVED),
)
