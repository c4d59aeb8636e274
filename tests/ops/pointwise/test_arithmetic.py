"""Sums, products and quotients."""

import pytest
import torch

from jaxnative import ops
from tests.harness import HALVES, Call, Maker, Row, check_call, suite
from tests.ops.pointwise.samples import FLOAT32, binary_or_number, edges, one_pair, reflected, unary


def with_alpha(make):
    yield from binary_or_number(make)
    for alpha in (2, -0.5, True, 1j):
        yield Call(make(6), make(6), alpha=alpha)
    yield Call(make(6), 2, alpha=3)
    yield Call(2, make(6))


def divisions(make):
    yield from binary_or_number(make)
    for mode in ("trunc", "floor", "nearest"):
        yield Call(make(30), make(30, nonzero=True), rounding_mode=mode)
        yield Call(make(6), 0, rounding_mode=mode)
    if make.is_float:
        yield Call(make.special()[:, None], make.special(), rounding_mode="floor")
        yield Call(make.special()[:, None], make.special(), rounding_mode="trunc")


def ternary(make):
    yield Call(make(3, 5), make(3, 5), make(3, 5, low=1))
    yield Call(make.special(), make.special().flip(0), make.special(), value=2)
    yield Call(make(2, 1), make(3), make(low=1), value=2.5)
    yield Call(make(0), make(0), make(1))
    yield Call(make(6, dtype=torch.int32), make(6), make(6, low=1), value=1j)
    yield Call(make(2), make(3), make(3))


def interpolations(make):
    yield Call(make(3, 5), make(3, 5), make(3, 5, low=-1, high=2))
    yield Call(make.special()[:, None], make.special(), 0.75)
    for weight in (0, 0.1, 1, 1j, make(), make(6, dtype=torch.int32)):
        yield Call(make(6), make(6), weight)
    yield Call(make(0), make(0), 0.5)
    yield Call(make(6), make(6, dtype=torch.int32), 0.5)


TestArithmetic = suite(
    *(Row(name, unary) for name in ("abs", "neg", "positive")),
    Row("abs_", edges, torch.Tensor.abs_, (torch.float32, torch.complex64)),
    Row("zero", unary, reference=lambda x: x.clone().zero_(), opinfo="zero_"),
    Row("add", with_alpha),
    Row("sub", with_alpha),
    Row(
        "rsub",
        lambda make: [Call(make(3, 5), make(5), alpha=2), Call(make(3), 2.5, 3)],
        dtypes=FLOAT32,
    ),
    Row("mul", binary_or_number),
    Row("div", divisions),
    Row("true_divide", one_pair, dtypes=FLOAT32),
    Row("floor_divide", one_pair, dtypes=FLOAT32, differentiable=False),
    reflected("add", "__radd__"),
    reflected("sub", "__rsub__"),
    reflected("mul", "__rmul__"),
    # A broadcast operand's gradient is a sum of large quotients, which cancel.
    reflected("div", "__rdiv__", gradient_tolerance={torch.float32: (2e-5, 1e-5)}),
    Row("addcdiv", ternary),
    Row("addcmul", ternary),
    Row("lerp", interpolations),
)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_product_with_a_mask_keeps_nan_and_the_sign_of_zero(dtype):
    x = torch.tensor([torch.nan, torch.inf, -1.0], dtype=dtype)
    call = Call(x, torch.zeros(3, dtype=torch.bool))
    check_call(ops.mul, torch.mul, call)
    check_call(lambda x, mask: ops.mul(x, ops.type_as(mask, x)), torch.mul, call)


@pytest.mark.optimised
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_truncating_division_in_half_precision(dtype):
    ones, tenths = torch.ones(2, dtype=dtype), torch.full((2,), 0.1, dtype=dtype)
    quotient = Call(ones, tenths, rounding_mode="trunc")
    assert quotient.apply_jax(ops.div, quotient.arrays()).tolist() == [10, 10]
    make = Maker(dtype)
    x = make(3000, low=-90, high=90)
    for divisor in (make(3000), tenths[:1], tenths[0], 0.1):
        check_call(ops.div, torch.div, Call(x, divisor, rounding_mode="trunc"), tolerance=(0, 0))
