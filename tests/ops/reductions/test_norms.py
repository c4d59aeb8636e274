"""Norms against PyTorch."""

import functools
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
    FREE,
    Call,
    Maker,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    check_gradient,
    suite,
)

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


def normalisations(make):
    yield Call(make(3, 4))
    yield Call(make.of([[0, 0], [3, 4], [0.3, 0.4]]), eps=5)


TestNorms = suite(
    Row("nn.functional.normalize", normalisations, dtypes=(torch.float32,)),
    Row("norm", norms, dtypes=DTYPES),
    Row("frobenius_norm", frobenius_norms, dtypes=(torch.int32, torch.float32)),
    # JAX's SVD must know which side is longer.
    Row(
        "nuclear_norm",
        nuclear_norms,
        dtypes=DTYPES,
        symbolic=lambda make: Call(make(FREE, 3, 4), (1, 2)),
    ),
    Row("dist", distances, dtypes=DTYPES),
    Row("renorm", renormalisations, dtypes=DTYPES),
    Row("norm_except_dim", slice_norms, dtypes=(torch.int32, torch.float32)),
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


@given(arrays(np.int16, (3, 4)), st.sampled_from([1, 2, 2.5, INF]), st.integers(1, 10**5))
def test_renorm_caps_each_norm(x, order, maxnorm):
    x = x.astype(np.float32)
    capped = ops.norm(ops.renorm(x, order, 0, maxnorm), order, 1)
    wanted = np.minimum(np.linalg.norm(x.astype(float), order, 1), maxnorm)
    np.testing.assert_allclose(capped, wanted, rtol=1e-5)


def exact_norms(x, order):
    size = np.abs(x.astype(complex))
    unit = size.max(-1) if order > 0 else size.min(-1)
    return unit * np.linalg.norm(size / unit[..., None], order, -1)


def at_every_scale(dtype):
    """A row for each second exponent that the dtype has."""
    limits, row = jnp.finfo(dtype), np.array([1, -3, 2.5, 1.25])
    rows = np.ldexp(row, np.arange(limits.minexp + 3, limits.maxexp - 3, 2)[:, None])
    return (rows * (1 + 1j) if jnp.issubdtype(dtype, jnp.complexfloating) else rows).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "orders"),
    [
        (np.float32, (2, 3, 1000, 0.9, -2, -300)),
        (np.float64, (2, 3)),
        (np.complex64, (2, -2)),
        (jnp.bfloat16, (2,)),
    ],
)
def test_powers_may_leave_the_range(dtype, orders):
    x, rtol = at_every_scale(dtype), 4 * float(jnp.finfo(dtype).eps)
    with jax.enable_x64(dtype is np.float64):
        for order in orders:
            actual = np.asarray(ops.norm(x, order, 1), float)
            np.testing.assert_allclose(actual, exact_norms(x, order), rtol, err_msg=str(order))


@pytest.mark.usefixtures("default_platform_branch")
def test_the_code_for_accelerators():
    x = np.r_[at_every_scale(np.float32), np.float32([[0] * 4, [INF] * 4, [NAN] * 4])]
    np.testing.assert_allclose(ops.norm(x, 2, 1), np.linalg.norm(x.astype(float), 2, 1), 3e-7)


@given(st.integers(-126, 124), st.sampled_from([2, 3]))
def test_each_op_and_the_gradient_follow_a_scale(exponent, order):
    unit = np.float32([[3, -4], [1, 1]])
    x, norms = np.ldexp(unit, exponent), np.ldexp(exact_norms(unit, order), exponent)
    close = functools.partial(np.testing.assert_allclose, rtol=1e-6)
    close(ops.dist(x[0], -x[0], order), 2 * norms[0])
    close(ops.foreach_norm(list(x), order), norms)
    close(ops.norm_except_dim(x, order), norms[:, None])
    close(ops.renorm(x, order, 0, 1e-3), x * np.minimum(1e-3 / (norms[:, None] + 1e-7), 1))
    close(ops.normalize(x, order, eps=0), x / norms[:, None])
    close(_gradients(x, order), _gradients(unit, order))


_gradients = jax.jit(jax.vmap(jax.grad(ops.norm), (0, None)), static_argnums=1)


def test_small_terms_count_when_there_are_many():
    x = np.full(2**20, 1e-20, np.float32)
    x[0] = 1e-18
    np.testing.assert_allclose(ops.norm(x), np.linalg.norm(x.astype(float)), 1e-5)


def test_near_order_zero_every_element_counts():
    check_call(ops.norm, torch.norm, Call(torch.tensor([1e-30, 1e30]), 0.05), tolerance=(2e-5, 0))


def test_second_derivative():
    x = Maker(torch.float32)(4)
    hessian = torch.autograd.functional.hessian(torch.norm, x)
    assert_matches(jax.jit(jax.hessian(ops.norm))(x.numpy()), hessian)


@pytest.mark.optimised
def test_the_euclidean_norm_stores_no_copy():
    x = jax.ShapeDtypeStruct((1000, 1000), jnp.float32)
    program = jax.jit(lambda x, y: (ops.norm(x, 2, 1), ops.dist(x, y))).lower(x, x).compile()
    assert program.memory_analysis().temp_size_in_bytes < x.size


def test_eps_survives_float16():
    np.testing.assert_array_equal(ops.normalize(jnp.zeros((1, 2), jnp.float16)), 0)
