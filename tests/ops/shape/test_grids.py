"""The ops that list ways of picking elements, against PyTorch."""

import itertools

import jax.numpy as jnp
import numpy as np
import torch

from jaxnative import ops
from tests.harness import (
    Call,
    Row,
    assert_refused,
    suite,
)
from tests.ops.shape.samples import MOVED


def grids(make):
    yield Call(make(2), make(3), make(), indexing="xy")
    yield Call([make(2), make(0)])
    yield Call(make(2), make(2, dtype=torch.int8))
    yield Call(make(2, 2))
    yield Call(make(2), indexing="ji")
    yield Call()


def products(make):
    return [Call(make(2), make(3)), Call(make(2), make(0)), Call(make(2), make())]


def choices(make):
    yield Call(make(5), 3)
    yield Call(make(3), 4, True)
    yield Call(make(2), 3)
    yield Call(make(0), 1, True)
    yield Call(make(2), -1)
    yield Call(make(2, 2))


TestGrids = suite(
    Row("meshgrid", grids, dtypes=MOVED),
    Row("cartesian_prod", products, dtypes=MOVED),
    Row("combinations", choices, dtypes=MOVED, symbolic="a binomial is no symbolic size"),
)


def test_few_combinations_of_many_elements():
    """PyTorch would need a mask of 80 ** 79 elements."""
    expected = list(itertools.combinations(range(80), 79))
    np.testing.assert_array_equal(ops.combinations(jnp.arange(80), 79), expected)
    assert_refused(ops.combinations, jnp.arange(80), 40, match="too many")
