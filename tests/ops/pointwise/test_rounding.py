"""Rounding."""

from tests.harness import (
    Call,
    Row,
    suite,
)
from tests.ops.pointwise.samples import (
    unary,
)


def roundings(make):
    yield from unary(make)
    if make.is_float:
        for decimals in (1, 3, -1):
            yield Call(make(50, low=-40, high=40), decimals=decimals)


TestRounding = suite(
    *(Row(name, unary) for name in "ceil floor frac trunc".split()), Row("round", roundings)
)
