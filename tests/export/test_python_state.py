"""Python's state and randomness, state in tensors, and sizes of 1."""

import gc
import math
import random
import re
import weakref
from random import uniform

import jax
import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensor

from jaxnative import export
from tests.export.conversion import (
    Net,
    Wrapped,
    assert_agrees,
    assert_close,
    assert_follows,
    printed,
    rows,
)
from tests.export.zoo import ZOO, assert_matches, converted

CALLS = [rows(4, seed) for seed in range(3)]
STEPS = 0


def counts(self, x):
    self.state["step"] += 1
    return x * self.w * (2 if self.state["step"] > 1000 else 1)


def counts_in_a_global(self, x):
    global STEPS
    STEPS += 1
    return x * self.w / STEPS


def flips_a_flag(self, x):
    scale, self.layer.is_first = torch.tensor(3.0 if self.layer.is_first else 1.0), False
    return x * scale


def carries_a_hidden_state(self, x):
    self.hidden = self.layer(x if self.hidden is None else x + self.hidden)
    return self.hidden


def keeps_its_first_input(self, x):
    if self.hidden is None:
        self.hidden = x.mean()
    return x - self.hidden


def rebinds_a_plain_tensor(self, x):
    self.total = self.total + 1
    return x * self.total


def fills_a_queue(self, x):
    self.queue.append(x.detach())
    return x * self.w


def stateful(code):
    module = Net(code, state={"step": 0}, hidden=None, total=torch.zeros(()), queue=[])
    module.layer.is_first = True
    return module


@pytest.mark.parametrize(
    ("code", "name"),
    [
        (counts, "self.state['step']"),
        (counts_in_a_global, "the variable STEPS"),
        (flips_a_flag, "self.layer.is_first"),
        (carries_a_hidden_state, "self.hidden"),
        (keeps_its_first_input, "self.hidden"),
        (rebinds_a_plain_tensor, "self.total"),
        (fills_a_queue, "self.queue"),
    ],
)
def test_state_is_refused_by_name_or_frozen_and_the_module_is_left_as_it_was(
    code, name, monkeypatch
):
    monkeypatch.setitem(globals(), "STEPS", 0)
    module = stateful(code)
    before = dict(vars(module))
    with pytest.raises(ValueError, match=f"changes {re.escape(name)}.*python_state"):
        export.from_torch(module, rows(4))
    model = export.from_torch(module, rows(4), allow="python_state")
    assert all(x is before[name] for name, x in vars(module).items())
    assert (module.state, module.queue, module.layer.is_first, STEPS) == ({"step": 0}, [], True, 0)
    assert_agrees(model, module, rows(4))


def builds_a_table(self, x):
    if getattr(self, "length", 0) < x.shape[0]:
        self.length, self.table = x.shape[0], torch.arange(x.shape[0]).type_as(x)[:, None]
    return x * self.w + self.table[: x.shape[0]]


def keeps_what_it_last_made(self, x):
    self.last, self.distribution = self.layer(x), torch.distributions.Normal(x, 1.0)
    self.mean.lerp_(self.last.detach().mean(0), 0.1)
    return self.last * self.mean.clone()


def writes_to_a_plain_tensor(self, x):
    self.total += x.detach().sum()
    return x * self.total.clone()


def rebinds_a_submodules_buffer(self, x):
    old, self.norm.running_mean = (
        self.norm.running_mean,
        self.norm.running_mean + x.detach().mean(0),
    )
    return x * old


def writes_under_a_view(self, x):
    self.whole.add_(x.detach().sum())
    return x * self.part.clone()


@pytest.mark.parametrize(
    "code",
    [
        builds_a_table,
        keeps_what_it_last_made,
        writes_to_a_plain_tensor,
        rebinds_a_submodules_buffer,
        writes_under_a_view,
    ],
)
def test_caches_and_state_in_tensors_follow_pytorch_over_several_calls(code):
    whole = torch.arange(6.0)
    buffers = {"mean": torch.ones(3), "part": whole[1::2], "whole": whole}
    module = Net(code, buffers, total=torch.ones(()), norm=nn.BatchNorm1d(3))
    names = set(vars(module))
    model = export.from_torch(module, rows(4))
    assert vars(module).keys() == names
    assert module.total == 1
    assert not any(isinstance(x, FakeTensor) for x in module.buffers())
    assert_follows(model, module, CALLS, apply=printed(model))
    assert_follows(model, module, CALLS)


def test_a_hook_that_logs_is_left_with_no_traced_tensor():
    module, seen = Net(lambda self, x: self.layer(x)), []
    module.layer.register_forward_hook(lambda layer, args, output: seen.append(output))
    export.from_torch(module, rows(4))
    assert seen == []


def drawn_first(draw):
    def code(self, x):
        factor = draw(self)
        return x * float(factor)

    return code


