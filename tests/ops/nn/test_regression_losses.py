"""The losses on differences against PyTorch."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative.nn import functional as F
from tests.harness import Call, Row, assert_refused, suite

SINGLE = (torch.float32,)


def errors(make):
    yield Call(make(2, 3), make(3), weight=make(2, 3, low=0.5))
    yield Call(make.special(), torch.zeros(15), reduction="none")
    yield Call(make(3), make(3, dtype=torch.int32))
    yield Call(make(3), make(2))
    yield Call(make(2, 3), make(3), weight=make(3))


def widths(name):
    def samples(make):
        yield Call(make(2, 3), make(2, 3), **{name: 2.0})
        for width in (0.5, 0.0, -1.0):
            yield Call(make.special()[:-1], torch.zeros(14), reduction="none", **{name: width})
        yield Call(make.of([math.nan]), make(1), **{name: 1.0})
        yield Call(make(3), make(3), weight=make(3)) if name == "delta" else Call(make(0), make(0))

    return samples


def variances(make):
    yield Call(make(2, 3), make(2, 3), make(2, low=0.5), full=True)
    yield Call(make(2), make(2), make.of([0, 0.25]), eps=0.5)
    yield Call(make(2), make(2), 2.0)
    yield Call(make(2, 3), make(2, 3), make(1, 1, low=0))


def counts(make):
    yield Call(make(2, 3), make(3, low=0), True, True, 1e-8, 1)
    yield Call(make.of([0, 1, 2]), torch.tensor([0, 1, 5]), False, True, 0.5, 0)


TestRegressionLosses = suite(
    Row("nn.functional.mse_loss", errors, dtypes=SINGLE),
    Row("nn.functional.l1_loss", errors, dtypes=SINGLE),
    Row("nn.functional.smooth_l1_loss", widths("beta"), dtypes=SINGLE),
    Row("nn.functional.huber_loss", widths("delta"), dtypes=SINGLE),
    Row("nn.functional.gaussian_nll_loss", variances, dtypes=SINGLE),
    Row("poisson_nll_loss", counts, dtypes=SINGLE),
    Row("nn.functional.poisson_nll_loss"),
)


def test_half_precision_squares_do_not_overflow_before_the_mean():
    x = jnp.zeros(1000, jnp.float16).at[0].set(1000)
    assert F.mse_loss(x, 0 * x) == 1000


@pytest.mark.parametrize(
    ("loss", "name"),
    [(F.smooth_l1_loss, "beta"), (F.huber_loss, "delta"), (F.gaussian_nll_loss, "var")],
)
def test_a_negative_width_raises_or_gives_nan(loss, name):
    x = jnp.ones(2)
    assert_refused(loss, x, x, **{name: -1.0}, match=f"{name} must .*-1")
    assert np.isnan(jax.jit(loss)(x, x, **{name: -1.0}))


@pytest.mark.parametrize(("loss", "name"), [(F.smooth_l1_loss, "beta"), (F.huber_loss, "delta")])
def test_the_width_has_a_gradient(loss, name):
    def at(width):
        return loss(jnp.array([0.5, -3.0]), jnp.zeros(2), **{name: width})

    assert jax.grad(at)(1.0) == pytest.approx(float(at(1.01) - at(0.99)) / 0.02, rel=1e-3)
