"""Unpooling against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from jaxnative import ops
from tests.harness import (
    FREE,
    Call,
    Maker,
    Row,
    assert_refused,
    check_call,
    suite,
)

aten = torch.ops.aten


def pooled(make, rank, *leading):
    """Windows overlap, so some indices repeat."""
    return getattr(F, f"max_pool{rank}d")(make(*leading, *[5] * rank), 3, 2, return_indices=True)


def unpools2d(make):
    yield Call(*pooled(make, 2, 2, 3), [5, 5])
    yield Call(*pooled(make, 2, 3), [5, 6])
    yield Call(*pooled(make, 2, 0, 3), [5, 5])
    yield Call(*pooled(make, 2, 2, 3), [2, 2])
    yield Call(*pooled(make, 2, 2, 3), [5])


def unpools3d(make):
    yield Call(*pooled(make, 3, 2, 2), [5, 5, 5], [2, 2, 2], [0, 0, 0])


def functional(rank):
    def free(make):
        pool = getattr(F, f"max_pool{rank}d")
        return Call(*pool(make(FREE, 2, 2 * FREE, *[2] * (rank - 1)), 2, return_indices=True), 2)

    return Row(f"nn.functional.max_unpool{rank}d", symbolic=free)


TestUnpooling = suite(
    Row("max_unpool2d", unpools2d, aten.max_unpool2d, (torch.float32,)),
    Row("max_unpool3d", unpools3d, aten.max_unpool3d, (torch.float32,)),
    *map(functional, (1, 2, 3)),
)


def test_an_output_size_must_be_near_the_usual_one():
    call = Call(*pooled(Maker(torch.float32), 1, 2), 3, 2, output_size=[7])
    check_call(ops.max_unpool1d, F.max_unpool1d, call)


@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_out_of_range_raises_or_spoils_its_channel(index):
    x, indices = jnp.ones((2, 1)), jnp.array([[1], [index]])
    assert_refused(ops.max_unpool1d, x, indices, 2, error=IndexError, match=f"got {index}")
    result = jax.jit(lambda indices: ops.max_unpool1d(x, indices, 2))(indices)
    np.testing.assert_array_equal(result, [[0, 1], [np.nan, np.nan]])
