"""Finding where a conversion departs from PyTorch."""

import copy

import jax.numpy as jnp
import pytest
import torch

from jaxnative import export
from jaxnative.export import _size_one
from jaxnative.export._capture.patching import torch_patches
from jaxnative.export._capture.top_call import TopCall
from jaxnative.export._passes import gradients, pipeline
from jaxnative.export.runtime._registry import REGISTERED
from tests.export.conversion import Net, Wrapped, rows
from tests.export.test_gradients import CODE, Unrecordable
from tests.export.test_python_state import rebinds_a_submodules_buffer

nn = torch.nn
X = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), *middle, nn.Linear(6, 2))


@pytest.mark.parametrize(
    ("middle", "verdict"),
    [
        (nn.ReLU(inplace=True), "All agree."),
        (Wrapped(lambda x: x + torch.randn_like(x) * torch.empty(6).bernoulli_(0.5)), "All agree."),
        (nn.Dropout(), "Not compared: dropout, which was off on both sides.\nThe rest agrees."),
    ],
    ids=["relu", "noise", "dropout"],
)
def test_a_right_conversion_agrees_and_the_module_is_unchanged(middle, verdict):
    module = network(middle)
    before, state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    found = export.compare(module, (X,))
    assert found.first_off is None
    assert verdict in str(found)
    assert list(found.errors)[:2] == ["0", "1"]
    assert found.gradient_errors.keys() == dict(module.named_parameters()).keys()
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


def test_a_gradient_that_is_refused_is_not_said_to_agree():
    found = export.compare(network(Wrapped(Unrecordable.apply)), (X,))
    assert "Not compared: the gradients (" in str(found)
    assert "All agree" not in str(found)


def hooked():
    module = Net(lambda self, x: x * self.w)
    module.w.register_hook(torch.neg)
    return module


def counts(self, x):
    self.steps += 1
    return x * min(self.steps, 2)


def through_a_list():
    module = Net(lambda self, x: x * self.held[0] * self.w)
    module.held = [module.w]
    return module


def forgets_the_real_weights(call):
    call.real = dict.fromkeys(call.real)


# For each kind of fault: a module, what is broken in the converter for it, and the finding.
PLANTED = {
    "custom backward": (
        lambda: Net(lambda self, x: self.drop(CODE["context"](self, x)), drop=nn.Dropout()),
        (torch_patches, "for_gradients", lambda recorder: []),
        "the gradient of layer.bias",
    ),
    "hook": (hooked, (TopCall, "_hook_parameters", lambda *_: None), "the gradient of w"),
    "gradient mode": (
        lambda: Net(CODE["idle casts"]),
        (gradients, "stop_gradients", lambda graph, **_: graph),
        "the gradient of layer.bias",
    ),
    "weight in a list": (
        through_a_list,
        (TopCall, "_hook_parameters", forgets_the_real_weights),
        "the gradient of w",
    ),
    "size of one": (
        lambda: Net(lambda self, x: x * self.w * (2 if x.shape[0] > 1 else 3)),
        (_size_one, "variant", lambda program, shapes: program),
        "the outputs for inputs_0 (1, 3)",
    ),
    "refused size of one": (
        lambda: nn.BatchNorm1d(3),
        (_size_one, "variant", lambda program, shapes: program),
        "the call for input (1, 3), which PyTorch refuses",
    ),
    "lost buffer": (
        lambda: Net(rebinds_a_submodules_buffer, norm=nn.BatchNorm1d(3)),
        (TopCall, "_current_buffers", lambda self: {path: x for path, *_, x in self._buffers}),
        "the new value of norm.running_mean",
    ),
    "32 bits": (
        lambda: Net(lambda self, x: x * ((x * 1e5).long() * 100_003 % 7)),
        (pipeline.Bounds, "within", lambda *_: True),
        "aten.mul.Tensor in the top module",
    ),
    "counter": (lambda: Net(counts, steps=0), None, "the outputs in call 2"),
    "write to an input": (
        lambda: Wrapped(lambda x: x.neg_() + 1),
        None,
        "the write to the input args_0",
    ),
    "write to a parameter": (
        lambda: Net(lambda self, x: x * self.w.data.mul_(0.5)),
        None,
        "the new value of w",
    ),
}


@pytest.mark.filterwarnings("ignore:The tensor attribute")
@pytest.mark.parametrize("kind", PLANTED)
def test_a_planted_fault_is_found(kind, monkeypatch):
    build, fault, place = PLANTED[kind]
    if fault:
        monkeypatch.setattr(*fault)
    assert (
        export.compare(build(), rows(4), allow=["python_state", "lost_writes"]).first_off == place
    )
