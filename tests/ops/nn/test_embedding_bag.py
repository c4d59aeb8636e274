"""Bags of embeddings against PyTorch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import ops
from jaxnative.nn import functional as F
from tests.harness import Call, Maker, Row, assert_matches, assert_refused, suite
from tests.ops.nn.layer_tools import SINGLE, on_batch_shards
from tests.ops.nn.test_embedding import PICKS, table_first

FLAT, OFFSETS = PICKS.flatten(), torch.tensor([0, 0, 2, 5])


def functional(make):
    yield Call(make(5, 3), FLAT, OFFSETS, mode="sum", per_sample_weights=make(6), padding_idx=0)
    yield Call(make(5, 3), FLAT, OFFSETS, padding_idx=1)
    tied = make(5, 3).sign()
    yield Call(tied, FLAT, OFFSETS, mode="max", padding_idx=1)
    yield Call(tied, torch.tensor([[2, 4, 0], [1, 1, 1]]), mode="max", padding_idx=1)
    yield Call(make(5, 3), FLAT[:0], OFFSETS[:2], mode="max")
    yield Call(make(5, 3), FLAT, OFFSETS + 1)
    yield Call(make(5, 3), FLAT, OFFSETS * 2)
    yield Call(make(4, 3), FLAT, OFFSETS)
    yield Call(make(5, 3), FLAT)
    yield Call(make(5, 3), PICKS, OFFSETS)
    yield Call(make(5, 3), PICKS, mode="min")
    yield Call(make(5, 3), PICKS, per_sample_weights=make(2, 3))


def native(padding_idx):
    """In the mode ``sum``, PyTorch leaves the last three results empty or unset."""
    return lambda make: [
        Call(make(5, 3), FLAT, OFFSETS, False, mode, False, None, False, padding_idx)
        for mode in (2, 1)
    ]


TestBags = suite(
    Row(
        "nn.functional.embedding_bag",
        functional,
        functools.partial(table_first, torch.nn.functional.embedding_bag),
        SINGLE,
        adapter=table_first,
    ),
    Row("embedding_bag", native(-1), dtypes=(torch.float32,)),
    Row("_embedding_bag", native(-1), dtypes=(torch.float32,)),
)


@pytest.mark.parametrize("mode", ["sum", "max"])
def test_bad_values_give_nan_under_jit(mode):
    bags, table = jax.jit(functools.partial(F.embedding_bag, mode=mode)), jnp.ones((2, 1))
    result = bags(jnp.array([0, 0, 2]), table, jnp.array([0, 1]))
    np.testing.assert_array_equal(result[:, 0], [1, np.nan])
    assert np.isnan(bags(jnp.array([0, 0, 1]), table, jnp.array([0, 4]))).all()


def test_offsets_must_not_fall():
    arguments = jnp.eye(2), jnp.zeros(3, int), jnp.array([0, 2, 1])
    assert_refused(ops.embedding_bag, *arguments, match="got 2 before 1")


def test_each_rows_gradient_is_divided_by_its_frequency():
    def total(table):
        return F.embedding_bag(PICKS.numpy(), table, scale_grad_by_freq=True, mode="sum").sum()

    np.testing.assert_allclose(jax.jit(jax.grad(total))(jnp.ones((5, 1)))[:, 0], [1, 1, 0, 0, 1])


def test_shards_over_the_batch():
    call = Call(PICKS, Maker(torch.float32)(5, 4), padding_idx=1)
    expected = call.apply(torch.nn.functional.embedding_bag, call.tensors)
    assert_matches(on_batch_shards(F.embedding_bag, call, [0]), expected)
