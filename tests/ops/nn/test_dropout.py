"""The dropouts and the Gumbel softmax. PyTorch's streams differ, so its outcomes are compared."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from scipy import special, stats

from jaxnative import ops
from jaxnative.nn import functional as F
from tests.harness import KEY, Call, Row, assert_refused, assert_same_kind, suite

LEVEL = 1e-4
SHAPE = (40, 50, 2, 3)


def chances(make):
    yield Call(make(2, 3, 4), 0.25, True)
    yield Call(make(3), 0.25, False)
    yield Call(make(3), 0.25, True)
    yield Call(make(3), 1.5, True)
    yield Call(make(2, 3, dtype=torch.int32), 0.25, True)


def sequences(make):
    for shape in [(2, 3, 4), (3, 4), (3,), (2, 2, 2, 2)]:
        yield Call(make(*shape), 0.25, inplace=True)


def logits(make):
    yield Call(make(2, 3), 0.5)
    yield Call(make(2, 3), hard=True, dim=0)
    yield Call(make(), hard=True)
    yield Call(make(0, 3))
    yield Call(make(3), dim=1)
    yield Call(make(3, dtype=torch.int32))


def row(name, *args, **fields):
    fields = {"dtypes": (torch.float32, torch.bfloat16)} | fields
    return Row(name, *args, compare=assert_same_kind, differentiable=False, **fields)


def drawing(make):
    return [Call(make(2, 3, 4, 2), 0.25, True)]


TestDropout = suite(
    *(
        row(f"{name}dropout", chances, dtypes=(torch.float32,))
        for name in ("", "feature_", "alpha_", "feature_alpha_", "native_")
    ),
    *(
        row(f"nn.functional.{name}", drawing, dtypes=(torch.float32,))
        for name in "dropout dropout2d dropout3d alpha_dropout feature_alpha_dropout".split()
    ),
    row("nn.functional.dropout1d", sequences),
    row("nn.functional.gumbel_softmax", logits, dtypes=(torch.float32, torch.float16)),
    # PyTorch masks integers before they become floats, and so gives their zeros no sign.
    Row("native_dropout_backward", signed_zeros=False),
)


@pytest.mark.parametrize("name", ["dropout", "alpha_dropout"])
def test_outcomes_and_gradients_are_pytorchs(name):
    values = np.tile(np.float32([[2.5], [-1], [0], [1e37], [math.inf], [math.nan]]), 2000)
    x = torch.tensor(values, requires_grad=True)
    torch.manual_seed(0)
    for p in (0.0, 0.3, 0.995, 1.0):
        theirs = getattr(torch, name)(x, p, True)
        [slopes] = torch.autograd.grad(theirs.sum(), x)
        ours = jax.jvp(lambda x, p=p: getattr(ops, name)(KEY, x, p, True), [values], [values**0])
        for got, want in zip(ours, (theirs.detach(), slopes), strict=True):
            for pair in zip(np.asarray(got), want.numpy(), strict=True):
                np.testing.assert_allclose(*map(np.unique, pair), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "shape", "leading"),
    [
        (F.dropout, SHAPE, 4),
        (F.alpha_dropout, SHAPE, 4),
        (F.feature_alpha_dropout, SHAPE, 2),
        (F.dropout1d, (40, 50, 6), 2),
        (F.dropout1d, (2000, 6), 1),
        (F.dropout2d, SHAPE, 2),
        (F.dropout3d, (*SHAPE, 1), 2),
        (F.dropout3d, (2000, 1, 2, 3), 1),
    ],
)
def test_what_shares_a_draw_and_how_often_it_is_dropped(function, shape, leading):
    dropped = np.asarray(function(KEY, np.ones(shape, np.float32), 0.3, True)) <= 0
    groups = dropped.reshape(math.prod(shape[:leading]), -1)
    assert (groups == groups[:, :1]).all()
    draws = groups[:, 0].reshape(shape[:leading])
    assert stats.binomtest(draws.sum(), draws.size, 0.3).pvalue > LEVEL
    for axis in range(leading):
        first, second = (
            np.moveaxis(draws, axis, 0)[start::2][: shape[axis] // 2] for start in (0, 1)
        )
        assert stats.binomtest((first & second).sum(), first.size, 0.09).pvalue > LEVEL


def test_native_dropout_returns_the_mask_that_its_backward_takes():
    x = np.ones(SHAPE, np.float32)
    output, mask = ops.native_dropout(KEY, x, 0.75, None)
    np.testing.assert_array_equal(output, ops.dropout(KEY, x, 0.75, True))
    np.testing.assert_array_equal(output, ops.native_dropout_backward(x, mask, 4.0))
    assert ops.native_dropout(None, x, 0.75, False)[1].all()


def test_half_precision_has_the_same_mask_and_rounds_once():
    x = np.random.default_rng(0).normal(size=SHAPE).astype(jnp.bfloat16)
    wide = np.asarray(F.dropout(KEY, x.astype(np.float32), 0.3))
    np.testing.assert_array_equal(F.dropout(KEY, x, 0.3), wide.astype(jnp.bfloat16), strict=True)


def test_a_key_is_needed_only_to_draw():
    x = jnp.arange(3)
    for result in (
        F.dropout(None, x, 0.0),
        F.dropout(None, x, 0.5, False),
        F.alpha_dropout(None, x),
    ):
        assert result.tolist() == [0, 1, 2]
    assert_refused(F.dropout, None, x * 1.0, match="key must be a PRNG key to train")
    assert_refused(F.dropout, x * 1.0, 0.5, match="takes its key first")
    assert_refused(F.dropout, None, x, -0.1, False, match="p must be in")


@pytest.mark.parametrize("function", [F.dropout, F.alpha_dropout])
def test_a_traced_chance(function):
    traced = jax.jit(lambda p: function(KEY, jnp.ones(50), p, True))
    assert (traced(0.0) == 1).all()
    assert not traced(1.0).any()
    for p in (-0.1, 1.1, math.nan):
        assert np.isnan(traced(p)).all()


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_sharding_changes_no_draw(kind):
    x = np.ones(SHAPE, np.float32)
    sharded = jax.device_put(x, jax.NamedSharding(jax.make_mesh((4,), ["x"], (kind,)), jax.P("x")))
    for function in (F.dropout, lambda *args: F.gumbel_softmax(*args, hard=True)):
        result = function(KEY, sharded, 0.3)
        assert result.sharding.spec[0] == "x"
        np.testing.assert_array_equal(result, function(KEY, x, 0.3))


def test_gumbel_softmax_draws_classes_by_their_softmax():
    scores = np.tile(np.float32([0, 1, -2, -math.inf]), (20_000, 1))
    hard = np.asarray(F.gumbel_softmax(KEY, scores, hard=True))
    assert set(np.unique(hard)) == {0, 1}
    assert not hard[:, 3].any()
    assert stats.chisquare(hard.sum(0)[:3], 20_000 * special.softmax([0, 1, -2])).pvalue > LEVEL
    soft = np.asarray(F.gumbel_softmax(KEY, scores, 2.0), float)
    np.testing.assert_array_equal(soft.argmax(1), hard.argmax(1))
    # The difference of two Gumbel variates is logistic.
    assert stats.kstest(2 * np.log(soft[:, 1] / soft[:, 0]), stats.logistic(1).cdf).pvalue > LEVEL


def test_hard_gumbel_softmax_has_the_soft_gradient():
    x = jnp.array([0.5, -1.0, 2.0])
    soft = np.asarray(F.gumbel_softmax(KEY, x, 2.0))
    slopes = jax.jit(jax.jacrev(lambda x: F.gumbel_softmax(KEY, x, 2.0, True)))(x)
    np.testing.assert_allclose(slopes, (np.diag(soft) - np.outer(soft, soft)) / 2, atol=1e-6)
