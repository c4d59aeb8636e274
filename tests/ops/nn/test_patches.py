"""Folding, unfolding and the shuffles against PyTorch."""

import pytest
import torch
import torch.nn.functional as F

from jaxnative import ops
from tests.harness import (
    BATCH,
    FREE,
    Call,
    Maker,
    Row,
    check_call,
    suite,
)
from tests.ops.nn.images import SINGLE, free_image

aten = torch.ops.aten


def columns(make):
    yield Call(make(2, 3, 5, 6), [2, 3], [2, 1], [1, 2], [1, 2])
    yield Call(make(3, 5, 7), [2, 3], [1, 1], [0, 0], [2, 3])
    yield Call(make(2, 3, 12), [2, 9], [1, 1], [0, 1], [1, 2])
    yield Call(make(2, 3, 3), [4, 2], [1, 1], [0, 0], [1, 1])
    yield Call(make(2, 0, 3, 3), [2, 2], [1, 1], [0, 0], [1, 1])


def images(make):
    yield Call(make(2, 12, 20), [5, 6], [2, 3], [2, 1], [1, 2], [1, 2])
    yield Call(make(12, 4), [5, 7], [2, 3], [1, 1], [0, 0], [2, 3])
    yield Call(make(18, 6), [3, 12], [2, 9], [1, 1], [0, 1], [1, 2])
    yield Call(make(0, 4, 4), [3, 3], [2, 2], [1, 1], [0, 0], [1, 1])
    yield Call(make(2, 5, 4), [3, 3], [2, 2], [1, 1], [0, 0], [1, 1])
    yield Call(make(2, 4, 5), [3, 3], [2, 2], [1, 1], [0, 0], [1, 1])


def shuffles(make):
    return [Call(make(2, 6, 3), groups) for groups in (3, 4, 0)]


TestPatches = suite(
    Row("im2col", columns, aten.im2col, SINGLE),
    Row("nn.functional.unfold", symbolic=free_image(2, 3, padding=1)),
    Row("col2im", images, aten.col2im, (*SINGLE, torch.bool, torch.complex64), symbolic=BATCH),
    Row(
        "nn.functional.fold",
        lambda make: [Call(make(2, 8, 4), 3, 2)],
        dtypes=(torch.float32,),
        symbolic=lambda make: Call(make(FREE, 3, FREE), (1, FREE), (1, 3), padding=(0, 1)),
    ),
    Row("nn.functional.pixel_shuffle", symbolic=lambda make: Call(make(FREE, 8, FREE, FREE), 2)),
    Row("nn.functional.pixel_unshuffle", symbolic=lambda make: Call(make(FREE, FREE, 4, 6), 2)),
    Row("nn.functional.channel_shuffle", symbolic=free_image(2, 2)),
    Row(
        "native_channel_shuffle", shuffles, torch.channel_shuffle, (torch.float32,), symbolic=BATCH
    ),
)


@pytest.mark.parametrize("name", ["pixel_shuffle", "pixel_unshuffle"])
def test_a_factor_must_divide(name):
    make = Maker(torch.float32)
    for call in (Call(make(6, 2, 3), 2), Call(make(4, 2, 2), 0), Call(make(4, 4), 2)):
        check_call(getattr(ops, name), getattr(F, name), call)
