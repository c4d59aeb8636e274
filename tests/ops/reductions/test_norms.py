"""Norms and weight normalisation against PyTorch."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxnative import ops
from tests.harness import (
    Call,
    Maker,
    Row,
    assert_refused,
    check_call,
    check_gradient,
    suite,
)

aten = torch.ops.aten
NAN, INF = math.nan, math.inf
ORDERS = (2, 1, 0, INF, -INF, 3, 0.5, -1.5)
DTYPES = (torch.int32, torch.float16, torch.float32, torch.complex64)


def norms(make):
    yield Call(make(3, 4), 2, 1)
    yield Call(make(2, 3, 4), 3, (0, -1), True)
    yield Call(make(3, 4))
    yield Call(make(3, 4), None, [])
    yield Call(make(2, 3, 4), "fro", (0, 1, 2))
    yield Call(make(2, 3, 4), "nuc", (2, 0), True)
    yield Call(make(2, 3, 4), "nuc")
    yield Call(make(3), "max")
    yield Call(make(), -2, 0)
    yield Call(make(3), 2, dtype=torch.float32)
    yield Call(make(3), 2, dtype=torch.float16)
    for order in (2, 3, -1, INF):
        yield Call(make(0, 2), order, 0)


def frobenius_norms(make):
    for dim in ((0, 2), [1], [], (0, 1, 2), (1, -2)):
        yield Call(make(2, 3, 4), dim, len(dim) == 1)


def nuclear_norms(make):
    yield Call(make(3, 4))
    yield Call(make(2, 3, 3), True)
    yield Call(make(3, 2, 4), (2, 0), keepdim=True)
    yield Call(make(3, 3), (0, 0))
    yield Call(make(3, 3), (0,))
    yield Call(make(0, 2))
    yield Call(make(3))


def distances(make):
    x = make(3, 4)
    yield Call(x, make(4))
    yield Call(x, x)
    yield Call(x, make(3, 1, dtype=torch.int16), 1.5)
    yield Call(x, make(), INF)
    yield Call(x, make(3))
    yield Call(x, make(4, dtype=torch.bool))


def renormalisations(make):
    yield Call(make(4, 3), 2, 0, 4.0)
    yield Call(make(2, 3, 2), 1.5, -2, 1)
    yield Call(make(4, 3), INF, 1, 3.5)
    for maxnorm in (0, 5, INF, -1):
        yield Call(make.of([[0, 0], [3, 4], [6, 8]]), 2, 0, maxnorm)
    for order in (0, -1):
        yield Call(make(2, 3), order, 0, 1)
    yield Call(make(0, 3), 2, 0, 1)
    yield Call(make(3), 2, 0, 1)


def slice_norms(make):
    yield Call(make(2, 3, 4))
    yield Call(make(2, 3, 4), 3, -2)
    yield Call(make(2, 3, 4), 1, -1)
    yield Call(make(3), 2, 0)
    yield Call(make(3, 0), 2, 0)
    yield Call(make(), 2, 0)
    yield Call(make(2, 3), 2, 2)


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

TestNorms = suite(
    Row("norm", norms, dtypes=DTYPES),
    Row("frobenius_norm", frobenius_norms, dtypes=(torch.int32, torch.float32)),
    Row("nuclear_norm", nuclear_norms, dtypes=DTYPES),
    Row("dist", distances, dtypes=DTYPES),
    Row("renorm", renormalisations, dtypes=DTYPES),
    Row("norm_except_dim", slice_norms, dtypes=(torch.int32, torch.float32)),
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


@pytest.mark.parametrize("order", ORDERS)
def test_each_order_at_zeros_ties_and_nan(order):
    finite = torch.tensor([[0.0, 0, 0], [0, 1, 0], [2, -2, 1], [1, -1, 3], [0.5, 2, -3]])
    call = Call(torch.cat([finite, torch.tensor([[1, NAN, 0], [1, -INF, 2]])]), order, 1)
    check_call(ops.norm, torch.norm, call)
    check_gradient(ops.norm, torch.norm, Call(finite, order, 1))
    if order in (1, INF, 3):
        check_gradient(ops.norm, torch.norm, Call(finite * (1 + 2j), order, 1))
    x = call.arrays()[0]
    np.testing.assert_allclose(_traced_norm(x, float(order)), ops.norm(x, order, 1), rtol=1e-6)


_traced_norm = jax.jit(lambda x, order: ops.norm(x, order, 1))


@pytest.mark.parametrize("order", [2, 1, INF, -INF, 3])
def test_large_arrays(order):
    x = Maker(torch.float32)(2, 10_001)
    x[0, 77] = NAN
    check_call(ops.norm, torch.norm, Call(x, order, 1))
    gradient = jax.grad(ops.norm)(jnp.zeros(10_001), order)
    np.testing.assert_array_equal(gradient, 0)


@pytest.mark.parametrize(
    "call",
    [
        Call(torch.tensor([300, 400]).half()),
        Call(torch.tensor([300, 400]).bfloat16()),
        Call(torch.tensor([3e20, 4e20])),
        Call(torch.tensor([-1e30]), 2),
        Call(torch.tensor([[1e30], [0]]), 3, 1),
    ],
)
def test_range(call):
    check_call(ops.norm, torch.norm, call)


def test_nuclear_norm_of_matrices_that_are_not_finite():
    batch = jnp.array([[[NAN, 1], [1, 1]], [[INF, 1], [1, 1]], [[2, 0], [0, -1]]])
    assert_refused(ops.nuclear_norm, batch, match="must not hold NaN")
    np.testing.assert_array_equal(jax.jit(ops.nuclear_norm)(batch), [NAN, NAN, 3])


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


@given(arrays(np.int16, (3, 4)), st.sampled_from([1, 2, 2.5, INF]), st.integers(1, 10**5))
def test_renorm_caps_each_norm(x, order, maxnorm):
    x = x.astype(np.float32)
    capped = ops.norm(ops.renorm(x, order, 0, maxnorm), order, 1)
    wanted = np.minimum(np.linalg.norm(x.astype(float), order, 1), maxnorm)
    np.testing.assert_allclose(capped, wanted, rtol=1e-5)
