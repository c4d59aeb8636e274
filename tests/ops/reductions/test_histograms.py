"""Histograms against PyTorch."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from jaxnative import interop, ops
from tests.harness import (
    BATCH,
    FREE,
    Call,
    Maker,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    suite,
    x64_for,
)
from tests.harness.programs import count_compiles

LARGE = 5000
EXACT = (0, 0)
FLOATS = (torch.float32, torch.float64)


def even_bins(make):
    yield Call(make(20, 2), [3, 4])
    yield Call(make(4, 5, 2), [3, 2], range=[-2, 3.5, 1, 1], weight=make(4, 5))
    yield Call(make(LARGE, 3), [5, 1, 7], weight=make(LARGE, low=0), density=True)
    yield Call(make.special()[:, None], [6], range=[-3, 3])
    yield Call(make.special()[:, None], [6])
    yield Call(make(0, 2), [2, 2], density=True)
    yield Call(make(1, 2), [2, 3], weight=make())
    yield Call(make.of([[1e10], [1e10]]), [4])
    yield Call(make(3, 0), [])
    yield Call(make(3), [2, 2, 2])
    yield Call(make(3, 2), [2])
    yield Call(make(3, 2, dtype=torch.int32), [2, 2])
    for ends in ([1, 0], [0, math.inf], [math.nan, 1], [0, 1, 2], [0, 1j]):
        yield Call(make(3, 1), [2], range=ends)


def even_bins_with_weights(make):
    yield from even_bins(make)
    yield Call(make(3, 2), [2, 0])
    yield Call(make(3, 2), [2, 2], weight=make(3, 1))
    yield Call(make(3, 2), [2, 2], weight=make(3, dtype=torch.float16))


def given_edges(make):
    edges = make.of([-3, -0.5, 0, 0, 2.5])
    yield Call(make(20, 2), [edges, edges[:3]])
    yield Call(make.special()[:, None], (make.of([-math.inf, -1, 0, 1, math.inf]),))
    yield Call(make(LARGE, 1), [make(300).sort().values])
    yield Call(make(9, 2), [edges[:3], edges[3:]], weight=make(9, low=0), density=True)
    yield Call(make(0, 1), [edges])
    yield Call(make(20, 1), [make.of([-4, 2, -1, math.nan, 0, 4])])
    for bins in ([edges[:1]], [edges[None]], [edges, edges], [edges.int()]):
        yield Call(make(3, 1), bins)


def any_bins(make):
    yield Call(make(20, 2), 3)
    yield Call(make(20, 1), [make.of([-1, 0, 2])], [0, 1], make(20), True)
    yield Call(make(3, 2), [make.of([0, 1]), 2])


histograms = functools.partial(Row, differentiable=False, symbolic=BATCH)

TestHistograms = suite(
    histograms("histogramdd", any_bins, dtypes=FLOATS[:1]),
    histograms("histogramdd_bin_edges", even_bins, dtypes=FLOATS[:1]),
    histograms("histogramdd_from_bin_cts", even_bins_with_weights, dtypes=FLOATS),
    histograms(
        "histogramdd_from_bin_tensors",
        given_edges,
        dtypes=(*FLOATS, torch.bfloat16),
        symbolic=lambda make: Call(make(FREE, 1), [make(FREE).sort().values]),
    ),
)


def around(edges):
    """Each edge and the floats on either side of it, as points."""
    neighbours = [edges.nextafter(edges + 1), edges.nextafter(edges - 1)]
    points = torch.cat([edges, *neighbours])[:, None]
    return points.masked_fill(points.abs() < 1e-30, 0)  # XLA flushes subnormals.


@given(
    st.integers(-10_000, 10_000),
    st.integers(0, 100_000),
    st.sampled_from([7, 100, 10_001]),
    st.sampled_from(FLOATS),
)
def test_edges_and_the_points_on_them_match_to_the_bit(start, width, bins, dtype):
    ends = [start / 70, start / 70 + width / 30]
    [edges] = torch._histogramdd_bin_edges(torch.zeros(0, 1, dtype=dtype), [bins], range=ends)
    with x64_for(dtype):
        call = Call(around(edges), [bins], ends)
        check_call(ops.histogramdd, torch.histogramdd, call, tolerance=EXACT)


@pytest.mark.parametrize("ends", [[0.1, 0.8], [-1.3, 2.9]])
def test_constant_ends_give_the_same_edges(ends):
    """Under a caller's jit, XLA works the edges out while it compiles."""
    call = Call(around(torch.linspace(*ends, 31)), [30], ends)
    check_call(ops.histogramdd, torch.histogramdd, call, tolerance=EXACT, transform=jax.jit)


