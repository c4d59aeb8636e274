"""Finite differences against PyTorch."""

import jax.numpy as jnp
import torch

from jaxnative import ops
from tests.harness import BATCH, Call, OpInfo, Row, assert_refused, suite


def differences(make):
    yield Call(make(3, 4), 2, 1, make(3, 1))
    yield Call(make(2, dtype=torch.int32), 5)
    yield Call(make(2, dtype=torch.uint8), append=make(1))
    yield Call(make(3, 4), prepend=make(2, 1))
    yield Call(make())


def samples(make):
    yield Call(make(5, 4), spacing=[make.of([0, 1, 3, 3.5])], dim=1, edge_order=2)
    yield Call(make(2), spacing=0.5)
    yield Call(torch.tensor([0, 1, 3], dtype=torch.int32) + 2**30)


TestDifferences = suite(
    Row("diff", differences, dtypes=(torch.float32,)),
    Row(
        "gradient",
        samples,
        dtypes=(torch.float32,),
        opinfo=OpInfo(inapplicable_errors=["on the same device"]),
        # As in jnp.gradient, a dim must be known to be long enough.
        symbolic=BATCH,
    ),
)


def test_unsigned_integers_do_not_wrap_in_a_gradient():
    assert ops.gradient(jnp.array([4, 2, 0], jnp.uint8))[0].tolist() == [-2, -2, -2]


def test_a_dim_must_exist_and_have_a_coordinate_for_each_sample():
    assert_refused(ops.gradient, jnp.ones(3), spacing=[jnp.arange(4.0)], match=r"shape \(3,\)")
    assert_refused(ops.gradient, jnp.ones(3), spacing=jnp.arange(3.0))
    assert_refused(ops.gradient, jnp.ones(()), dim=0)
