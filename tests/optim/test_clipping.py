"""Clipping against torch.nn.utils."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import interop, optim
from tests.harness import assert_matches, assert_refused
from tests.optim.twins import FILLED, random_tensors, set_grads

pytestmark = pytest.mark.optimised


@pytest.mark.parametrize("norm_type", [2.0, 1, 3.5, 0.0, math.inf])
@pytest.mark.parametrize("max_norm", [0.5, 1e6])
@pytest.mark.parametrize("poison", [0, math.nan, math.inf])
def test_clipping_matches_pytorch(norm_type, max_norm, poison):
    grads, tensors = random_tensors(shapes=FILLED), random_tensors(shapes=FILLED)
    grads["large"][17] = poison
    set_grads(tensors, grads)
    norm = torch.nn.utils.clip_grad_norm_(tensors.values(), max_norm, norm_type)
    clipped = optim.clip_grad_norm(interop.from_torch(grads), max_norm, norm_type)
    assert_matches(clipped, ({name: tensor.grad for name, tensor in tensors.items()}, norm))


def test_clipping_in_half_precision_does_not_overflow():
    grads = {"half": jnp.array([300, 400], jnp.float16), "none": None, "void": jnp.ones(0)}
    clipped, norm = optim.clip_grad_norm(grads, 1.0)
    np.testing.assert_array_equal(clipped["half"], np.float16([0.6, 0.8]), strict=True)
    assert norm == 500
    assert clipped["none"] is None


def test_clipping_nothing_or_zeros():
    assert optim.clip_grad_norm({}, 1.0) == ({}, 0)
    gradient = jax.grad(lambda g: optim.clip_grad_norm(g, 1.0)[0].sum())(jnp.zeros(2))
    np.testing.assert_array_equal(gradient, [1, 1])


def test_clipping_can_refuse_a_norm_that_is_not_finite():
    grads = [jnp.array([jnp.inf])]
    assert_refused(optim.clip_grad_norm, grads, 1.0, error_if_nonfinite=True, match="norm of inf")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("limit", [0.3, 0.0, -1.0, math.inf])
def test_clipping_by_value_matches_pytorch(dtype, limit):
    tensor = torch.zeros(7, dtype=dtype)
    tensor.grad = torch.tensor([-2, -0.25, 0, 0.31, 5, math.inf, math.nan], dtype=dtype)
    grads = {"w": interop.from_torch(tensor.grad.clone()), "frozen": None}
    torch.nn.utils.clip_grad_value_(tensor, limit)
    clipped = optim.clip_grad_value(grads, limit)
    assert clipped["frozen"] is None
    torch.testing.assert_close(
        interop.to_torch(clipped["w"]), tensor.grad, rtol=0, atol=0, equal_nan=True
    )
