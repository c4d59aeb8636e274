"""Adaptive pooling against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxnative import interop, nn, ops
from tests.harness import (
    Call,
    Maker,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    suite,
)
from tests.ops.nn.images import SINGLE, tied, with_specials

aten = torch.ops.aten


def pools2d(make):
    yield Call(make(2, 3, 7, 4), [3, 6])
    yield Call(make(3, 6, 3), [2, 9])
    yield Call(with_specials(make(2, 7, 5)), [3, 3])
    yield Call(make(1, 2, 70, 141, low=0), [1, 4])
    yield Call(make(0, 2, 3, 3), [2, 2])
    yield Call(make(2, 0, 3), [2, 2])
    yield Call(make(3, 3), [2, 2])
    yield Call(make(2, 3, 3), [-1, 2])


def pools3d(make):
    yield Call(make(2, 2, 5, 4, 3), [3, 2, 7])
    yield Call(make(2, 3, 3, 3), [1, 3, 2])
    yield Call(make(3, 3, 3), [1, 1, 1])


def pool2d_backwards(make):
    yield Call(make(2, 3, 3, 6), make(2, 3, 7, 4))
    yield Call(make(3, 2, 9), make(3, 6, 3))
    yield Call(with_specials(make(2, 3, 3)), make(2, 7, 5))
    yield Call(make(0, 2, 2), make(0, 3, 3))
    yield Call(make(2, 0, 2), make(2, 3, 3))


def pool3d_backwards(make):
    yield Call(make(2, 2, 3, 2, 7), make(2, 2, 5, 4, 3))
    yield Call(make(2, 1, 3, 2), make(2, 3, 3, 3))


def mkldnn_reference(grad_output, input):
    return aten.mkldnn_adaptive_avg_pool2d_backward(
        grad_output.to_mkldnn(), input.to_mkldnn()
    ).to_dense()


def max_pools2d(make):
    yield Call(make(2, 3, 7, 4), [3, 6])
    yield Call(tied(make, 2, 7, 9), [3, 4])
    yield Call(tied(make, 2, 12, 8), [2, 1])
    yield Call(make(2, 0, 3, 3), [2, 2])


TestAdaptivePooling = suite(
    Row("nn.functional.adaptive_avg_pool1d"),
    Row(
        "adaptive_avg_pool2d",
        pools2d,
        aten._adaptive_avg_pool2d,
        SINGLE,
        opinfo="nn.functional.adaptive_avg_pool2d",
    ),
    Row(
        "adaptive_avg_pool3d",
        pools3d,
        aten._adaptive_avg_pool3d,
        (torch.float32,),
        opinfo="nn.functional.adaptive_avg_pool3d",
    ),
    Row(
        "adaptive_avg_pool2d_backward", pool2d_backwards, aten._adaptive_avg_pool2d_backward, SINGLE
    ),
    Row(
        "adaptive_avg_pool3d_backward",
        pool3d_backwards,
        aten._adaptive_avg_pool3d_backward,
        (torch.float32,),
    ),
    Row(
        "mkldnn_adaptive_avg_pool2d_backward",
        lambda make: [Call(make(2, 3, 2, 3), make(2, 3, 6, 6))],
        mkldnn_reference,
        (torch.float32,),
        differentiable=False,
    ),
    *(Row(f"nn.functional.adaptive_max_pool{rank}d") for rank in (1, 2, 3)),
    Row("adaptive_max_pool2d", max_pools2d, aten.adaptive_max_pool2d, SINGLE),
)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_forms_that_always_give_indices(rank):
    name, call = f"adaptive_max_pool{rank}d", Call(Maker(torch.float32)(2, *[5] * rank), [2] * rank)
    for function in (getattr(ops, name), getattr(nn.functional, f"{name}_with_indices")):
        check_call(function, getattr(aten, name), call)


@settings(max_examples=6)
@given(st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12)), min_size=2, max_size=3))
def test_pooling_backward_is_the_derivative(axes):
    (size, pooled), make = zip(*axes, strict=True), Maker(torch.float32)
    name = f"adaptive_avg_pool{len(axes)}d"
    x, gradient = make(2, *size), make(2, *pooled)

    @jax.jit
    def both(x, gradient):
        result, pull_back = jax.vjp(lambda x: getattr(ops, name)(x, pooled), x)
        return result, *pull_back(gradient), getattr(ops, f"{name}_backward")(gradient, x)

    result, derived, written = both(*interop.from_torch([x, gradient]))
    assert_matches(result, getattr(F, name)(x, pooled))
    np.testing.assert_allclose(written, derived, atol=1e-5)


def test_pooling_to_nothing_and_of_integers():
    make = Maker(torch.float32)
    for call in (Call(make(2, 3, 3), [0, 2]), Call(make(2, 3, 3).int(), [2, 2])):
        check_call(ops.adaptive_avg_pool2d, aten._adaptive_avg_pool2d, call)
        check_call(ops.adaptive_max_pool2d, aten.adaptive_max_pool2d, call)


def test_uneven_windows_overlap():
    pooled = ops.adaptive_avg_pool2d(jnp.array([[[1.0, 2, 4, 8, 16]]]), (1, 3))
    np.testing.assert_allclose(pooled.ravel(), [1.5, 14 / 3, 12])


def test_half_precision_pooling_sums_in_float32():
    assert ops.adaptive_avg_pool2d(jnp.full((1, 70, 70), 100, jnp.float16), 1) == 100


def test_pooling_backward_refuses_other_channels():
    gradient, x = jnp.ones((2, 2, 2)), jnp.ones((3, 4, 4))
    assert_refused(ops.adaptive_avg_pool2d_backward, gradient, x, match=r"shape \(3, 2, 2\)")


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (10, 20), (7, 2)])
def test_long_windows_choose_pytorchs_element_among_ties_and_nans(size):
    x = torch.randn(4, 2, 40, 600, generator=torch.Generator().manual_seed(0))
    x = x.round()
    x[1] = x[1].clamp(max=0) * -x[2].sign() * (x[1] >= 0)  # Zeros of both signs.
    x[2], x[3, 0] = torch.where(x[2] > 2, torch.nan, x[2]), -torch.inf
    values, indices = ops.adaptive_max_pool2d(x.numpy(), size)
    expected = torch.nn.functional.adaptive_max_pool2d(x, size, return_indices=True)
    np.testing.assert_array_equal(values, expected[0])
    np.testing.assert_array_equal(np.signbit(values), np.signbit(expected[0].numpy()))
    np.testing.assert_array_equal(indices, expected[1])
