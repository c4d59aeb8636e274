"""Outer, Kronecker and cross products against PyTorch."""

import torch

from tests.harness import BATCH, Call, OpInfo, Row, suite

SINGLE = (torch.float32,)


def blocks(make):
    yield Call(make(2, 3), make(4, 1, 2))
    yield Call(make(), make(0, 2))
    yield Call(make(), make(2, dtype=torch.float16))


def vectors(make):
    yield Call(make(2, 3, 3), make(1, 3, 3))
    yield Call(make(2), make(2))


TestOuterProducts = suite(
    Row("outer"),
    Row("ger", lambda make: [Call(make(2), make(3)), Call(make(2, 1), make(3))], dtypes=SINGLE),
    Row("kron", blocks, dtypes=SINGLE),
    Row("cross", vectors, dtypes=SINGLE, symbolic=BATCH),
    Row(
        "linalg_cross",
        lambda make: [Call(make(2, 3), make(2, 3))],
        torch.linalg.cross,
        SINGLE,
        opinfo=OpInfo("linalg.cross"),
        symbolic=BATCH,
    ),
)
