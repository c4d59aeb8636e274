"""The losses between probabilities against PyTorch."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative.nn import functional as F
from tests.harness import Call, Row, assert_refused, suite

aten = torch.ops.aten
SINGLE = (torch.float32,)


def probabilities(make):
    p, q = (make(2, 3, low=0, high=1).requires_grad_() for _ in range(2))
    yield Call(p, q, make(3))
    edges = make.of([0, 0, 1, 1, 1e-30, 1e-9]).requires_grad_()
    yield Call(edges, make.of([0, 1, 0, 1, 1, 0]), reduction="none")
    for bad in (-0.5, 1.5, math.nan):
        yield Call(make.of([bad]), make.of([1]))
        yield Call(make.of([1]), make.of([bad]))
    yield Call(p, q[0])
    yield Call(p, q, make(2))


def logits(make):
    x, target = make(2, 3).requires_grad_(), make(2, 3, low=0, high=1).requires_grad_()
    yield Call(x, target, make(2, 1), make(3, low=0))
    extreme = make.of([0, 1e30, -1e30, math.inf, math.nan]).requires_grad_()
    yield Call(extreme, make.of([1, 0.5, 0.5, 0, 1]), reduction=0)
    yield Call(x, torch.ones(2, 3, dtype=torch.int64))
    yield Call(x, target, None, make(2))


def divergences(make):
    yield Call(make(2, 3), make(3, low=0), 2)
    yield Call(make.of([-1, -1, -math.inf, -math.inf]), make.of([0, -1, 0, 1]), 0)
    yield Call(make(2), make(2), log_target=True)


def batches(make):
    yield Call(make(2, 3), make(2, 3, low=0), reduction="batchmean")
    yield Call(make(), make(), reduction="batchmean", log_target=True)


TestProbabilityLosses = suite(
    Row("nn.functional.binary_cross_entropy", probabilities, dtypes=SINGLE),
    Row("binary_cross_entropy_with_logits", logits, aten.binary_cross_entropy_with_logits, SINGLE),
    Row("nn.functional.binary_cross_entropy_with_logits"),
    Row("nn.functional.multilabel_soft_margin_loss"),
    Row("nn.functional.soft_margin_loss"),
    Row("kl_div", divergences, aten.kl_div, SINGLE),
    Row("nn.functional.kl_div", batches, dtypes=SINGLE),
)


def test_a_bad_probability_raises_or_gives_nan():
    good, bad = jnp.array([0.5]), jnp.array([1.5])
    assert_refused(F.binary_cross_entropy, good, bad, match=r"target must be in \[0, 1\], got 1.5")
    assert np.isnan(jax.jit(F.binary_cross_entropy)(good, bad))


def test_a_confident_logit_keeps_its_small_loss_and_gradient():
    step = jax.value_and_grad(F.binary_cross_entropy_with_logits)
    assert step(-30.0, 0.0) == pytest.approx((math.exp(-30),) * 2, rel=1e-5, abs=0)
    assert F.binary_cross_entropy_with_logits(-math.inf, 1.0) == math.inf
