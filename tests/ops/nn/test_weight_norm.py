"""Weight normalisation against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from jaxnative import ops
from tests.harness import (
    Call,
    Maker,
    Row,
    assert_refused,
    check_call,
    suite,
)

aten = torch.ops.aten
DTYPES = (torch.int32, torch.float16, torch.float32, torch.complex64)


def fused_weights(make):
    yield Call(make(3, 2, 4), make(3, 1, 1))
    yield Call(make(3, 4), make(4), 1)
    yield Call(make(3), make(3), 0)
    yield Call(make(3, 4), make(3, 1, dtype=torch.int32))


def weights(make):
    yield from fused_weights(make)
    yield Call(make(3, 2, 4), make(2, 1), 1)
    yield Call(make(3, 4), make(), -1)
    yield Call(make(3, 4), make(3, 1), -2)
    yield Call(make(3, 4), make(3), -2)


def weight_gradients(make):
    for shape, per_slice, dim in (((3, 2, 4), (3, 1, 1), 0), ((3, 4), (1, 4), 1)):
        v, g = make(*shape), make(*per_slice)
        yield Call(make(*shape), v, g, torch._weight_norm_interface(v, g, dim)[1], dim)


REAL = (torch.bfloat16, torch.float32)

TestWeightNorm = suite(
    Row("weight_norm", weights, dtypes=DTYPES),
    Row("weight_norm_interface", fused_weights, dtypes=REAL),
    Row(
        "weight_norm_interface_backward",
        weight_gradients,
        aten._weight_norm_interface_backward,
        dtypes=REAL,
        differentiable=False,
    ),
    Row(
        "weight_norm_differentiable_backward",
        weight_gradients,
        aten._weight_norm_differentiable_backward,
        dtypes=REAL[1:],
    ),
)


def test_a_slice_of_zeros_has_no_direction():
    call = Call(torch.tensor([[0.0, 0], [3, 4]]), torch.ones(2, 1))
    check_call(ops.weight_norm, torch._weight_norm, call)


def test_weight_norm_refuses_what_pytorch_would_read_out_of_bounds():
    v = jnp.ones((2, 3, 4))
    assert_refused(ops.weight_norm, v, jnp.ones(1), match=r"g must have 2 elements.*\(1,\)")
    for dim in (1, -1):
        assert_refused(ops.weight_norm_interface, v, jnp.ones(3), dim, match=f"dim.*got {dim}")


@pytest.mark.parametrize(
    "call", list(weight_gradients(Maker(torch.float32))), ids=["first", "last"]
)
@pytest.mark.parametrize("name", ["interface", "differentiable"])
def test_weight_norm_backward_is_the_vjp(name, call):
    grad, v, g, _ = call.arrays()
    _, pull_back = jax.vjp(lambda v, g: ops.weight_norm(v, g, call.args[-1]), v, g)
    actual = call.apply_jax(getattr(ops, f"_weight_norm_{name}_backward"), call.arrays())
    for got, want in zip(actual, pull_back(grad), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)


@given(st.integers(-120, 120), st.integers(-120, 120))
def test_the_length_and_the_direction_may_have_any_scales(v_exponent, g_exponent):
    v, g = np.ldexp(np.float32([[3, -4]]), v_exponent), np.ldexp(np.float32([[5]]), g_exponent)
    for dim in (0, -1):
        np.testing.assert_allclose(ops.weight_norm(v, g, dim), g * [0.6, -0.8], rtol=1e-6)
