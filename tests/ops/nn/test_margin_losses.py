"""The hinge losses against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative.nn import functional as F
from tests.harness import Call, Row, assert_refused, suite

aten = torch.ops.aten
SINGLE = (torch.float32,)


def distances(make):
    yield Call(make(2, 3), torch.tensor([1, -1, 0]), 2.0)
    yield Call(make.special(), torch.tensor([[1], [-1]]), 0.5, 0)


def rankings(make):
    yield Call(make(2, 3), make(1, 3), torch.tensor([[1], [-1]]), 0.5)
    yield Call(make.special(), torch.zeros(15), torch.tensor([1]), 0.5, 0)


def scores(make):
    x, labels = make(3, 4).requires_grad_(), torch.tensor([3, 0, 1])
    yield Call(x, labels, 2, 2.0, make(4))
    yield Call(make.of([[1, 0, 1]]), labels[1:2], reduction="none")


def lists(make):
    yield Call(make(3, 4), torch.tensor([[3, 3, -1, 1], [-1, 0, 1, 2], [2, 0, 1, -1]]))
    yield Call(make.of([1, 0, 1]), torch.tensor([0, -1, -1]), reduction="none")
    yield Call(make(0, 2), torch.zeros(0, 2, dtype=torch.int64), reduction="sum")
    yield Call(make(2), torch.tensor([-1, 2]))


TestMarginLosses = suite(
    Row("hinge_embedding_loss", distances, aten.hinge_embedding_loss, SINGLE),
    Row("nn.functional.hinge_embedding_loss"),
    Row("margin_ranking_loss", rankings, aten.margin_ranking_loss, SINGLE),
    Row("nn.functional.margin_ranking_loss"),
    Row("nn.functional.multi_margin_loss", scores, dtypes=SINGLE),
    Row("nn.functional.multilabel_margin_loss", lists, dtypes=SINGLE),
)


@pytest.mark.parametrize(
    ("loss", "good", "bad"),
    [(F.multi_margin_loss, 0, 2), (F.multilabel_margin_loss, [0, -1], [2, -1])],
)
def test_neither_a_bad_class_nor_a_nan_score_passes_unseen(loss, good, bad):
    assert_refused(loss, jnp.ones(2), np.array(bad), match="got 2", error=IndexError)
    jitted = jax.jit(loss)
    assert np.isnan(jitted(np.ones(2), np.array(bad)))
    assert np.isnan(jitted(np.array([1, np.nan]), np.array(good)))


def test_the_pairs_of_classes_are_not_stored():
    x, labels = jnp.zeros((8, 1000)), jnp.zeros((8, 1000), int)
    step = jax.jit(jax.value_and_grad(F.multilabel_margin_loss)).lower(x, labels).compile()
    assert step.memory_analysis().temp_size_in_bytes < 8 * x.nbytes
