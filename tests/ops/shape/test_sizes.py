"""Questions about shapes, against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import ops
from tests.harness import (
    FREE,
    Call,
    Row,
    assert_refused,
    suite,
)
from tests.ops.shape.samples import MOVED, aten


def arrays(make):
    return [Call(make(2, 3)), Call(make(2, 0, 3)), Call(make())]


def dims(make):
    return [Call(make(2, 3, 4), -2), Call(make(2, 0, 3), 0), Call(make(2), 1), Call(make(), 0)]


def formats(make):
    yield Call(make(2, 3))
    for shape in ((2, 3), (2, 3, 1, 4), (2, 1, 3, 4), (2, 3, 1, 1)):
        yield Call(make(*shape), torch.channels_last)


def row(name, samples, reference):
    return Row(name, samples, reference, MOVED, differentiable=False)


TestSizes = suite(
    row("numel", arrays, torch.numel),
    row("sym_numel", arrays, aten.sym_numel),
    row("sym_storage_offset", arrays, aten.sym_storage_offset),
    row("sym_size", dims, aten.sym_size.int),
    row("sym_stride", dims, aten.sym_stride.int),
    row("sym_is_contiguous", formats, aten.sym_is_contiguous),
    Row("broadcast_shapes", differentiable=False, symbolic=lambda make: Call((FREE, 1), (3,))),
)


def test_the_answers_can_size_an_array_under_jit():
    blank = jax.jit(lambda x: jnp.zeros((ops.numel(x), *ops.sym_size(x), *ops.sym_stride(x))))
    assert blank(np.zeros((2, 3))).shape == (6, 2, 3, 3, 1)


@pytest.mark.parametrize("shapes", [((2,), (3,)), ((-1,),), ((1.0,),)])
def test_broadcast_shapes_refuses(shapes):
    assert_refused(ops.broadcast_shapes, *shapes)