def test_bins_narrower_than_the_spacing_of_floats():
    call = Call(torch.arange(2.0**23, 2.0**23 + 7)[:, None], [100])
    check_call(ops.histogramdd, torch.histogramdd, call, tolerance=EXACT)


@pytest.mark.parametrize("length", [3, LARGE])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_data_with_no_finite_range(length, bad):
    points = np.ones((length, 2), np.float32)
    points[1, 0] = bad
    assert_refused(ops.histogramdd, points, 2, match=f"range of input must be finite.*{bad}")
    hist, edges = jax.jit(ops.histogramdd, static_argnums=1)(points, 2)
    assert np.isnan(hist).all()
    np.testing.assert_array_equal(edges, [[math.nan] * 3, [0.5, 1, 1.5]])


def test_a_range_whose_reciprocal_is_subnormal():
    points = np.float32([[0], [0.6e38], [1.1e38], [1.2e38], [2e38]])
    assert ops.histogramdd(points, 4).hist.tolist() == [1, 1, 2, 1]


def test_a_range_wider_than_the_largest_float_is_refused():
    assert_refused(ops.histogramdd, np.float32([[-3e38], [3e38]]), 4, match="finite")


def test_a_new_range_does_not_compile():
    points = jnp.zeros((3, 1))
    ops.histogramdd(points, 2, [0.0, 1.0])
    with count_compiles() as compiles:
        ops.histogramdd(points, 2, [-1.0, 2.5])
    assert not compiles


def test_counts_go_past_the_integers_of_float32():
    count = 2**24 + 2
    hist = jax.jit(lambda x: ops.histogramdd(jnp.full((count, 1), x), 1, [0, 1]).hist)(0.5)
    assert hist.tolist() == [count]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_agrees_with_its_own_edges_and_rounds_once(dtype):
    points = Maker(dtype)(LARGE, 1, low=2)
    weight = torch.ones(LARGE, dtype=dtype)
    call = Call(points, [3], weight=weight)
    hist, edges = call.apply_jax(ops.histogramdd, call.arrays())
    wide_edges = [axis.float() for axis in interop.to_torch(edges)]
    expected = torch.histogramdd(points.float(), wide_edges).hist.to(dtype)
    assert_matches(hist, expected, tolerance=EXACT)


def test_only_the_weights_have_a_gradient():
    points, scores = jnp.array([[0.1], [0.9], [0.4], [2.0]]), jnp.array([3.0, 5.0])

    def score(points, weight):
        return ops.histogramdd(points, 2, [0, 1], weight).hist @ scores

    gradients = jax.jit(jax.grad(score, (0, 1)))(points, jnp.ones(4))
    assert_matches(gradients, [torch.zeros(4, 1), torch.tensor([3.0, 5.0, 3.0, 0.0])])


@pytest.mark.parametrize("bins", [[1000, 50], [np.arange(1001.0), np.arange(51.0)]])
def test_memory_does_not_grow_with_points_times_bins(bins):
    points = jax.ShapeDtypeStruct((1_000_000, 2), jnp.float32)
    program = jax.jit(lambda x: ops.histogramdd(x, bins)).lower(points).compile()
    assert program.memory_analysis().temp_size_in_bytes < 8 * 4 * points.size


def test_many_weights_in_one_bin_add_up_accurately():
    points, weight = np.zeros((10**6, 1), np.float32), np.full(10**6, 0.1, np.float32)
    np.testing.assert_allclose(ops.histogramdd(points, 1, weight=weight).hist, 1e5, 1e-4)
