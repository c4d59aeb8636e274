"""Segment reductions against PyTorch."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from jaxnative import SparseCSR, ops
from tests.harness import (
    BATCH,
    Call,
    Maker,
    OpInfo,
    Row,
    assert_refused,
    check_call,
    check_gradient,
    suite,
)

NAN, INF = math.nan, math.inf
REDUCTIONS = ("sum", "mean", "prod", "max", "min")


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def segments(make):
    yield Call(make(5, 2), "sum", lengths=ints(2, 0, 3))
    yield Call(make(2, 4, 3), "amax", offsets=ints([1, 1, 3], [0, 3, 4]), axis=-2, initial=0.5)
    yield Call(make(4), "mean", lengths=ints(4), offsets=ints(0, 0, 3), initial=2)
    yield Call(make(4), "amin", lengths=ints(1, 2), unsafe=True)
    yield Call(make(0, 2), "prod", lengths=ints(0, 0))
    yield Call(make(4), "sum", offsets=ints(0))
    for reduce in REDUCTIONS:
        yield Call(make.of([2, 0, 3, 0, 0, 3, 3, 3, 1]), reduce, lengths=ints(3, 3, 0, 3))
    yield Call(make(4), "sum", lengths=ints(1, 2))
    yield Call(make(4), "sum", lengths=ints(5, -1))
    yield Call(make(4), "sum", lengths=ints(4).short())
    yield Call(make(4), "sum", offsets=ints(2, 1, 3))
    yield Call(make(4), "sum", lengths=ints(4), indices=ints(0, 0, 0, 0))
    yield Call(make(2, 2), "sum", lengths=ints(2), axis=1)
    yield Call(make(4), "median", lengths=ints(4))
    yield Call(make(4), "sum")


def gradients(make):
    data = make.of([[9, 2, 0, 3, 0, 0, 3, 3, 3, 1, NAN, 2, 9]] * 2)
    offsets = ints([1, 4, 7, 7, 10, 12], [0, 1, 2, 5, 9, 9])
    for reduce in REDUCTIONS:
        options = {"offsets": offsets, "axis": 1, "initial": 2.0}
        output = torch.segment_reduce(data, reduce, **options)
        yield Call(make(2, 5, low=0.5), output, data, reduce, **options)


TestSegments = suite(
    Row(
        "segment_reduce",
        segments,
        dtypes=(torch.int32, torch.float16, torch.float32),
        opinfo=OpInfo("_segment_reduce.lengths", "_segment_reduce.offsets"),
    ),
    Row(
        "segment_reduce_backward",
        gradients,
        torch.ops.aten._segment_reduce_backward,
        dtypes=(torch.float32,),
        differentiable=False,
        symbolic=BATCH,
    ),
)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_long_segments(reduce):
    data = Maker(torch.float32)(20_003, 2, low=0.99, high=1.01)
    offsets = ints(3, 3, 5, 16, 32, 33, 700, 19_990, 20_003, 20_003)
    # The error of a product grows with the root of its length, in either library.
    tolerance = (2e-5, 0) if reduce == "prod" else None
    call = Call(data, reduce, offsets=offsets)
    check_gradient(ops.segment_reduce, torch.segment_reduce, call, tolerance=tolerance)
    data[[0, 31, 5000], 1] = NAN
    data[[4, 650], 0] = INF
    check_call(ops.segment_reduce, torch.segment_reduce, call, tolerance=tolerance)


@pytest.mark.parametrize("call", list(gradients(Maker(torch.float32))), ids=REDUCTIONS)
def test_backward_is_the_vjp(call):
    grad, output, data, offsets = call.arrays()
    reduce, options = call.args[3], call.kwargs | {"offsets": offsets}
    _, pull_back = jax.vjp(lambda data: ops.segment_reduce(data, reduce, **options), data)
    backward = ops._segment_reduce_backward(-grad, output, data, reduce, **options)
    np.testing.assert_allclose(backward, pull_back(-grad)[0], rtol=1e-6)


def test_ties_share_a_negative_gradient_too():
    gradient = jax.grad(lambda x: -ops.segment_reduce(x, "max", lengths=jnp.array([3]))[0])
    np.testing.assert_array_equal(gradient(jnp.array([2.0, 2, 1])), [-0.5, -0.5, 0])


def test_second_derivative_of_a_product_with_zeros():
    hessian = jax.jit(
        jax.hessian(lambda x: ops.segment_reduce(x, "prod", lengths=np.array([3]))[0])
    )
    for a, b, c in ((2, 3, 5), (0, 3, 5), (0, 0, 5), (0, 0, 0)):
        wanted = [[0, c, b], [c, 0, a], [b, a, 0]]
        np.testing.assert_allclose(hessian(jnp.array([a, b, c], jnp.float32)), wanted, atol=1e-5)


@pytest.mark.parametrize(("dtype", "total"), [(jnp.float16, 5000), (jnp.bfloat16, 4992)])
def test_half_precision_sums_do_not_stall(dtype, total):
    assert ops.segment_reduce(jnp.ones(5000, dtype), "sum", lengths=jnp.array([5000])) == total


@pytest.mark.parametrize(
    ("name", "values", "message", "unchecked"),
    [
        ("lengths", [2, -1, 2], r"lengths must be in \[0, 4\], got -1", [3, 0, 12]),
        ("lengths", [3, 3, 3], "lengths must sum to 4, got 9", [7, 8, 0]),
        ("offsets", [-1, 2, 9], r"offsets must be in \[0, 4\], got -1", [3, 12]),
        ("offsets", [2, 1, 3], "must not decrease, got 2 and then 1", [0, 4]),
    ],
)
def test_bad_bounds(name, values, message, unchecked):
    data, bounds = jnp.array([1.0, 2, 4, 8]), {name: jnp.array(values)}
    assert_refused(ops.segment_reduce, data, "sum", **bounds, match=message)
    jitted = jax.jit(functools.partial(ops.segment_reduce, reduce="sum"))
    assert np.isnan(jitted(data, **bounds)).all()
    assert ops.segment_reduce(data, "sum", **bounds, unsafe=True).tolist() == unchecked


def test_backward_refuses_a_gradient_of_the_wrong_shape():
    one, lengths = jnp.ones(1), jnp.array([1])
    backward = ops.segment_reduce_backward
    assert_refused(backward, jnp.ones(2), one, one, "sum", lengths=lengths, match="grad must have")
    assert_refused(backward, one, one, one, "sum", match="lengths or offsets")


@pytest.mark.parametrize("count", [1000, 50_000])
def test_memory_is_linear(count):
    data, lengths = jax.ShapeDtypeStruct((100_000,), jnp.float32), jnp.zeros(count, jnp.int32)
    function = jax.jit(lambda x, n: ops.segment_reduce(x, "sum", lengths=n))
    memory = function.lower(data, lengths).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 6 * 4 * data.size


@given(st.lists(st.integers(0, 9001), min_size=5, max_size=5))
def test_every_element_is_summed_once(bounds):
    data, offsets = np.arange(9001, dtype=np.float32) % 251, np.sort(bounds)
    wanted = np.diff(np.cumsum([0, *data])[offsets])
    np.testing.assert_array_equal(ops.segment_reduce(data, "sum", offsets=offsets), wanted)


@pytest.mark.parametrize("width", [1, 3, 8, 9])
def test_rows_of_any_width_and_a_batch_of_them(width):
    """Up to 8 columns go through a loop, whose window overhangs the last segment."""
    data = Maker(torch.float32)(2, 45, width, low=0.5, high=1.5)
    data[0, 0], data[1, 43] = NAN, INF
    offsets = ints([1, 1, 4, 29, 44], [0, 17, 17, 43, 45])
    for reduce in ("sum", "prod"):
        call = Call(data, reduce, offsets=offsets, axis=1)
        check_call(ops.segment_reduce, torch.segment_reduce, call)


@pytest.mark.parametrize("axes", [(0, None), (None, 0)])
def test_vmap_over_data_or_bounds_alone(axes):
    data, offsets = (
        np.arange(80, dtype=np.float32).reshape(2, 40),
        np.array([[1, 9, 38], [0, 0, 40]]),
    )
    operands = (x if axis == 0 else x[0] for x, axis in zip((data, offsets), axes, strict=True))
    sums = jax.vmap(lambda x, o: ops.segment_reduce(x, "sum", offsets=o), axes)(*operands)
    np.testing.assert_array_equal(sums, [[36, 667], [356, 1827] if axes[0] == 0 else [0, 780]])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_loop_is_one_kernel_under_vmap_too(dtype):
    total = jax.jit(jax.vmap(lambda x, n: ops.segment_reduce(x, "sum", lengths=n)))
    with jax.enable_x64(dtype == "float64"):
        text = total.lower(np.ones((2, 99), dtype), np.full((2, 3), 33)).compile().as_text()
    assert " while(" in text
    assert " while(" not in text.partition("ENTRY")[2]


def test_data_that_is_sharded_automatically():
    mesh = jax.make_mesh((4,), ("rows",), (jax.sharding.AxisType.Auto,))
    data = jax.device_put(np.arange(64, dtype=np.float32), jax.NamedSharding(mesh, jax.P("rows")))
    sums = ops.segment_reduce(data, "sum", lengths=np.array([20, 44]))
    np.testing.assert_array_equal(sums, [190, 1826])


@pytest.mark.usefixtures("default_platform_branch")
def test_other_devices_scatter():
    call = Call(Maker(torch.float32)(100), "sum", lengths=ints(60, 0, 40))
    check_call(ops.segment_reduce, torch.segment_reduce, call)


@pytest.mark.optimised
@pytest.mark.parametrize("empty", [0, 600_000])
def test_a_long_sum_does_not_drift(empty):
    data, offsets = jnp.full(4_000_000, 0.1), jnp.pad(jnp.array([0, 4_000_000]), (empty, 0))
    np.testing.assert_allclose(ops.segment_reduce(data, "sum", offsets=offsets)[-1], 400_000, 2e-5)
    matrix = SparseCSR(offsets, jnp.arange(len(data)), data, (empty + 1, len(data)))
    np.testing.assert_allclose(ops.sparse_csr_sum(matrix, 1).values, [400_000], 2e-5)


@pytest.mark.optimised
def test_derivatives_do_not_stall_past_the_integers_of_float32():
    def derivatives(x, lengths):
        total = functools.partial(ops.segment_reduce, reduce="sum", lengths=lengths)
        return jax.jvp(total, (x,), (x,))[1]

    size = 20_000_000
    assert jax.jit(derivatives)(jnp.ones(size), jnp.array([size])) == size


@given(st.lists(st.sampled_from([0, 1, 4095, 4096, 4097, 8192, 12_288]), min_size=5, max_size=5))
def test_derivatives_reach_every_element_once(bounds):
    tangent, offsets = np.arange(12_288, dtype=np.float32) % 251, np.sort(bounds)
    change, gradient = _both_derivatives(tangent, offsets)
    np.testing.assert_array_equal(change, np.diff(np.cumsum([0, *tangent])[offsets]))
    expected = np.repeat([0, *change, 0], np.diff([0, *offsets, len(tangent)]))
    np.testing.assert_array_equal(gradient, expected)


@jax.jit
def _both_derivatives(x, offsets):
    change = jax.jvp(lambda x: ops.segment_reduce(x, "sum", offsets=offsets), (x,), (x,))[1]
    return change, ops.segment_reduce_backward(change, change, x, "sum", offsets=offsets)
