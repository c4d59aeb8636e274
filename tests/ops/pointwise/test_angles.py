"""Angles and lengths in the plane."""

import math

import jax
import pytest
import torch

from jaxnative import ops
from tests.harness import Call, Maker, Row, check_call, check_gradient, suite
from tests.ops.pointwise.samples import FLOAT32, edge_pairs, edges

TestAngles = suite(
    Row("atan2", edge_pairs, dtypes=FLOAT32),
    Row("hypot", edge_pairs, dtypes=FLOAT32),
    Row("deg2rad"),
    Row("rad2deg"),
    Row("sinc", edges, dtypes=(torch.float32, torch.complex64)),
)


@pytest.mark.optimised
@pytest.mark.parametrize("name", ["atan2", "hypot"])
def test_values_and_gradients_at_extreme_magnitudes(name):
    x, y = Maker(torch.float32)(2, 4, 50) * torch.tensor([[1e-30], [1e-20], [1e20], [1e30]])
    function, oracle = getattr(ops, name), getattr(torch, name)
    check_call(function, oracle, Call(x, y), tolerance=(1e-6, 0))
    check_gradient(function, oracle, Call(x, y), tolerance=(1e-6, 0))


def test_sinc_keeps_its_digits_far_out_and_in_its_derivatives_near_zero():
    assert ops.sinc(1e6 + 0.5) == pytest.approx(1 / (math.pi * (1e6 + 0.5)), rel=1e-6)
    curvature = -(math.pi**2) / 3
    assert jax.grad(ops.sinc)(1e-6) == pytest.approx(1e-6 * curvature, rel=1e-6)
    assert jax.jit(jax.grad(jax.grad(ops.sinc)))(0.0) == pytest.approx(curvature)
