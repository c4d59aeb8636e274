"""Ordinary PyTorch code that torch.export alone refuses, or gets wrong without a word."""

import dataclasses
import traceback

import jax
import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal
from torch.utils.checkpoint import checkpoint

from jaxnative import export
from tests.export.zoo import assert_matches

EXAMPLE = (torch.ones(2, 5, 6),)


class Net(nn.Module):
    """``code(self, hidden)`` after a linear layer."""

    def __init__(self, code, part=None):
        super().__init__()
        torch.manual_seed(0)
        self.code, self.part, self.layer = code, part, nn.Linear(6, 6)
        self.register_buffer("mean", torch.ones(6))

    def forward(self, input):
        return self.code(self, self.layer(input))


def averages_through_data(self, x):
    self.mean.data.mul_(0.9).add_(x.mean((0, 1)).data, alpha=0.1)
    return x * x.data - self.mean


def keeps_an_activation(self, x):
    self.last = x
    return self.last * 2


def masks_without_a_hint(self, x):
    return self.part(x, nn.Transformer.generate_square_subsequent_mask(x.shape[1]))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "module",
    [
        Net(averages_through_data),
        Net(keeps_an_activation),
        Net(lambda self, x: Normal(x, x.exp()).log_prob(self.mean)),
        Net(lambda self, x: checkpoint(self.layer, x, use_reentrant=True).sin()),
        Net(
            masks_without_a_hint,
            nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 8, 0.0, batch_first=True), 1),
        ),
    ],
    ids=["data", "attribute", "distribution", "checkpoint", "mask"],
)
def test_matches_pytorch(module):
    names = set(vars(module))
    model = export.from_torch(module, EXAMPLE)
    assert vars(module).keys() == names
    assert_matches(model, module, {"input": torch.randn(3, 7, 6)})


def test_a_hook_that_forward_installs_once_is_left_to_the_modules_own_first_call():
    def installs(self, x):
        if not hasattr(self, "hook"):
            self.hook = self.part.register_forward_hook(lambda layer, args, output: 2 * output)
        return self.part(x)

    module = Net(installs, nn.Tanh())
    model = export.from_torch(module, EXAMPLE)
    assert not module.part._forward_hooks
    assert_matches(model, module, {"input": torch.randn(3, 7, 6)}, gradients=False)


def test_a_failure_is_told_in_a_few_lines_with_its_submodule(capfd):
    module = nn.Sequential(nn.Tanh(), Net(lambda self, x: x * x.numpy().sum()))
    with pytest.raises(
        ValueError, match=r"\nIn the submodule 1.\nAt .*test_idioms.py:\d+"
    ) as raised:
        export.from_torch(module, EXAMPLE)
    assert len(traceback.format_exception(raised.value)) < 10
    assert len(str(raised.value).splitlines()) == 3
    assert capfd.readouterr() == ("", "")


def test_pytorch_is_left_as_it_was_after_a_failure(monkeypatch):
    # Dynamo turns this off for good once any test has used it.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    detect = nn.modules.transformer._detect_is_causal_mask
    with pytest.raises(ValueError, match="ZeroDivisionError"):
        export.from_torch(Net(lambda self, x: 1 / 0), EXAMPLE)
    assert nn.modules.transformer._detect_is_causal_mask is detect
    assert "apply" not in vars(torch.autograd.function._SingleLevelFunction)
    assert nn.Module._call_impl.__name__ == "_call_impl"
    with pytest.raises(ValueError, match="scale"):
        Normal(0.0, -1.0)


def test_sizes_that_go_to_numpy_are_fixed():
    module = Net(lambda self, x: x / np.sqrt(x.shape[1]))
    model = export.from_torch(module, EXAMPLE)
    assert_matches(model, module, {"input": torch.randn(3, 5, 6)}, gradients=False)
    with pytest.raises(ValueError, match=r"input.shape\[1\] must be 5, got 7"):
        model(np.ones((3, 7, 6)))
    model = export.from_torch(Net(lambda self, x: x / np.sqrt(x.shape[0])), EXAMPLE)
    with pytest.raises(ValueError, match=r"input.shape\[0\] must be 2, got 3"):
        model(np.ones((3, 5, 6)))


def test_two_sizes_that_are_padded_to_windows_are_fixed():
    class Windows(nn.Module):
        def forward(self, x):
            return nn.functional.pad(x, (0, -x.shape[2] % 4, 0, -x.shape[1] % 4)).flatten(1)

    assert "x: float32[a, 5, 6]" in repr(export.from_torch(Windows(), EXAMPLE))


def test_a_distribution_samples_by_the_key():
    model = export.from_torch(Net(lambda self, x: Normal(0 * x + 3, 2.0).rsample()), EXAMPLE)
    drawn = model(np.ones((50, 50, 6)), key=jax.random.key(0))
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [3, 2], atol=0.07)  # 4 standard errors.


@dataclasses.dataclass
class Result:
    value: torch.Tensor


def assigns_to_data(self, x):
    self.mean.data = x.mean((0, 1))
    return self.mean


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (assigns_to_data, r"write x.data.copy_\(value\)\nAt .*: self.mean.data = "),
        (lambda self, x: Result(x), r"register_dataclass[^\n]*$"),
        (lambda self, x: x * complex(x.sum()), r"keep it a tensor.*\nAt .*test_idioms.py.*x.sum"),
    ],
)
def test_a_refusal_gives_the_way_out_and_the_line(code, message):
    with pytest.raises(ValueError, match=message):
        export.from_torch(Net(code), EXAMPLE)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_part_is_named():
    with pytest.raises(TypeError, match="part is TorchScript"):
        export.from_torch(Net(None, torch.jit.script(nn.ReLU())), EXAMPLE)
