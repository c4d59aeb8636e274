"""Covariance and correlation against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from jaxnative import ops
from tests.harness import Call, Maker, Row, assert_refused, check_call, suite


def observations(make):
    counts = make(5, low=1, dtype=torch.int32)
    yield Call(make(3, 5), fweights=counts, aweights=make(5, low=0.1, high=1), correction=2)
    yield Call(make(3, 5), fweights=0 * counts)


TestCovariance = suite(Row("cov", observations, dtypes=(torch.float32,)), Row("corrcoef"))


@pytest.mark.parametrize("name", ["cov", "corrcoef"])
def test_too_few_observations(name):
    for x in (torch.ones(2, 0), torch.tensor([[0.3], [0.7]]), torch.tensor([[1.0, 1], [1, 2]])):
        check_call(getattr(ops, name), getattr(torch, name), Call(x))


def test_a_negative_weight_raises_eagerly_and_gives_nan_under_jit():
    x, weights = jnp.arange(3.0), jnp.array([3, -1, 2])
    assert_refused(ops.cov, x, fweights=weights, match="fweights must not be negative, got -1")
    assert jnp.isnan(jax.jit(ops.cov)(x, fweights=weights))


@given(st.lists(st.integers(-100, 120), min_size=3, max_size=3))
def test_correlation_ignores_the_scale_of_each_row(exponents):
    x = Maker(torch.float32)(3, 7).numpy()
    scaled = np.ldexp(x, np.int32(exponents)[:, None])
    np.testing.assert_allclose(ops.corrcoef(scaled), np.corrcoef(x), atol=3e-7)
