"""Rounding."""

import torch

from tests.harness import Call, OpInfo, Row, suite
from tests.ops.pointwise.samples import unary


def roundings(make):
    yield from unary(make)
    if make.is_float:
        for decimals in (1, 3, -1):
            yield Call(make(50, low=-40, high=40), decimals=decimals)


def round_reference(input, decimals=0):
    # PyTorch's overload with decimals has no kernel for integers, even at 0.
    return torch.round(input, decimals=decimals) if decimals else torch.round(input)


TestRounding = suite(
    *(Row(name, unary) for name in "ceil floor frac trunc".split()),
    Row("round", roundings, opinfo=OpInfo(reference=round_reference)),
)
