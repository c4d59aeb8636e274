"""The ops that take a run of slices, against PyTorch."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import tensor

from jaxnative import ops
from tests.harness import (
    Call,
    Row,
    assert_refused,
    check_call,
    suite,
)
from tests.ops.shape.samples import MOVED, aten, exported


def selections(make):
    yield Call(make(2, 3, 4), 1, -3)
    yield Call(make(), 0, 0)
    yield Call(make(0), 0, 0)
    for index in (2, 3, 5, -4):
        yield Call(make(3), 0, index)


def slices(make):
    yield Call(make(2, 7), -1, 1, -1, 2)
    yield Call(make(3))
    yield Call(make(5), 0, -9, 2**63 - 1, 2**40)
    yield Call(make(5), 0, 4, 2, 3)
    yield Call(make(5), 0, None, 2, 0)
    yield Call(make(5), 0, 1.5)
    yield Call(make())


def narrowings(make):
    yield Call(make(2, 5), 1, -3, 2)
    yield Call(make(5), 0, 5, 0)
    yield Call(make(5), 0, -1, 2)


def narrowings_from_an_array(make):
    yield Call(make(2, 5), 1, tensor(-3), 2)
    for start in (4, -6, -1):
        yield Call(make(5), 0, tensor(start), 2)
    yield from narrowings(make)


TestSlicing = suite(
    Row("select", selections, dtypes=MOVED),
    Row("select_copy", selections, dtypes=MOVED),
    Row("slice", slices, aten.slice.Tensor, MOVED),
    Row("slice_copy", slices, dtypes=MOVED),
    Row("narrow", narrowings_from_an_array, dtypes=MOVED),
    Row("narrow_copy", narrowings, dtypes=MOVED),
)


def test_select_copy_past_the_end_is_an_index_error():
    assert_refused(ops.select_copy, jnp.arange(3), 0, 5, error=IndexError, match="got 5")


@settings(max_examples=10)  # Each example compiles.
@given(st.none() | st.integers(-9, 9), st.none() | st.integers(-9, 9), st.integers(-1, 8))
def test_any_slice(start, end, step):
    check_call(ops.slice_copy, torch.slice_copy, Call(torch.arange(6), 0, start, end, step))


@pytest.mark.parametrize("length", [1, 6])
def test_slices_of_a_symbolic_length(length):
    def pieces(x, y):
        spans = [(0, 2**63 - 1, 1), (-3, None, 2), (2, -1, 1), (None, y.size, 1), (y.size, 4, 3)]
        return [ops.slice_copy(x, 0, *span) for span in spans]

    x, y = np.arange(length, dtype="f4"), np.zeros(2, "f4")
    results = exported(pieces, "n", "m")(x, y)
    for result, expected in zip(results, [x, x[-3::2], x[2:-1], x[:2], x[2:4:3]], strict=True):
        np.testing.assert_array_equal(result, expected)


def test_what_a_symbolic_length_turns_out_to_lack_is_nan():
    picks = exported(lambda x: (ops.select(x, 0, 2), ops.narrow(x, 0, 1, 2)), "n")
    assert all(np.isnan(result).all() for result in picks(np.ones(2, "f4")))
