"""Distances and similarities against PyTorch."""

import math

import jax
import jax.numpy as jnp
import pytest
import torch

from jaxnative import ops
from tests.harness import Call, Maker, Row, check_call, check_gradient, suite

SINGLE = (torch.float32,)


def directions(make):
    yield Call(make(2, 3), make(2, 1))
    yield Call(make.of([[0, 0], [0.1, 0.2]]), make(2), eps=0.5)
    yield Call(make(), make(), 0)
    yield Call(make(2, 0), make(2, 0))
    yield Call(make(2), make(2))
    yield Call(make(2), make(2), 0, -1.0)


def tied(make):
    return make.of([[0, 0, 0], [0, 0, 0], [1, -1, 0]])


def point_sets(make):
    yield Call(make(2, 4, 3), make(5, 3))
    yield from (Call(tied(make), tied(make), p) for p in (0.5, 1, 2, math.inf, -1))
    yield Call(make(26, 3), make(2, 3))
    yield Call(make(2, 3), make(2, 2))
    yield Call(make(3), make(2, 3))
    yield Call(make(2, 3), make(2, 3), compute_mode="fast")


def points(make):
    yield Call(make(5, 3))
    yield Call(tied(make), math.inf)
    yield from (Call(make(*shape)) for shape in ((1, 3), (3, 0), (3,)))


TestDistances = suite(
    Row("nn.functional.cosine_similarity", directions, dtypes=SINGLE),
    Row("nn.functional.pairwise_distance"),
    Row("cdist", point_sets, dtypes=SINGLE),
    Row("nn.functional.pdist", points, dtypes=SINGLE),
)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_extreme_vectors_have_their_cosine_and_distance(scale):
    x = jnp.array([[3.0, 4.0], [3.0, 0.0]]) * scale
    assert ops.cosine_similarity(x[0], x[1], 0, 0.0) == pytest.approx(0.6)
    assert ops.pdist(x)[0] / scale == pytest.approx(4)


def test_many_differences_are_taken_in_chunks():
    make = Maker(torch.float32)
    call = Call(make(2, 9, 400), make(200, 400), 1)
    check_call(ops.cdist, torch.cdist, call, tolerance=(1e-5, 0))
    check_gradient(ops.cdist, torch.cdist, call, tolerance=(1e-5, 1e-4))
    x = jax.ShapeDtypeStruct((1000, 500), jnp.float32)
    step = jax.jit(jax.grad(lambda x: ops.cdist(x, x, 1).sum())).lower(x).compile()
    assert step.memory_analysis().temp_size_in_bytes < 8 * 1000 * 1000 * 4
