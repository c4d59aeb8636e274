"""Indexing by a list of optional arrays, against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import tensor

from jaxnative import ops
from tests.harness import (
    Call,
    Row,
    assert_refused,
    suite,
)
from tests.ops.shape.samples import MOVED, aten

ROWS, COLUMNS = tensor([[0], [-1]]), tensor([3, 0, -2])
MASK = tensor([[True, False, True], [False, False, True]])
ONE_TRUE = tensor([False, True])
# For an input of shape (2, 3, 4).
INDICES = [
    [None, ROWS, COLUMNS],
    [ROWS, None, COLUMNS],
    [MASK],
    [None, MASK[0].to(torch.uint8)],
    [MASK, COLUMNS],
    [MASK[:, 0], MASK[0]],
    [ONE_TRUE, None, COLUMNS],
    [tensor(1), MASK[0]],
    [MASK & False, tensor([1])],
]
BAD_INDICES = [
    [MASK.T],
    [MASK, COLUMNS[:2]],
    [ONE_TRUE | True, MASK[0] | True],
    [COLUMNS],
    [ROWS.float()],
    [None, COLUMNS[1:], COLUMNS],
    [ROWS] * 4,
]


def readings(make):
    return [Call(make(2, 3, 4), indices) for indices in INDICES + BAD_INDICES]


def open_length(call, expected):
    """A mask needs a size, unless an array of integers gives one."""
    arrays = [index for index in call.args[1] if index is not None]
    masks = [index for index in arrays if index.dtype != torch.int64]
    is_fixed = any(x.dtype == torch.int64 and x.shape[-1:] not in ((), (1,)) for x in arrays)
    return {"size": max(int(mask.sum()) for mask in masks)} if masks and not is_fixed else {}


def writings(make):
    x = make(2, 3, 4)
    for indices in INDICES:
        yield Call(x, indices, make(*aten.index(x, indices).shape))
    for indices in ([MASK], [tensor(1), MASK[0]]):
        yield Call(x, indices, make(4), True)
    yield Call(x, [None, MASK[0]], make(2, 1, 1))
    yield Call(x, [MASK], make())
    yield Call(x, [tensor([1, 1])], make(4), accumulate=True)
    for values in (make(2, 4), make(3), make(4, dtype=torch.int8)):
        yield Call(x, [MASK], values)


TestAdvanced = suite(
    Row("index", readings, aten.index, MOVED, sizing=open_length),
    Row("index_put", writings, aten.index_put, MOVED),
    Row("unsafe_masked_index", opinfo="_unsafe_masked_index"),
    Row("unsafe_masked_index_put_accumulate", opinfo="_unsafe_masked_index_put_accumulate"),
)


def test_a_mask_needs_a_size_only_to_read():
    x = jnp.array([[1.0, -2], [-3, 4]])
    written = jax.jit(lambda x: ops.index_put(x, [x[:, 0] < 0, jnp.array(1)], 0))(x)
    np.testing.assert_array_equal(written, [[1, -2], [-3, 0]])
    with pytest.raises(ValueError, match=r"index: .*pass size="):
        jax.jit(lambda x: ops.index(x, [x < 0]))(x)
    result, length = ops.index(x, [x < 0], size=3, fill_value=9, with_length=True)
    assert (result.tolist(), length) == ([-2, -3, 9], 2)
    assert_refused(ops.index, x, [jnp.array([0])], size=1, match="masks alone")


def test_too_few_values_for_a_mask_leave_a_nan_under_jit():
    assert np.isnan(jax.jit(ops.index_put)(jnp.zeros(3), [jnp.ones(3, bool)], jnp.ones(2))[0])
