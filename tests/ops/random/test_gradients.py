"""The derivatives of gamma and Dirichlet draws, against exact values and PyTorch's."""

import decimal
import functools
from decimal import Decimal

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
import torch
from scipy import stats

from jaxnative import ops
from tests.harness import Call, Row, suite

QUANTILES = [1e-6, 0.02, 0.3, 0.5, 0.7, 0.98, 1 - 1e-6]


def gamma_samples(make):
    for shape in [(3, 4), (), (0, 2), (5000,)]:
        alpha = make(*shape, low=0.5, high=20)
        yield Call(alpha, alpha * make(*shape, low=0.5, high=1.5))
    yield Call(make(2, 1, low=1, high=3), make(3, low=1, high=3))
    yield Call(make(3, 4, low=1, high=3), make(3, 4) * 0)
    yield Call(make(2, low=1), make(3, low=1))


def beta_samples(make):
    for shape in [(3, 4), (), (0, 2), (5000,)]:
        alpha = make(*shape, low=1, high=3)
        yield Call(make(*shape, low=0.1, high=0.9), alpha, 3 + make(*shape, low=1, high=3))


def row(name, samples, rtol):
    """PyTorch approximates these, so the tolerance is its error. Exact values are tested below."""
    tolerance = {torch.float32: (rtol, 0)}
    return Row(name, samples, dtypes=(torch.float32,), tolerance=tolerance, differentiable=False)


TestAgainstPyTorch = suite(
    row("standard_gamma_grad", gamma_samples, 1e-3), row("dirichlet_grad", beta_samples, 2e-2)
)


def exact_gamma(alpha, x):
    """The series of the lower incomplete gamma function, differentiated term by term."""
    alpha, x = float(alpha), float(x)
    with mp.workdps(50), decimal.localcontext(prec=50):  # Decimal adds far faster than mpmath.
        score = Decimal(str(mp.digamma(mp.mpf(alpha) + 1) - mp.log(x)))
        alpha, x = Decimal(alpha), Decimal(x)
        term, total, n = x / alpha, 0, 1
        while term > abs(total) / Decimal("1e30"):
            total += term * score
            term, score, n = term * x / (alpha + n), score + 1 / (alpha + n), n + 1
        return float(total)


def exact_beta(x, alpha, beta):
    with mp.workdps(50):
        x, alpha, beta = (mp.mpf(float(value)) for value in (x, alpha, beta))

        def tail(a):
            if x < alpha / (alpha + beta):
                return -mp.betainc(a, beta, 0, x, regularized=True)
            return mp.betainc(beta, a, 0, 1 - x, regularized=True)

        step = alpha * mp.mpf(10) ** -15
        slope = (tail(alpha + step) - tail(alpha - step)) / (2 * step)
        return float(slope * mp.beta(alpha, beta) / (x ** (alpha - 1) * (1 - x) ** beta))


def assert_accurate(op, oracle, arguments, exact):
    """Within rounding of the exact value, which is to say no further from it than PyTorch."""
    for dtype, rtol in ((np.float32, 1e-5), (np.float64, 1e-11)):
        values = [np.asarray(argument, dtype) for argument in arguments]
        with jax.enable_x64(dtype == np.float64):
            error = np.abs(np.asarray(op(*values)) / exact - 1)
        theirs = np.abs(oracle(*map(torch.from_numpy, values)).numpy() / exact - 1)
        assert error.max() < rtol, [value[error.argmax()] for value in values]
        assert np.median(error) < np.nanmedian(theirs)


def test_standard_gamma_grad_is_exact(exhaustive):
    shapes = np.geomspace(1e-3, 1e6, 55 if exhaustive else 10)
    alpha, level = (grid.ravel() for grid in np.meshgrid(shapes, QUANTILES))
    x = np.maximum(stats.gamma.ppf(level, alpha), 1e-30)
    # Both sides of the switch between tails.
    alpha, x = np.float32([[*alpha, *shapes, *shapes], [*x, *shapes + 0.99, *shapes + 1.01]])
    exact = np.array(list(map(exact_gamma, alpha, x)))
    assert_accurate(ops.standard_gamma_grad, torch._standard_gamma_grad, (alpha, x), exact)


