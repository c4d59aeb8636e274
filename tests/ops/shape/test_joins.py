"""The ops that join arrays, against PyTorch."""

import torch

from tests.harness import (
    FREE,
    Call,
    Row,
    suite,
)
from tests.ops.shape.samples import MOVED


def joins(make):
    yield Call([make(2, 3), make(2, 1)], -1)
    yield Call((make.special(), make(2, dtype=torch.int8), make(0, dtype=torch.float16)))
    yield Call([make(0), make(2, 3)], axis=1)
    yield Call([make(0), make(0)], 3)
    yield Call([make(1) for _ in range(20)])
    yield Call([make(0, 2), make(2, 3)])
    yield Call([make(2), 1])
    yield Call([make(2), make(2)], 1)


def stacks(make):
    yield Call([make(2, 3), make(2, 3)], -1)
    yield Call([make(), make(dtype=torch.int8)])
    yield Call([make(0), make(0)], 1)
    yield Call([make(2), make(3)])
    yield Call([make(2)], 2)
    yield Call([])


def low_ranks(make):
    return [Call([make(3), make(3)]), Call([make(), make(1, dtype=torch.int8)]), Call([make(0)])]


def blocks(make):
    yield Call(make(2, 3), make(), make(2, dtype=torch.int8), make(0, 2))
    yield Call()
    yield Call(make(1, 1, 1))


TestJoins = suite(
    Row("cat", joins, dtypes=(*MOVED, torch.uint8, torch.bfloat16)),
    *(Row(name, joins, dtypes=MOVED) for name in ("concat", "concatenate")),
    Row("row_stack", low_ranks, dtypes=MOVED),
    Row("stack", stacks, dtypes=MOVED),
    *(Row(name, low_ranks, dtypes=MOVED) for name in "hstack vstack dstack column_stack".split()),
    Row("block_diag", blocks, dtypes=MOVED),
    Row(
        "chunk_cat",
        opinfo="_chunk_cat",
        symbolic=lambda make: Call([make(FREE, 3), make(FREE, 4, 2)], 1, 2),
    ),
)
