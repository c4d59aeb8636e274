"""Cross-entropy and negative log-likelihood against PyTorch."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative.nn import functional as F
from tests.harness import Call, Maker, OpInfo, Row, assert_refused, check_call, suite

SINGLE = (torch.float32,)
LABELS = torch.tensor([2, -100, 0, 1])


def indexed(make):
    x, weight = make(4, 3).requires_grad_(), make(3, low=0.5)
    yield Call(x, LABELS, weight)
    yield Call(x, torch.full((4,), -100))
    yield Call(x[0].detach(), LABELS[0], reduce=False)
    yield Call(make(0, 3), LABELS[:0], size_average=False)
    yield Call(x, LABELS, ignore_index=2)
    yield Call(x, LABELS[:3])
    yield Call(x, LABELS, weight[:2])
    yield Call(x, LABELS, reduction="batchmean")
    yield Call(x, make(4))


def logits(make):
    yield from indexed(make)
    x, weight = make(2, 3, 2).requires_grad_(), make(3, low=0.5)
    yield Call(x, LABELS.view(2, 2), weight, label_smoothing=0.25)
    yield Call(x, make(2, 3, 2, low=0, high=1).requires_grad_(), weight, label_smoothing=0.25)
    inf = math.inf
    extreme = make.of([[1e30, -inf, 1e30], [0, -inf, 1], [-inf, 0, 1], [inf, 0, math.nan]])
    yield Call(extreme, LABELS, reduction="none", label_smoothing=0.0)
    yield Call(x, LABELS.view(2, 2), label_smoothing=1.5)
    yield Call(x, make(2, 3, 2), ignore_index=1)


def heads(make):
    x, head, bias = (make(*shape, low=-1, high=1) for shape in ((4, 5), (3, 5), (3,)))
    yield Call(x, head, LABELS, linear_bias=bias, label_smoothing=0.25)


# A gradient is a probability's rounding error times features of up to 9, and a probability has the
# absolute error of logits in the hundreds.
LARGE_LOGITS = {torch.float32: (1e-4, 2e-4)}

TestClassLosses = suite(
    Row("nn.functional.nll_loss", indexed, dtypes=SINGLE),
    Row("nn.functional.cross_entropy", logits, dtypes=SINGLE),
    Row(
        "nn.functional.linear_cross_entropy",
        heads,
        dtypes=SINGLE,
        opinfo=OpInfo(tolerance=LARGE_LOGITS),
    ),
)


@pytest.mark.parametrize("loss", [F.cross_entropy, F.nll_loss], ids=lambda f: f.__name__)
def test_a_class_out_of_range_raises_or_gives_nan(loss):
    x, step = jnp.zeros((2, 3)), jax.jit(jax.value_and_grad(loss))
    for label in (-1, 3):
        target = np.array([0, label])
        assert_refused(loss, x, target, match=rf"\[0, 3\), got {label}", error=IndexError)
        value, gradient = step(x, target)
        assert np.isnan(value)
        assert np.isnan(gradient).any()


@pytest.mark.optimised
def test_nan_is_kept_among_many_classes():
    x = Maker(torch.float32)(3, 5000)
    x[1, 77] = math.nan
    call = Call(x, torch.tensor([0, 1, 4999]), reduction="none")
    check_call(F.cross_entropy, torch.nn.functional.cross_entropy, call)


def temporary_bytes(loss, *floats):
    step = jax.jit(jax.value_and_grad(loss, range(len(floats))))
    shapes = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in floats]
    labels = jax.ShapeDtypeStruct(floats[0][:1], jnp.int32)
    return step.lower(*shapes, labels).compile().memory_analysis().temp_size_in_bytes


def test_no_one_hot_matrix_is_stored():
    assert temporary_bytes(F.cross_entropy, (512, 4096)) < 1.1 * 512 * 4096 * 4


def test_chunks_never_hold_all_the_logits():
    loss = functools.partial(F.linear_cross_entropy, options=32)
    assert temporary_bytes(loss, (1024, 8), (4096, 8)) < 0.25 * 1024 * 4096 * 4
    assert_refused(loss.func, jnp.ones(2), jnp.ones((2, 2)), 0, options=0, match="options")
