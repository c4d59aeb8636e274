"""Variance and standard deviation against PyTorch."""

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
    assert_matches,
    check_call,
    check_gradient,
    suite,
)

NAN, INF = math.nan, math.inf
LARGE = 20_000
"""Past the sizes at which the kernels, and XLA's own reductions, change their method."""


def one_spread(make):
    yield Call(make(3, 4, 5), (0, -1))


def spreads(make):
    yield from one_spread(make)
    yield Call(make(7), False)
    yield Call(make(3, 4), 1, False, True)
    yield Call(make(3, 4), None, correction=1.5, keepdim=True)
    yield Call(make(), 0, correction=0)
    yield Call(make(0, 2), 0)
    yield Call(make(3, 4), (1, -1))
    yield Call(make(3), unbiased=True, correction=1)
    yield Call(make.of([[5, 5, 5], [1, 2, 3]]), 1)
    if make.is_float:
        yield Call(make.of([[1, NAN], [1, INF], [1, 2]]), 1)
        yield Call(make.of([1, 2, 3]), correction=3.5)


TestVariance = suite(
    Row("var", spreads, dtypes=(torch.int32, torch.float32, torch.complex128)),
    Row("std", one_spread, dtypes=(torch.float32,)),
    Row("var_mean", one_spread, dtypes=(torch.float32,)),
    Row("std_mean", one_spread, dtypes=(torch.float16, torch.float32, torch.complex64)),
)


def pathological(size):
    """Rows on which a plain float32 variance goes wrong, and some on which it does not."""
    noise = torch.randn(size, generator=torch.Generator().manual_seed(0))
    index = torch.arange(size)
    return {
        "centred": noise,
        "shifted": noise + 30,
        "far from zero": 1e7 + (noise > 0).float(),
        "constant": torch.full((size,), 0.1),
        "nearly constant": torch.where(index == 1, 1 + 2**-23, 1.0),
        "wide only at first": torch.where(index < 2, 30 - 60 * index, 1e-3 * noise + 2),
        "squares overflow": 1e20 * noise,
        "squares underflow": 1e-30 * noise,
        "sum overflows": 3e38 + 1e32 * noise,
        "zeros": torch.zeros(size),
        "infinite": torch.where(index == size - 1, INF, noise),
        "NaN": torch.where(index == 1, NAN, noise),
    }


@pytest.mark.parametrize("size", [1000, LARGE])
def test_std_is_accurate_at_any_scale_and_offset(size):
    rows = pathological(size)
    mapped = jax.vmap(ops.std_mean)(torch.stack(list(rows.values())).numpy())
    for index, (name, row) in enumerate(rows.items()):
        std, mean = (float(x) for x in torch.std_mean(row.double()))
        for got_std, got_mean in (ops.std_mean(row.numpy()), (x[index] for x in mapped)):
            np.testing.assert_allclose(got_std, std, rtol=1e-6, err_msg=name)
            np.testing.assert_allclose(
                got_mean, mean, 2e-7, 2e-7 * np.nan_to_num(std), err_msg=name
            )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex64])
def test_variance_of_large_arrays(dtype):
    make = Maker(dtype)
    for low in (-4, 1):
        call = Call(make(40, 3, 200, low=low), (0, 2))
        check_call(ops.var_mean, torch.var_mean, call)
    check_gradient(ops.var_mean, torch.var_mean, call)


def test_variance_of_four_million_is_within_a_few_ulp():
    x = np.random.default_rng(0).standard_normal(4_000_000, np.float32)
    for shifted in (x, x + 0.4, x + 100):
        np.testing.assert_allclose(ops.var(shifted), np.var(shifted, ddof=1, dtype=float), 1e-6)


@pytest.mark.usefixtures("default_platform_branch")
def test_the_code_for_accelerators():
    x = torch.stack(list(pathological(LARGE).values()))
    wanted = torch.std(x.double(), 1).float()
    assert_matches(ops.std(x.numpy(), 1), wanted, tolerance=(1e-6, 0))


def test_a_bool_is_not_a_dim():
    x = jnp.array([[1.0, 2.0], [3.0, 6.0]])
    assert ops.var(x, 1).shape == (2,)
    assert ops.var(x, True).shape == ()


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("var", Call(torch.tensor([1.0, 2]))),
        ("var", Call(1e7 + torch.tensor([0.0, 1, 1]))),
        ("var", Call(torch.tensor([300, -300] + [0] * 98).half())),
        ("var", Call(torch.tensor([300, -300] + [0] * 98).bfloat16())),
        ("var", Call(torch.tensor([1e19, -1e19] * 10))),
        ("var", Call(torch.eye(2), [])),
        ("std", Call(torch.tensor([1e20, -1e20]))),
    ],
)
def test_dtypes_and_accumulation(name, call):
    with jax.enable_x64(True):
        check_call(getattr(ops, name), getattr(torch, name), call)


@pytest.mark.parametrize("size", [3, LARGE])
@pytest.mark.parametrize("value", [5, 0.1])
def test_std_of_equal_elements_has_no_gradient(value, size):
    np.testing.assert_array_equal(jax.grad(ops.std)(jnp.full(size, value, jnp.float32)), 0)


def test_second_derivative_of_std():
    x = Maker(torch.float32)(4)
    hessian = torch.autograd.functional.hessian(torch.std, x)
    assert_matches(jax.jit(jax.hessian(ops.std))(x.numpy()), hessian)


@given(arrays(np.int16, 12), st.integers(-60, 60), st.integers(-(2**22), 2**22))
def test_std_ignores_a_shift_and_follows_a_scale(x, exponent, shift):
    moved = np.ldexp(x.astype(np.float32) + shift, exponent)
    np.testing.assert_allclose(ops.std(moved), np.ldexp(np.std(x, ddof=1), exponent), rtol=1e-6)
