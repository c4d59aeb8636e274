"""What a live run is refused for, in each direction."""

import contextlib
import dataclasses
import functools

import jax.numpy as jnp
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.optim.optimizer import register_optimizer_step_post_hook

from jaxnative import interop, optim
from tests.harness import assert_matches, assert_refused
from tests.interop.live_runs import (
    STEPS,
    Net,
    TorchRun,
    sequential,
)

pytestmark = pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler.step")


def replace_step(optimizer):
    step = optimizer.step
    optimizer.step = functools.wraps(step)(lambda: step())


HOOKS = {
    "a step hook": lambda run: run.optimizer.register_step_pre_hook(print),
    "a global step hook": lambda run: register_optimizer_step_post_hook(print),
    "in place of its step": lambda run: replace_step(run.optimizer),
    "hook on 'head.bias'": lambda run: run.module.head.bias.register_post_accumulate_grad_hook(id),
}


@pytest.mark.parametrize("message", HOOKS)
def test_code_that_pytorch_runs_around_a_step_is_refused(message):
    moving = TorchRun(sequential)
    with HOOKS[message](moving) or contextlib.nullcontext():
        assert_refused(interop.run_from_torch, *moving.parts, every=1, match=message)


def test_a_weight_that_another_tensor_overlaps_is_refused_both_ways():
    module, whole = nn.Linear(2, 2), torch.ones(2, 3)
    module.weight.data, module.bias.data = whole[:, :2], whole[:, 2]
    optimizer = torch.optim.SGD(module.parameters())
    run = interop.run_from_torch(module, optimizer)
    module.register_buffer("row", whole[1])
    assert_refused(interop.run_from_torch, module, optimizer, match="'weight' and 'row' share")
    assert_refused(interop.run_to_torch, run, module, optimizer, match="'weight' and 'row' share")


def test_a_half_precision_module_is_not_given_moments_that_it_would_lose():
    module, opt = nn.Linear(1, 1, False).half(), optim.RMSprop(kahan_sum=True)
    optimizer, params = torch.optim.RMSprop(module.parameters()), {"weight": jnp.ones((1, 1), "f2")}
    params, state = opt.step(params, {"weight": params["weight"] / 1e4}, opt.init(params))
    run = interop.Run(params, {}, opt, state)
    assert_refused(interop.run_to_torch, run, module, optimizer, match="square_avg .* in float16")
    interop.run_to_torch(run, module.float(), optimizer)
    assert_matches(state.square_avg["weight"], optimizer.state[module.weight]["square_avg"])


class Decays(lr_scheduler.LRScheduler):
    def get_lr(self):
        self.optimizer.param_groups[1]["weight_decay"] /= 2
        return self.base_lrs


class Lamb(torch.optim.AdamW):
    pass


def with_optimizer(make):
    return lambda run: {"optimizer": make(list(run.module.parameters())), "scheduler": None}


NOT_MOVABLE = {
    "LambdaLR has no formula here.* pass steps=": lambda run: {"steps": None},
    "steps must be a whole number of at least 2 .*, got 1": lambda run: {"steps": 1},
    "steps must be .* at most 2147483647, got 10000000000": lambda run: {"steps": 10**10},
    "steps is 100000000, .* the limit is 4194304": lambda run: {"steps": 10**8},
    "pass scheduler or keep_lr, got both": lambda run: {"keep_lr": True},
    "every must be a whole number": lambda run: {"every": 0},
    "made 2 steps, but the scheduler 0; pass every=": lambda run: {
        "scheduler": lr_scheduler.StepLR(run.optimizer, 3)
    },
    "count, the steps made, must be from 0 to 4, got None": lambda run: {
        "scheduler": lr_scheduler.StepLR(run.optimizer, 3),
        "every": 5,
    },
    "count, the steps made, must be from 2 to 2, got 3": lambda run: {"count": 3},
    "the scheduler changes weight_decay": lambda run: {
        "scheduler": Decays(run.optimizer),
        "every": 1,
    },
    "scheduler drives another optimizer": lambda run: {"scheduler": TorchRun().scheduler},
    "scheduler must be a torch.* got a jaxnative": lambda run: {
        "scheduler": optim.lr_scheduler.StepLR(3)
    },
    "scaler must be PyTorch's": lambda run: {"scaler": optim.GradScaler()},
    "module must be a torch.nn.Module, got a OrderedDict": lambda run: {
        "module": run.module.state_dict()
    },
    r"shape \(6,\) that .* is not the module's": lambda run: {"module": Net()},
    "optimizer lacks 'embed.weight', which requires": with_optimizer(
        lambda params: torch.optim.SGD(params[1:])
    ),
    "optimizer must be one of .* got a .*Lamb": with_optimizer(Lamb),
    "optimizer must be one of .* got a .*LBFGS": with_optimizer(torch.optim.LBFGS),
}


@pytest.mark.parametrize("message", NOT_MOVABLE)
def test_what_would_not_go_on_as_it_was_is_refused(message):
    run = TorchRun().train(0, 2)
    given = dict(zip(("module", "optimizer", "scheduler", "scaler"), run.parts, strict=True))
    given |= {"steps": STEPS} | NOT_MOVABLE[message](run)
    assert_refused(interop.run_from_torch, **given, match=message)


def donated(run):
    (array := jnp.ones(11)).delete()
    return run._replace(params=run.params | {"head.bias": array})


NOT_WRITABLE = {
    "run must be an interop.Run": tuple,
    "only one of run.buffers and the module has 'frozen.weight'": lambda run: run._replace(
        buffers={}
    ),
    r"run.params\['head.bias'\] must have shape \(11,\), got \(1,\)": lambda run: run._replace(
        params=run.params | {"head.bias": jnp.ones(1)}
    ),
    r"run.params\['head.bias'\] was donated": donated,
    "the optimizer is SGD, but PyTorch's is AdamW": lambda run: run._replace(
        opt=optim.SGD(), state=optim.SGD().init(run.params)
    ),
    "group 0 adds its weight decay to the gradient": lambda run: run._replace(
        opt=optim.Adam(weight_decay=0.1)
    ),
    "the run has no enabled scaler": lambda run: run._replace(scaler=None),
    "at epoch 2, past the run's 1": lambda run: run._replace(
        state=run.state._replace(count=jnp.int32(1))
    ),
    "the run's lr is 0.01, but at epoch 4 the scheduler's is 0.003333": lambda run: run._replace(
        opt=dataclasses.replace(run.opt, scheduler=None)
    ),
}


@pytest.mark.parametrize("message", NOT_WRITABLE)
def test_a_refusal_on_the_way_back_changes_nothing(message):
    run = interop.run_from_torch(*TorchRun().train(0, 4).parts, steps=STEPS)
    run = run._replace(opt=interop.run_from_torch(*TorchRun().parts, steps=STEPS, every=1).opt)
    target = TorchRun().train(0, 2)
    before = target.snapshot()
    assert_refused(interop.run_to_torch, NOT_WRITABLE[message](run), *target.parts, match=message)
    torch.testing.assert_close(target.snapshot(), before, rtol=0, atol=0)
