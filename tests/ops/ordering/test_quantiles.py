"""Quantiles against PyTorch."""

import functools
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import checkify

import jaxnative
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

LARGE = 5003
BETWEEN = ("linear", "midpoint")
INTERPOLATIONS = (*BETWEEN, "lower", "higher", "nearest")
DTYPES = (torch.int32, torch.bfloat16, torch.float32, torch.float64)
both_ops = pytest.mark.parametrize("name", ["quantile", "nanquantile"])


def quantiles(make):
    yield Call(make(3, 8), make.of([0.1, 0.65]), 1)
    yield Call(make(50), 0.37)
    yield Call(make.of([[1, math.nan, 3], [2, 5, 4]]), make.of([0, 0.3, 1]), -1, True)
    yield Call(make(4, 2, 3), make.of(0.5), 0, interpolation="midpoint")
    yield Call(make(2, 3), make.of([0.5]), keepdim=True, interpolation="higher")
    yield Call(make(), 1, 0, True)
    yield Call(make(3), make.of([]))
    yield Call(make(0, 3), 0.5, 1)
    yield Call(make(3), 0.5, 1)
    yield Call(make(3), make.of([[0.5]]))
    yield Call(make(3), make(2, dtype=torch.bool))
    yield Call(make(3), 0.5, interpolation="cubic")
    for q in (-0.1, 1.5, math.nan, make.of([0.5, 2])):
        yield Call(make(3), q)


TestTable = suite(
    Row("quantile", quantiles, dtypes=DTYPES),
    Row("nanquantile", lambda make: list(quantiles(make))[:3], dtypes=(torch.float32,)),
)


def hard_rows(length):
    """Distinct values, heavy ties, one NaN, many NaNs, only NaNs, and infinities."""
    x = Maker(torch.float32)(6, length)
    x[1] = x[1].round() + 0  # PyTorch leaves the order of the two zeros open.
    x[2, 3] = x[3, ::3] = x[4] = math.nan
    x[5, 0], x[5, 1] = math.inf, -math.inf
    return x


def oracle(name):
    """PyTorch's, but next to an infinity that infinity, where its interpolation gives NaN."""

    def quantile(*args, interpolation="linear"):
        at = functools.partial(getattr(torch, name), *args)
        ends = at(interpolation="lower") + at(interpolation="higher")
        result = at(interpolation=interpolation)
        return torch.where(ends.isinf(), ends, result) if interpolation in BETWEEN else result

    return quantile


@both_ops
@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_interpolations(name, interpolation, exhaustive):
    q = torch.tensor([0, 0.05, 0.25, 0.5, 0.7, 1])
    for length in (11, LARGE) if exhaustive or interpolation == "linear" else (11,):
        call = Call(hard_rows(length), q, 1, interpolation=interpolation)
        check_call(getattr(ops, name), oracle(name), call)


@pytest.mark.usefixtures("default_platform_branch")
def test_branch_for_accelerators():
    check_call(ops.nanquantile, torch.nanquantile, Call(hard_rows(LARGE), 0.3, 1))


def test_many_quantiles_of_a_long_row():
    call = Call(hard_rows(LARGE), torch.linspace(0, 1, 101), 1)
    check_call(ops.quantile, oracle("quantile"), call)


def test_vmap_and_gradient_of_long_rows():
    def mapped(x, q):
        return jax.vmap(ops.quantile, (0, None), 1)(x, q)

    call = Call(Maker(torch.float32)(3, LARGE), torch.tensor([0.2, 0.9]))
    check_call(mapped, lambda x, q: torch.quantile(x, q, 1), call, transform=jax.jit)
    check_gradient(mapped, lambda x, q: torch.quantile(x, q, 1), call)


def test_nearest_rounds_half_to_even():
    assert ops.quantile(jnp.array([1.0, 2, 3, 4]), 0.5, interpolation="nearest") == 3
    assert ops.quantile(jnp.array([1.0, 2]), 0.5, interpolation="nearest") == 1


def test_ranks_past_the_integers_of_float32():
    """PyTorch refuses this size. Neighbours differ by 1 here, so a rank off by one shows."""
    length, shift = 2**24 + 2, 2**23
    x = (jnp.arange(length) - shift).astype(jnp.float32)
    exact = Fraction(float(np.float32(0.7))) * (length - 1) - shift
    assert ops.quantile(x, 0.7) == np.float32(exact)
    assert ops.quantile(jnp.zeros(length).at[5].set(1), 1.0) == 1


@both_ops
def test_q_out_of_range_raises_eagerly_and_gives_nan_under_jit(name):
    op, x, q = getattr(ops, name), jnp.array([1.0, 2, 3]), jnp.array([0.5, 1.5])
    assert_refused(op, x, q, match=r"q must be in \[0, 1\], got 1.5")
    np.testing.assert_array_equal(jax.jit(op)(x, q), [2, np.nan])
    with jaxnative.checks():
        error, _ = checkify.checkify(jax.jit(op))(x, q)
    assert "got 1.5" in error.get()


def test_memory_does_not_grow_with_the_number_of_quantiles():
    x = jax.ShapeDtypeStruct((1_000_000,), jnp.float32)
    for count in (6, 1000):
        compiled = jax.jit(ops.quantile).lower(x, jnp.zeros(count)).compile()
        assert compiled.memory_analysis().temp_size_in_bytes < 5 * 4 * x.size


@given(st.integers(0, 2**31), st.integers(1, 3000), st.floats(0, 1, width=32))
def test_the_gradient_of_a_tied_quantile_follows_a_stable_sort(seed, spread, q):
    x = np.random.default_rng(seed).integers(-spread, spread, 1025).astype(np.float32)
    order, rank = np.argsort(x, kind="stable"), q * 1024
    expected = np.zeros_like(x)
    expected[order[math.ceil(rank)]] += rank % 1
    expected[order[math.floor(rank)]] += 1 - rank % 1
    np.testing.assert_allclose(jax.grad(ops.quantile)(x, q), expected, atol=1e-7)


def test_interpolating_toward_an_infinity():
    x, q = jnp.array([1, 4, math.inf]), jnp.array([0.5, 0.8, 1])
    assert ops.quantile(x, q).tolist() == [4, math.inf, math.inf]
    assert ops.quantile(-x, 1 - q).tolist() == [-4, -math.inf, -math.inf]
    np.testing.assert_allclose(jax.grad(ops.quantile)(x, 0.8), [0, 0.4, 0.6], 1e-6)
    assert jnp.isnan(ops.quantile(jnp.array([-math.inf, math.inf]), 0.5))


@given(st.integers(-100, 127), st.integers(0, 16))
def test_a_quantile_follows_a_scale(exponent, sixteenths):
    x, q = np.ldexp(np.float32([-1.5, 1.75]), exponent), sixteenths / 16
    assert ops.quantile(x, q) == math.ldexp(3.25 * q - 1.5, exponent)
