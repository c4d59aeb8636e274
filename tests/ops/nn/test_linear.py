"""Dense layers against PyTorch."""

import torch

from jaxnative import ops
from tests.harness import Call, Maker, Row, assert_matches, suite
from tests.ops.nn.layer_tools import assert_half_operands, on_batch_shards


def linears(make):
    yield Call(make(2, 3, 4), make(5, 4), make(5))
    yield Call(make(3, 4), make(4))
    yield Call(make(3, 4), make(5, 4), make())
    yield Call(make(3, 0), make(5, 0), make(5))
    yield Call(make(3, 4), make(4, 5))
    yield Call(make(3, 4), make(5, 4), make(4))
    yield Call(make(3, 4), make(5, 4, dtype=torch.float16))
    yield Call(make(), make(5, 1))


def bilinears(make):
    yield Call(make(2, 3), make(2, 4), make(5, 3, 4), make(5))
    yield Call(make(2, 3), make(1, 4), make(5, 3, 4))
    yield Call(make(2, 3), make(2, 4), make(5, 4, 3))
    yield Call(make(2, 3), make(2, 4), make(5, 3, 4), make(4))


TestLinear = suite(
    Row("nn.functional.linear", linears, dtypes=(torch.float32,)),
    Row("nn.functional.bilinear", bilinears, dtypes=(torch.float32,)),
)


def test_half_precision_keeps_its_operands_on_accelerators():
    make = Maker(torch.bfloat16)
    assert_half_operands(ops.linear, next(linears(make)))
    assert_half_operands(ops.bilinear, next(bilinears(make)))


def test_shards_over_the_batch():
    call = next(linears(Maker(torch.float32)))
    expected = call.apply(torch.nn.functional.linear, call.tensors)
    assert_matches(on_batch_shards(ops.linear, call, [0]), expected)
