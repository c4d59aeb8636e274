"""Counts of elements by value, against PyTorch."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from jaxnative import ops
from tests.harness import Call, OpInfo, Row, assert_refused, check_call, suite

NAN, INF = math.nan, math.inf
FLOAT = (torch.float32,)


def ranges(make):
    yield Call(make(4, 5), 3)
    yield Call(make.special(), 6, -3, 3)
    yield Call(make.of([2, 2]), 5)
    yield Call(make.special(), 6)
    for low, high in ((1, 0), (0, INF), (NAN, 1)):
        yield Call(make(4, 5), 3, low, high)
    yield Call(make(3), 0)


def histograms(make):
    yield Call(make(4, 5), 3, range=[-2, 3.5], weight=make(4, 5))
    yield Call(make(4, 5), 3, weight=make(19))
    yield Call(make(4, 5), make.of([0, 1]), range=[0, 1])


def labels(make):
    yield Call(make(9, low=0), make(9, dtype=torch.float32), 7)
    yield Call(make(0), minlength=2)
    yield Call(make(3, low=0), minlength=-1)
    yield Call(make(3, low=0), make(2))
    yield Call(make(3, 1, low=0))


counting = functools.partial(Row, differentiable=False)

TestCounts = suite(
    counting("count_nonzero"),
    counting("histc", ranges, dtypes=FLOAT, opinfo=OpInfo(also_computes=[torch.int64])),
    counting("histogram", histograms, dtypes=FLOAT),
    counting(
        "bincount",
        labels,
        dtypes=(torch.int32,),
        sizing=lambda call, expected: {"size": len(expected)},
    ),
)


@given(st.integers(-10_000, 10_000), st.integers(1, 100_000))
def test_histc_puts_points_on_edges_where_pytorch_does(start, width):
    low, high = start / 70, start / 70 + width / 30
    check_call(ops.histc, torch.histc, Call(torch.linspace(low, high, 101), 100, low, high))


def test_histc_of_integers_and_over_the_whole_range_of_floats():
    counts = ops.histc(jnp.array([0, 3, 3, 1]), 4, 0, 3)
    np.testing.assert_array_equal(counts, np.int32([1, 1, 0, 2]), strict=True)
    assert ops.histc(jnp.array([-3e38, -1e38, 1e38, 3e38]), 4).tolist() == [1, 1, 1, 1]


def test_a_bad_range_gives_no_counts_under_jit():
    assert jnp.isnan(jax.jit(ops.histc)(jnp.array([1, INF]))).all()


def test_bincount_pads_or_cuts_and_the_length_tells_which():
    count = functools.partial(ops.bincount, size=3, fill_value=9, with_length=True)
    counts, lengths = jax.vmap(count)(jnp.array([[1, 1], [0, 5]]))
    assert (counts.tolist(), lengths.tolist()) == ([[0, 2, 9], [1, 0, 0]], [2, 6])


def test_bincount_under_jit_needs_a_size_and_shows_a_negative_element():
    x = jnp.array([1, -2])
    assert_refused(ops.bincount, x, match="input must be in .*got -2")
    assert_refused(jax.jit(ops.bincount), x, match="pass size=")
    count = jax.jit(functools.partial(ops.bincount, size=2))
    assert count(x).tolist() == [-(2**31)] * 2
    assert jnp.isnan(count(x, jnp.ones(2))).all()


def test_the_weights_of_bincount_add_up_accurately_and_have_a_gradient():
    bins, weights = np.arange(10**6) % 2, np.full(10**6, 0.1, np.float32)
    total, gradient = jax.value_and_grad(lambda w: ops.bincount(bins, w)[1])(weights)
    np.testing.assert_allclose(total, 5e4, 1e-4)
    np.testing.assert_array_equal(gradient, bins)
