"""Moving a whole live run to JAX and back."""

import jax
import jax.numpy as jnp
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from jaxnative import export, interop, optim
from tests.harness import assert_matches
from tests.interop.live_runs import (
    LEAVES_AT,
    RETURNS_AT,
    STEPS,
    TorchRun,
    batch,
    boost,
    one_cycle,
    sequential,
    warm_up,
)
from tests.interop.trainers import gpt2

pytestmark = pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler.step")


class GPT2(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = gpt2()

    def forward(self, tokens):
        return self.model(tokens, labels=tokens, use_cache=False).loss


def train_in_jax(run, model, start, end):
    @jax.jit
    def step(params, buffers, state, scaler, tokens, factor):
        def scaled_loss(params):
            loss, updated = model.apply(params, buffers, tokens)
            return scaler.scale(loss * factor), updated

        grads, buffers = jax.grad(scaled_loss, has_aux=True)(params)
        params, state, scaler, _ = scaler.step(run.opt, params, grads, state)
        return params, buffers, state, scaler

    params, buffers, opt, state, scaler = run
    for index in range(start, end):
        tokens = interop.from_torch(batch(index))
        params, buffers, state, scaler = step(params, buffers, state, scaler, tokens, boost(index))
    return interop.Run(params, buffers, opt, state, scaler)


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ({"schedule": warm_up, "kind": GPT2, "eps": 1e-6}, {"steps": STEPS}),
        ({"schedule": sequential}, {}),
        ({"schedule": one_cycle, "rule": "SGD", "momentum": 0.9}, {"every": 1}),
        (
            {"schedule": lambda optimizer: lr_scheduler.StepLR(optimizer, 2), "every": 5},
            {"every": 5, "count": LEAVES_AT},
        ),
    ],
    ids=["GPT-2, warm-up", "sequential", "one cycle", "once an epoch"],
)
def test_a_run_that_goes_to_jax_and_back_ends_like_one_that_never_left(recipe, options):
    unbroken = TorchRun(**recipe).train(0, STEPS)
    moving = TorchRun(**recipe).train(0, LEAVES_AT)
    before, model = moving.snapshot(), export.from_torch(moving.module, (batch(0),))
    run = interop.run_from_torch(*moving.parts, **options)
    torch.testing.assert_close(moving.snapshot(), before, rtol=0, atol=0)
    assert (run.params.keys(), run.buffers.keys()) == (model.params.keys(), model.buffers.keys())

    run = train_in_jax(run, model, LEAVES_AT, RETURNS_AT)
    for returned in (moving, TorchRun(**recipe, seed=1)):
        interop.run_to_torch(run, *returned.parts)
        returned.train(RETURNS_AT, STEPS)
        torch.testing.assert_close(returned.snapshot(), unbroken.snapshot(), rtol=0, atol=1e-5)


def test_a_parameter_frozen_in_mid_run_keeps_its_moments():
    moving = TorchRun(None).train(0, 2)
    moving.module.head.bias.requires_grad_(False)
    before, run = moving.snapshot(), interop.run_from_torch(*moving.parts)
    assert "head.bias" in run.buffers
    interop.run_to_torch(run, *moving.parts)
    torch.testing.assert_close(moving.snapshot(), before, rtol=0, atol=0)


def test_expanded_and_double_precision_buffers_come_back():
    module = nn.Linear(1, 1)
    module.register_buffer("expanded", torch.zeros(1).expand(2), persistent=False)
    module.register_buffer("third", torch.tensor(1 / 3, dtype=torch.float64))
    optimizer = torch.optim.SGD(module.parameters())
    run = interop.run_from_torch(module, optimizer)
    run = run._replace(buffers=run.buffers | {"expanded": jnp.arange(2.0)})
    interop.run_to_torch(run, module, optimizer)
    assert (module.expanded.tolist(), module.third.item()) == ([0, 1], 1 / 3)


def test_a_run_that_began_in_jax_moves_too():
    module = nn.Linear(2, 1)
    optimizer = torch.optim.SGD(module.parameters(), 0.1, momentum=0.5)
    scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
    opt = optim.SGD(0.1, momentum=0.9, scheduler=optim.lr_scheduler.ExponentialLR(0.5))
    grads = {"weight": jnp.array([[1.0, 2.0]]), "bias": jnp.array([3.0])}
    params, state = opt.step(grads, grads, opt.init(grads))
    interop.run_to_torch(interop.Run(params, {}, opt, state), module, optimizer, scheduler)
    module.weight.grad, module.bias.grad = interop.to_torch([grads["weight"], grads["bias"]])
    optimizer.step()
    assert_matches(opt.step(params, grads, state)[0], dict(module.state_dict()))


def test_a_parameter_that_the_run_holds_as_a_buffer_is_written_and_not_stepped():
    module, opt = nn.Linear(2, 1), optim.Adam()
    optimizer, params = torch.optim.Adam(module.parameters()), {"weight": jnp.ones((1, 2))}
    params, state = opt.step(params, params, opt.init(params))
    interop.run_to_torch(interop.Run(params, {"bias": jnp.ones(1)}, opt, state), module, optimizer)
    assert (module.bias.item(), list(optimizer.state_dict()["state"])) == (1, [0])
