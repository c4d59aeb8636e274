"""The CTC loss against PyTorch."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative.nn import functional as F
from tests.harness import Call, OpInfo, Row, assert_refused, suite


def sequences(make):
    x = make(6, 3, 4).log_softmax(2)
    padded = torch.tensor([[1, 1, 2, 3, 0], [3, 2, 0, 0, 0], [0, 0, 0, 0, 0]])
    frames, lengths = torch.tensor([6, 4, 5]), torch.tensor([4, 2, 0])
    yield Call(x, padded, frames, lengths)
    yield Call(x, torch.tensor([1, 1, 2, 0, 0, 2]), frames, lengths, 3, "none")
    for zero_infinity in (False, True):
        yield Call(x, padded, [4, 1, 0], [4, 2, 0], reduction="none", zero_infinity=zero_infinity)
    yield Call(x[:, 0], padded[0, :3], frames[0], torch.tensor(3), reduction="none")
    yield Call(x, padded[0, :0], frames, lengths * 0)
    yield Call(x, padded, frames + 1, lengths)
    yield Call(x, padded, frames, lengths + 2)
    yield Call(x, padded, frames, -lengths)
    yield Call(x, padded, frames[:2], lengths)
    yield Call(x, padded[0], frames, lengths)
    yield Call(x, padded, frames.float(), lengths)
    yield Call(x, padded, frames, lengths, 4)


# PyTorch's gradient is the exponential of a sum of logs in the hundreds, each good to 3e-5.
LONG = {torch.float32: (1.3e-6, 2e-4)}

TestCTC = suite(
    Row("nn.functional.ctc_loss", sequences, dtypes=(torch.float32,), opinfo=OpInfo(tolerance=LONG))
)


def test_padding_and_impossible_classes_leave_the_gradient_finite():
    log_probs = jnp.array([[-math.inf, 0], [0, -math.inf], [math.nan, math.nan]])
    step = jax.value_and_grad(lambda x: F.ctc_loss(x, jnp.array([[1, 99]]), [2], [1]))
    loss, gradient = jax.jit(step)(log_probs)
    assert loss == 0
    np.testing.assert_array_equal(gradient, 0)


@pytest.mark.parametrize(("label", "frames", "length"), [(2, 3, 1), (1, 4, 1), (1, 3, 2)])
def test_a_bad_label_or_length_raises_or_gives_nan(label, frames, length):
    arguments = np.zeros((3, 2), np.float32), np.array([[label]]), frames, length
    assert_refused(F.ctc_loss, *arguments)
    assert np.isnan(jax.jit(F.ctc_loss)(*arguments))
