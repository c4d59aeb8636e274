"""Embeddings against PyTorch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import torch

from jaxnative import ops
from jaxnative.nn import functional as F
from tests.harness import FREE, Call, Maker, Row, assert_matches, suite
from tests.ops.nn.layer_tools import SINGLE, on_batch_shards

PICKS = torch.tensor([[1, 4, 1], [0, 4, 1]])


def table_first(function, weight, indices, *args, **kwargs):
    return function(indices, weight, *args, **kwargs)


def functional(make):
    yield Call(make(5, 4), PICKS)
    yield Call(make(5, 4), PICKS, padding_idx=-1, scale_grad_by_freq=True)
    yield Call(make(5, 4), PICKS, max_norm=5.0, norm_type=1.5)
    yield Call(make(5, 4), PICKS[:0], max_norm=5.0)
    yield Call(make(5, 4), PICKS, padding_idx=5)
    yield Call(make(4, 4), PICKS)
    yield Call(make(5, 4), PICKS - 1)
    yield Call(make(5, 4), PICKS.float())


def backward(make, rows=5, *options):
    return Call(make(2, 3, 4), PICKS, rows, *options or (-1, False))


def renormed(weight, indices, *options):
    """PyTorch does this out of autograd's sight."""
    torch.embedding_renorm_(weight.data, indices, *options)
    return weight


TestEmbedding = suite(
    Row(
        "nn.functional.embedding",
        functional,
        functools.partial(table_first, torch.nn.functional.embedding),
        SINGLE,
        adapter=table_first,
    ),
    Row(
        "embedding",
        lambda make: [Call(make(5, 4), PICKS, 4), Call(make(5, 4), PICKS.int(), -2)],
        dtypes=(torch.float32, torch.int32),
    ),
    Row(
        "embedding_dense_backward",
        lambda make: [backward(make), backward(make, 5, 4, False)],
        torch.ops.aten.embedding_dense_backward,
        SINGLE,
        symbolic=lambda make: backward(make, FREE),
    ),
    Row(
        "embedding_renorm",
        lambda make: [Call(make(5, 4), PICKS, 4.0, 2.0), Call(make(4, 4), PICKS, 4.0, 2.0)],
        renormed,
        SINGLE,
    ),
)


def test_backward_divides_by_frequency():
    call = backward(Maker(torch.float32), 5, 0, True)
    expected = call.apply(torch.ops.aten.embedding_dense_backward, call.tensors)
    assert_matches(call.apply_jax(ops.embedding_dense_backward, call.arrays()), expected)


def test_an_index_out_of_range_gives_nan_under_jit():
    rows = jax.jit(F.embedding)(jnp.array([-1, 1, 2]), jnp.ones((2, 1)))
    np.testing.assert_array_equal(rows[:, 0], [np.nan, 1, np.nan])


def test_a_half_precision_gradient_does_not_stall():
    picks, table = jnp.zeros(1024, int), jnp.ones((1, 1), jnp.bfloat16)
    assert jax.jit(jax.grad(lambda table: F.embedding(picks, table).sum()))(table) == 1024


def test_shards_over_the_batch():
    call = Call(PICKS, Maker(torch.float32)(5, 4), padding_idx=1, scale_grad_by_freq=True)
    result = on_batch_shards(F.embedding, call, [0])
    assert jax.typeof(result).sharding.spec[0] == "batch"
    assert_matches(result, call.apply(torch.nn.functional.embedding, call.tensors))
    gradient = jax.grad(lambda *args, **kwargs: F.embedding(*args, **kwargs).sum(), 1)
    np.testing.assert_allclose(on_batch_shards(gradient, call, [0])[:, 0], [1, 0, 0, 0, 1])
