"""Finding where a conversion departs from PyTorch."""

import copy

import jax.numpy as jnp
import pytest
import torch

from jaxnative import export
from jaxnative.export._registry import REGISTERED
from tests.export.conversion import Wrapped

nn = torch.nn
X = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))


def network(middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), middle, nn.Linear(6, 2))


@pytest.mark.parametrize("middle", [nn.ReLU(inplace=True), nn.Dropout()], ids=["relu", "dropout"])
def test_a_right_conversion_agrees_and_the_module_is_unchanged(middle):
    module = network(middle)
    before, state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    found = export.compare(module, (X,))
    assert found.first_off is None
    assert list(found.errors)[:4] == ["0", "1", "2", "3"]
    assert bool(found.gradient_errors) != isinstance(middle, nn.Dropout)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)
    assert all(parameter.grad is None for parameter in module.parameters())


def test_a_wrong_operator_is_the_first_off(monkeypatch):
    monkeypatch.setitem(REGISTERED, "aten.tanh.default", lambda x: 1.01 * jnp.tanh(x))
    found = export.compare(network(nn.Tanh()), (X,))
    assert found.first_off == "aten.tanh.default in 2"
    assert found.errors["1"] < 1e-5
    assert found.errors["2"] == pytest.approx(0.01, rel=1e-3)
    assert "First off: aten.tanh.default in 2." in str(found)


def test_a_custom_backward_that_the_export_lost_is_found():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 1)
        backward = staticmethod(lambda context, gradient: -gradient)

    found = export.compare(network(Wrapped(Reversed.apply)), (X,))
    assert max(found.errors.values()) < 1e-5
    assert found.first_off == "the gradient of 1.bias"