@pytest.mark.parametrize(
    "draw",
    [
        lambda self: random.choice([1, 2]),
        lambda self: uniform(0, 1),
        lambda self: np.random.beta(1, 1),
        lambda self: self.generator.normal(),
        lambda self: np.random.default_rng().normal(),
        lambda self: torch.manual_seed(3).initial_seed(),
    ],
)
def test_randomness_is_refused_with_its_line_or_frozen(draw):
    module = Net(drawn_first(draw), generator=np.random.default_rng(0))

    def states():
        return str([random.getstate(), np.random.get_state(), module.generator.bit_generator.state])

    before, line = states(), f"test_python_state.py:{draw.__code__.co_firstlineno}"
    with pytest.raises(ValueError, match=f"{line}, .*python_random"):
        export.from_torch(module, rows(4))
    assert export.from_torch(module, rows(4), allow="python_random")(rows(4).numpy()).shape == (
        4,
        3,
    )
    assert states() == before


@pytest.mark.parametrize(
    "use",
    [
        lambda x, draw: x * draw,
        lambda x, draw: x + (1 - draw),
        lambda x, draw: x.add(1, alpha=draw),
        lambda x, draw: x * torch.tensor(draw),
        lambda x, draw: x * math.exp(draw),
        lambda x, draw: x if draw < 0.5 else -x,
        lambda x, draw: x * (draw > x),
    ],
)
def test_a_uniform_draw_is_refused_once_it_is_used(use):
    with pytest.raises(ValueError, match=r"draws random numbers from random, .*python_random"):
        export.from_torch(Wrapped(lambda x: use(x, random.uniform(0, 1))), rows(4))


def test_a_uniform_draw_that_cannot_matter_converts():
    def code(x):
        draw = random.uniform(0, 1)
        return x * (draw < 0) + 2 * (draw >= 0.0) + 4 * (1 > draw) + 8 * (draw > 1)  # noqa: SIM300

    np.testing.assert_array_equal(export.from_torch(Wrapped(code), rows(4))(rows(4).numpy()), 6)


def test_allow_takes_only_the_losses_that_it_knows():
    with pytest.raises(ValueError, match=r"allow may name \[.*\], got 'everything'"):
        export.from_torch(nn.Tanh(), rows(4), allow="everything")


AT_ONE = {
    "branch": lambda self, x: (x - x.mean(0) if x.shape[0] > 1 else x) * self.w,
    "truth": lambda self, x: x * self.w * (2 if x.shape[0] - 1 else 3),
    "squeeze": lambda self, x: (x * self.w).squeeze().softmax(0),
    "slice": lambda self, x: x[:2] * self.w / x[:2].shape[0],
    "other outputs": lambda self, x: (x * self.w,) * (1 + (x.shape[0] == 1)),
}


@pytest.mark.parametrize("name", AT_ONE)
def test_a_size_of_one_takes_the_models_own_way_and_the_source_refuses_it(name):
    module = Net(AT_ONE[name])
    model = export.from_torch(module, rows(4))
    assert_follows(model, module, [rows(1), rows(3)])
    with pytest.raises(ValueError, match="converted for other arguments"):
        printed(model)(model.params, model.buffers, rows(1).numpy())


def test_batch_norm_refuses_a_training_batch_of_one_as_pytorch_does():
    model = export.from_torch(nn.BatchNorm1d(3), rows(4))
    with pytest.raises(ValueError, match=r"a size of 1 .* input \(1, 3\).*more than 1 value"):
        model(rows(1).numpy())
    [spec] = jax.export.symbolic_args_specs([rows(4).numpy()], "n, _")
    with pytest.raises(ValueError, match=r"shape\[0\] >= 2, which is undecided"):
        jax.eval_shape(model, spec)
    [spec] = jax.export.symbolic_args_specs([rows(4).numpy()], "n, _", constraints=["n >= 2"])
    assert jax.eval_shape(model, spec).shape == spec.shape


def test_a_size_of_one_needs_neither_the_module_nor_its_later_mode():
    module = Net(lambda self, x: x * self.w * (3 if x.shape[0] == 1 and self.training else 2))
    model, wanted = export.from_torch(module, rows(4)), module(rows(1)).detach()
    weight = weakref.ref(module.eval().w)
    del module
    gc.collect()
    assert weight() is None
    assert_close(model(rows(1).numpy()), wanted)


def test_a_size_of_one_is_refused_if_a_closure_has_changed():
    settings = {"scale": 2}
    model = export.from_torch(Wrapped(lambda x: x.squeeze() * settings["scale"]), rows(4))
    settings["scale"] = 5
    with pytest.raises(ValueError, match="no longer gives the same graph"):
        model(rows(1).numpy())


def test_a_language_model_takes_one_token():
    module, model = converted("gpt2")
    assert_matches(model, module, ZOO["gpt2"].example((1, 1)), gradients=False)
