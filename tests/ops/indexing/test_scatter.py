"""The ops that write one element for each of an index, against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import tensor

from jaxnative import ops
from tests.harness import (
    FREE,
    Call,
    Maker,
    Row,
    check_call,
    suite,
)
from tests.ops.shape.samples import LARGE, MOVED


def scatterings(make):
    index = tensor([[3, 0], [1, 3]])
    yield Call(make(2, 4), 1, index, make(2, 2))
    yield Call(make(3, 4), 1, index, value=0.5)
    yield Call(make(2, 4), 1, index, make(2, 1))
    yield Call(make(2, 4), 1, -index, 1.0)
    yield Call(make(2, 4), 1, index, 1.0, reduce="mean")


def additions(make):
    return [Call(make(2, 4), 1, tensor([[3, 3], [1, 0]]), make(2, 2))]


def reductions(make):
    """Ties, zeros, a place that gets nothing and one that gets a single value."""
    index = tensor([0, 0, 0, 1, 1, 2, 2, 4])
    x, src = make.of([3, 2, 1, 5, 0]), make.of([3, 3, 1, 0, 0, 0, 4, -2])
    for reduce in ("amax", "amin", "prod", "mean", "sum"):
        yield Call(x, 0, index, src, reduce)
        yield Call(x + 7, 0, index, src, reduce, include_self=False)
    yield Call(x, 0, index, src, "add")


TestScatter = suite(
    Row("scatter", scatterings, dtypes=MOVED),
    Row("scatter_add", additions, dtypes=MOVED),
    Row("scatter_reduce", reductions, dtypes=(torch.float32, torch.int32)),
    Row("put", symbolic=lambda make: Call(make(FREE, 2), tensor([9, -1]), make(2))),
)


def test_src_may_be_longer_than_index():
    make = Maker(torch.float32)
    check_call(ops.scatter, torch.scatter, Call(make(3, 4), 1, tensor([[3], [0]]), make(4, 2)))


@pytest.mark.parametrize("reduce", ["amax", "amin"])
def test_nan_wins_an_extreme(reduce):
    src = torch.arange(float(LARGE)).index_fill(0, tensor(5), torch.nan)
    call = Call(tensor([0, 0, torch.nan]), 0, torch.arange(LARGE) % 3 // 2 * 2, src, reduce)
    check_call(ops.scatter_reduce, torch.scatter_reduce, call)
    call = Call(torch.zeros(2), 0, torch.arange(LARGE) % 2, src, reduce, include_self=False)
    check_call(ops.scatter_reduce, torch.scatter_reduce, call)


@pytest.mark.parametrize(("reduce", "expected"), [("sum", 1024), ("mean", 1)])
def test_bfloat16_sums_do_not_stall(reduce, expected):
    ones, index = jnp.ones(1024, jnp.bfloat16), jnp.zeros(1024, int)
    assert ops.scatter_reduce(ones[:1], 0, index, ones, reduce, include_self=False) == expected


def test_an_element_that_is_left_out_takes_no_share_of_the_gradient():
    def largest(src):
        return ops.scatter_reduce(
            jnp.ones(1), 0, jnp.zeros(2, int), src, "amax", include_self=False
        )[0]

    np.testing.assert_array_equal(jax.jit(jax.grad(largest))(jnp.array([1.0, 0])), [1, 0])


def test_the_second_derivative_of_a_product_at_zeros():
    def product(src):
        return ops.scatter_reduce(jnp.ones(1), 0, jnp.zeros(3, int), src, "prod")[0]

    hessian = jax.jit(jax.hessian(product))(jnp.array([0.0, 0, 3]))
    np.testing.assert_array_equal(hessian, [[0, 3, 0], [3, 0, 0], [0, 0, 0]])
