"""The ops that write whole slices, against PyTorch."""

import jax
import numpy as np
import pytest
import torch
from jax.experimental import checkify
from torch import tensor

import jaxnative
from jaxnative import ops
from tests.harness import (
    Call,
    Maker,
    OpInfo,
    Row,
    assert_refused,
    suite,
)
from tests.ops.shape.samples import LARGE, MOVED


def placements(make):
    yield Call(make(2, 4, 3), 1, tensor([3, 0]), make(2, 2, 3))
    yield Call(make(LARGE), -1, torch.arange(LARGE).flip(0), make(LARGE))
    yield Call(make(), 0, tensor([0]), make(1))
    yield Call(make(4), 0, tensor(1), make())
    yield Call(make(2, 0), 0, tensor([1]), make(1, 0))
    yield Call(make(0), 0, tensor([0]), make(1))
    yield Call(make(3), 0, tensor([[0]]), make(1))
    yield Call(make(3), 0, tensor([0.0]), make(1))
    yield Call(make(3), 0, tensor([0, 1]), make(1))
    yield Call(make(3), 0, tensor([0]), make(1, dtype=torch.int8))
    yield Call(make(2, 1), 0, tensor([1]), make(1))


def additions(make):
    yield Call(make(2, 4, 3), 1, tensor([3, 0, 3]), make(2, 3, 3))
    yield Call(make(3), 0, tensor([1, 1]), make(2), alpha=2)
    yield Call(make(3), 0, tensor([-1]), make(1))


def fillings(make):
    yield Call(make(2, 4), 1, tensor([3, 3, 0]), make())
    yield Call(make(3), 0, tensor(-1), 7)
    yield Call(make(3), 0, tensor(1), 300)
    yield Call(make(3), 0, tensor([3]), 1)


TestSlices = suite(
    Row("index_copy", placements, dtypes=MOVED),
    Row("index_add", additions, dtypes=(torch.float32, torch.bool)),
    Row("index_fill", fillings, dtypes=(torch.float32, torch.uint8)),
    Row("index_reduce", opinfo=OpInfo(also_computes=(torch.bool, torch.complex64))),
)


@pytest.mark.parametrize("length", [3, LARGE])
@pytest.mark.parametrize("bad", [lambda length: length + 2, lambda length: -1])
def test_index_copy_out_of_range(length, bad):
    x, index = np.arange(length, dtype=np.float32), np.array([bad(length), 1])
    arguments = (x, 0, index, np.float32([9, 8]))
    assert_refused(ops.index_copy, *arguments, error=IndexError, match=f"got {index[0]}")
    traced = jax.jit(ops.index_copy, static_argnums=1)
    np.testing.assert_array_equal(traced(*arguments), [np.nan, 8, *x[2:]])
    with jaxnative.checks():
        error, _ = checkify.checkify(lambda index: traced(x, 0, index, arguments[3]))(index)
    assert "index_copy: index must be in" in error.get()


def test_index_copy_keeps_the_last_of_a_repeated_index():
    make = Maker(torch.float32)
    call = Call(make(5), 0, make(LARGE, low=0, dtype=torch.int64), make(LARGE))
    expected = call.args[0].numpy().copy()
    expected[call.args[2].numpy()] = call.args[3].numpy()
    np.testing.assert_array_equal(call.apply_jax(ops.index_copy, call.arrays()), expected)