def test_dirichlet_grad_is_exact(exhaustive):
    # Powers of 2, so that the totals are exact.
    shapes = 2.0 ** np.arange(-10, 11, 2 if exhaustive else 5)
    alpha, beta, level = (
        grid.ravel() for grid in np.meshgrid(shapes, shapes, [*QUANTILES, -1, -2])
    )
    switch = (alpha + 1) / (alpha + beta + 2)
    x = np.where(level > 0, stats.beta.ppf(level, alpha, beta), switch * (1 + (level + 1.5) * 1e-4))
    x = np.clip(x, 1e-30, 1 - 2**-24).astype(np.float32)
    exact = np.array(list(map(exact_beta, x, alpha, beta)))
    assert_accurate(ops.dirichlet_grad, torch._dirichlet_grad, (x, alpha, alpha + beta), exact)


def test_outside_the_domain():
    gamma = ops.standard_gamma_grad(jnp.array([1, 1, -1, jnp.nan]), jnp.array([0.0, -1, 1, 1]))
    np.testing.assert_array_equal(gamma, [0, np.nan, np.nan, np.nan])
    beta = ops.dirichlet_grad(jnp.array([0, 1, 2, 0.5]), jnp.ones(4), jnp.array([2.0, 2, 2, 1]))
    np.testing.assert_allclose(beta, [0, 1, np.nan, np.nan], rtol=1e-6)


def test_gamma_draws_move_by_standard_gamma_grad():
    alpha = jnp.array([0.0, 1e-3, 0.3, 1, 7, 1e6])

    def draw(alpha):
        return ops.standard_gamma(jax.random.key(0), alpha)

    draws, pushed = jax.jvp(draw, [alpha], [jnp.ones(6)])
    pulled = jax.grad(lambda alpha: draw(alpha).sum())(alpha)
    for derivative in (pushed, pulled):
        np.testing.assert_allclose(
            derivative[1:], ops.standard_gamma_grad(alpha, draws)[1:], 1e-6, 1e-30
        )
        assert derivative[0] == 0


def test_second_derivative():
    alpha, x, step = np.array([0.3, 2, 50]), np.array([2.0, 1, 55]), 1e-5
    with jax.enable_x64(True):
        slope = jax.grad(lambda alpha: ops.standard_gamma_grad(alpha, x).sum())(alpha)
        after, before = (ops.standard_gamma_grad(alpha + d, x) for d in (step, -step))
        np.testing.assert_allclose(slope, (after - before) / (2 * step), rtol=1e-6)


def test_dirichlet_gradient_is_that_of_rsample():
    alpha, weights = np.random.default_rng(0).uniform(0.5, 3, (2, 6, 3)).astype(np.float32)
    shares, pull_back = jax.vjp(lambda a: ops.sample_dirichlet(jax.random.key(0), a), alpha)
    tensors = (torch.tensor(np.asarray(x)) for x in (shares, alpha, weights))
    expected = torch.distributions.dirichlet._Dirichlet_backward(*tensors)
    np.testing.assert_allclose(pull_back(weights)[0], expected, rtol=2e-2, atol=1e-6)


@functools.partial(jax.jit, static_argnums=0)
def slopes_of_second_column(sampler, rows):
    return jax.grad(lambda rows: sampler(jax.random.key(1), rows)[:, 1].sum())(rows)


@pytest.mark.parametrize(
    "alpha", [(0.01, 0.02, 0.03), (0.5, 2, 4), (1e3, 1e-2, 1e-2), (1e4, 2e4, 3e4)]
)
def test_gradients_are_unbiased(alpha):
    alpha = np.float32(alpha)
    rows = np.tile(alpha, (10_000, 1))
    total = alpha.sum(dtype=float)
    for sampler, slope_of_mean in (
        (ops.standard_gamma, [0, 1, 0]),
        (ops.sample_dirichlet, (np.array([0, total, 0]) - alpha[1]) / total**2),
    ):
        slopes = np.asarray(slopes_of_second_column(sampler, rows), float)
        assert np.all(np.abs(slopes.mean(0) - slope_of_mean) <= 4 * stats.sem(slopes))
