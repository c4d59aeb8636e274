"""Signs and steps."""

import jax
import jax.numpy as jnp
import torch

from jaxnative import ops
from tests.harness import Call, Row, suite
from tests.ops.pointwise.samples import FLOAT32, TWO_FLOATS, edge_pairs, edges, one_pair


def copies(make):
    yield from one_pair(make)
    yield Call(make.of([0.0, -0.0, 2, -3])[:, None], make.special())
    yield Call(make(3), -0.0)


def directions(make):
    yield from edges(make)
    yield Call(make.of([0, 0]))


TestSigns = suite(
    Row("sign", edges, dtypes=FLOAT32),
    Row("sgn", directions, dtypes=(torch.float32, torch.complex64)),
    Row("signbit", edges, dtypes=FLOAT32, differentiable=False),
    Row("copysign", copies, dtypes=TWO_FLOATS),
    Row("heaviside", edge_pairs, dtypes=FLOAT32, differentiable=False),
)


def test_copysign_has_a_gradient_at_infinity():
    assert jax.grad(ops.copysign)(jnp.float32(jnp.inf), -1.0) == -1
