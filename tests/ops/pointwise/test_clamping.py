"""Ops that choose between their operands."""

import numpy as np
import pytest
import torch

from jaxnative import ops
from tests.harness import Call, Row, suite
from tests.ops.pointwise.samples import LARGE, binary


def clamps(make):
    yield from binary(make)
    if make.dtype != torch.bool:
        yield Call(make.special(), 1)
    yield Call(make.special(), 0.5)
    yield Call(make(6), 300)


def thresholds(make):
    yield Call(make(3, 5), 1, 2)
    yield Call(make.special(), 0.5, 9.75)
    yield Call(make(), 0, 0)
    yield Call(make(0), 0, 0)
    yield Call(make(LARGE), 0.1, 3)
    yield Call(make(6), 300, 1)
    yield Call(make(6), 1j, 1)


def ranges(make):
    yield Call(make(3, 5), make(3, 5, high=0), make(5, low=0))
    values = make.special()
    yield Call(*torch.cartesian_prod(values, values, values).T)
    for low, high in ((0, 2.5), (None, 1), (2, 1), (None, None), (0, 300), (1j, 2)):
        yield Call(values, low, high)


# Between the two zeros PyTorch's vector loop picks the second operand, and its scalar loop the
# first. The ops pick the first.
EITHER_ZERO = {"signed_zeros": False}

TestClamping = suite(
    *(Row(name, binary) for name in ("fmax", "fmin")),
    *(Row(name, binary, **EITHER_ZERO) for name in ("maximum", "minimum")),
    *(Row(name, clamps, **EITHER_ZERO) for name in ("clamp_max", "clamp_min")),
    Row("clamp", ranges, dtypes=(torch.float32, torch.int8), **EITHER_ZERO),
    Row("threshold", thresholds, opinfo="nn.functional.threshold"),
)


@pytest.mark.optimised
@pytest.mark.parametrize("name", ["maximum", "minimum", "clamp_min", "clamp_max", "clamp"])
def test_of_two_zeros_the_first_is_kept_at_any_length(name):
    zeros = np.resize(np.float32([0.0, -0.0]), 67)
    bounds = [-zeros] * (1 + (name == "clamp"))
    np.testing.assert_array_equal(np.signbit(getattr(ops, name)(zeros, *bounds)), np.signbit(zeros))
