"""The ops that reorder elements or cut them off, against PyTorch."""

import torch

from jaxnative import ops
from tests.harness import (
    Call,
    Row,
    check_call,
    suite,
)
from tests.ops.shape.samples import LARGE, MOVED, matrices


def flips(make):
    yield Call(make(2, 3, 4), [2, 0])
    yield Call(make(), (0,))
    yield Call(make(2), [])
    yield Call(make(2, 3), [1, -1])
    yield Call(make(2, 3), [2])


def rolls(make):
    yield Call(make(3, 4), [1, -6], [0, -1])
    yield Call(make(LARGE, 2), 2**40 + 1)
    yield Call(make(3, 4), (1, 2), (1, 1))
    yield Call(make(0, 2), 1, 0)
    yield Call(make(), 1, [])
    yield Call(make(3, 4), 1, [0, 1])
    yield Call(make(3, 4), [1, 2])


def turns(make):
    yield Call(make(2, 3, 4), -1, [2, 0])
    yield Call(make(2, 3))
    yield Call(make(2, 0), 6)
    yield Call(make(2, 3), 1, [0, -2])
    yield Call(make(2, 3), 1, [0, 2])


def templates(make):
    yield Call(make(2, 3), make(2, 2))
    yield Call(make(3), make(2, 4, dtype=torch.int8), memory_format=None)
    yield Call(make(0), make())
    yield Call(make(), make(0, 2))


def resize_as_reference(input, the_template, memory_format=None):
    """PyTorch's resize leaves new elements uninitialised, and has no gradient."""
    padded = torch.cat([input.flatten(), input.new_zeros(the_template.numel())])
    return padded[: the_template.numel()].reshape(the_template.shape)


def resizes(make):
    yield Call(make(2, 3), [2, 2])
    yield Call(make(3), 2, 4)
    yield Call(make(3), [-1])


def resize_reference(input, *size):
    return resize_as_reference(input, torch.empty(*size))


TestRearranging = suite(
    Row("flip", flips, dtypes=MOVED),
    Row("fliplr", matrices, dtypes=MOVED),
    Row("flipud", matrices, dtypes=MOVED),
    Row("roll", rolls, dtypes=MOVED),
    Row("rot90", turns, dtypes=MOVED),
    Row("resize", resizes, resize_reference, MOVED, opinfo="resize_"),
    Row("resize_as", templates, resize_as_reference, (*MOVED, torch.bool), opinfo="resize_as_"),
)


def test_resize_as_starts_as_pytorch_does():
    x, template = torch.arange(6.0).reshape(2, 3), torch.zeros(4, 1, dtype=torch.int32)
    check_call(ops.resize_as_, torch.Tensor.resize_as_, Call(x, template))
