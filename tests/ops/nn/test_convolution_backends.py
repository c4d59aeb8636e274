"""The convolutions that ATen names after its kernels."""

import functools
import math

import jax
import pytest
import torch
import torch.nn.functional as F

from jaxnative import ops
from tests.harness import (
    FREE,
    Call,
    Maker,
    Row,
    check_call,
    check_gradient,
    suite,
)
from tests.ops.nn.images import SINGLE, small, with_specials

aten = torch.ops.aten


def dilated2d(make):
    make = small(make)
    x, weight = make(2, 3, 7, 8), make(4, 3, 2, 3)
    yield Call(x, weight, [2, 3], make(4), [2, 1], [1, 2], [3, 2])
    yield Call(x[0], weight, [2, 3])
    yield Call(x[:0], weight, [2, 3], make(4))
    yield Call(x[:, :, :1], weight, [2, 3])
    yield Call(x, weight, [3, 3])
    yield Call(x, weight[:, :2], [2, 3])
    yield Call(x, weight.to(torch.int8), [2, 3])
    yield Call(x[0, 0], weight, [2, 3])
    yield Call(x, weight, [2, 3], make(3))
    yield Call(x, weight, [2, 3], dilation=[9, 1])
    for name, value in (("stride", [0, 1]), ("padding", [1, 1, 1]), ("dilation", [1, 0])):
        yield Call(x, weight, [2, 3], **{name: value})


def dilated3d(make):
    make = small(make)
    x, weight = make(2, 2, 5, 6, 7), make(3, 2, 2, 1, 3)
    yield Call(x, weight, [2, 1, 3], make(3), [1, 2, 2], [1, 0, 2], [2, 1, 2])
    yield Call(x[0], weight, [2, 1, 3])
    yield Call(x, weight, [2, 1])


def dilated_reference(input, weight, *args, **kwargs):
    native = getattr(aten, f"slow_conv_dilated{weight.ndim - 2}d")
    if not input.requires_grad:
        return native(input, weight, *args, **kwargs)
    # The op's own backward takes neither a missing batch axis nor an empty output.
    batched = input.ndim == weight.ndim
    result = native(input if batched else input[None], weight, *args, **kwargs)
    return (result if batched else result[0]) if result.numel() else result.detach()


def depthwise(make):
    make = small(make)
    x = make(2, 3, 5, 6, 7)
    yield Call(x, make(6, 1, 2, 1, 3), [2, 1, 3], make(6), [1, 2, 2], [1, 0, 2], [2, 1, 2])
    yield Call(x[0], make(3, 1, 3, 4, 3), [3, 4, 3], padding=1)
    yield Call(x[:0], make(3, 1, 1, 1, 1), 1)
    yield Call(x, make(4, 1, 1, 1, 1), 1)
    yield Call(x, make(3, 2, 1, 1, 1), 1)
    yield Call(x, make(3, 1, 6, 6, 6), 6)
    yield Call(x, make(3, 1, 1, 1, 1), 1, padding=-1)


def depthwise_reference(input, weight, kernel_size, *args, **kwargs):
    return F.conv3d(input, weight, *args, **kwargs, groups=input.shape[-4])


def conv_backwards(make):
    make = small(make)
    operands = make(2, 4, 4, 7), make(2, 3, 7, 5), make(4, 3, 2, 3)
    geometry = [2, 3], [2, 1], [1, 2]
    yield Call(*operands, *geometry, [True, True, True])
    yield Call(*operands, *geometry, [False, True, False])
    yield Call(operands[0][:0], operands[1][:0], operands[2], *geometry, [True, True, True])
    yield Call(*operands, [2, 3], [1, 1], [1, 2], [True, True, True])
    yield Call(*operands, *geometry, [True, True])


def free_convolution(rank, channels=2):
    def call(make):
        make = small(make)
        return Call(make(FREE, 2, *[FREE] * rank), make(4, channels, *[2] * rank), [2] * rank)

    return call


def free_backward(make):
    x, weight = make(FREE, 2, FREE, FREE, low=-1, high=1), make(2, 2, 3, 3, low=-1, high=1)
    return Call(x.flip(0), x, weight, [3, 3], [1, 1], [1, 1], [True] * 3)


# A symbolic size of weight could not be shown to equal kernel_size.
TestBackends = suite(
    Row(
        "slow_conv_dilated2d",
        dilated2d,
        dilated_reference,
        (*SINGLE, torch.float64, torch.int64),
        symbolic=free_convolution(2),
    ),
    Row(
        "slow_conv_dilated3d",
        dilated3d,
        dilated_reference,
        (torch.float32, torch.int64),
        symbolic=free_convolution(3),
    ),
    Row(
        "conv_depthwise3d",
        depthwise,
        depthwise_reference,
        SINGLE,
        symbolic=free_convolution(3, channels=1),
    ),
    Row(
        "slow_conv2d_backward",
        conv_backwards,
        aten._slow_conv2d_backward,
        SINGLE,
        symbolic=free_backward,
    ),
)


@pytest.fixture
def make():
    return small(Maker(torch.float32))


@pytest.mark.parametrize(
    ("name", "shape", "size", "stride"),
    [
        ("slow_conv_dilated2d", (2, 2, 131, 260), [3, 3], [1, 2]),
        ("slow_conv_dilated3d", (1, 2, 31, 30, 40), [2, 3, 2], [2, 1, 1]),
    ],
)
def test_large_inputs_take_matrix_products(make, name, shape, size, stride):
    op, oracle, twos = getattr(ops, name), getattr(aten, name), [2] * len(size)
    x, weight = make(*shape), make(4, shape[1], *size)
    call = Call(x, weight, size, make(4), stride, twos, twos)
    # The weight's gradient is a sum over tens of thousands of positions.
    check_gradient(op, oracle, call, tolerance=(1e-4, 1e-3))
    jax.export.export(jax.jit(functools.partial(call.apply_jax, op)), platforms=["cuda"])(
        call.arrays()
    )
    with_specials(x)
    check_call(op, oracle, call)


def test_an_infinite_weight_times_padding_is_nan(make):
    x, weight = make(1, 3, 6, 5), make(2, 3, 3, 3)
    weight[0, 1, 0, 1] = math.inf
    call = Call(x, weight, [3, 3], padding=[1, 1])
    check_call(ops.slow_conv_dilated2d, aten.slow_conv_dilated2d, call)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_negative_padding_crops(dtype):
    make = Maker(dtype)
    x, weight = make(1, 2, 7, 8, low=-2, high=2), make(2, 2, 2, 3, low=-2, high=2)

    def oracle(x, weight, *args, **kwargs):
        return aten.slow_conv_dilated2d(x.float(), weight.float(), *args, **kwargs).to(dtype)

    check_call(ops.slow_conv_dilated2d, oracle, Call(x, weight, [2, 3], padding=[-1, -2]))
