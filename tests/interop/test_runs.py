"""Moving a whole live run to JAX and back."""

import contextlib
import copy
import dataclasses
import functools
import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.optim import lr_scheduler, swa_utils
from torch.optim.optimizer import register_optimizer_step_post_hook

from jaxnative import export, interop, optim
from tests.harness import assert_matches, assert_refused
from tests.harness.refusals import refusal
from tests.interop.trainers import gpt2
from tests.optim.test_schedulers import RECIPES, Make, pytorchs, two_groups

pytestmark = pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler.step")
LEAVES_AT, RETURNS_AT, STEPS = 8, 30, 40


class Net(nn.Module):
    """A tied weight, a frozen one and buffers. It returns its loss."""

    def __init__(self):
        super().__init__()
        self.embed, self.frozen = nn.Embedding(11, 6), nn.Linear(6, 6, bias=False)
        self.norm, self.head = nn.BatchNorm1d(6), nn.Linear(6, 11)
        self.head.weight = self.embed.weight
        self.frozen.requires_grad_(False)

    def forward(self, tokens):
        hidden = self.norm(self.frozen(self.embed(tokens[:, 0]))).tanh()
        return nn.functional.cross_entropy(self.head(hidden), tokens[:, 1])


class GPT2(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = gpt2()

    def forward(self, tokens):
        return self.model(tokens, labels=tokens, use_cache=False).loss


def batch(step):
    return torch.randint(11, (16, 4), generator=torch.Generator().manual_seed(step))


def boost(step):
    """What the loss is multiplied by. Some steps overflow, on each leg of the journey."""
    return math.inf if step % 11 == 2 else 1.0


def warm_up(optimizer):
    return transformers.get_linear_schedule_with_warmup(optimizer, 12, STEPS)


def sequential(optimizer):
    return RECIPES["warm-up, cosine"](Make(optimizer))


def one_cycle(optimizer):
    return lr_scheduler.OneCycleLR(optimizer, [0.1, 0.02], STEPS)


class TorchRun:
    """Two unnamed groups, in another order than the module's."""

    def __init__(self, schedule=warm_up, rule="AdamW", kind=Net, every=1, seed=0, **options):
        torch.manual_seed(seed)
        self.module, self.every = kind(), every
        groups = [
            {"params": [x for x in self.module.parameters() if x.ndim < 2], "weight_decay": 0},
            {"params": [x for x in self.module.parameters() if x.ndim > 1], "lr": 0.003},
        ]
        self.optimizer = getattr(torch.optim, rule)(groups, 0.01, weight_decay=0.1, **options)
        self.scheduler = schedule and schedule(self.optimizer)
        self.scaler = torch.amp.GradScaler("cpu", growth_interval=4)
        self.parts = self.module, self.optimizer, self.scheduler, self.scaler

    def train(self, start, end):
        for step in range(start, end):
            self.optimizer.zero_grad()
            self.scaler.scale(self.module(batch(step)) * boost(step)).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            if self.scheduler and (step + 1) % self.every == 0:
                self.scheduler.step()
        return self

    def snapshot(self):
        rates = [group["lr"] for group in self.optimizer.param_groups]
        weights, moments = self.module.state_dict(), self.optimizer.state_dict()["state"]
        position = getattr(self.scheduler, "last_epoch", 0)
        return copy.deepcopy((weights, moments, rates, position, self.scaler.state_dict()))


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


TABULATED = {
    "lambdas", "multiplicative", "scaled cycles", "empty turns", "a cycle in a sequence",
    "overwritten", "a sequence in a chain",
}  # fmt: skip


def scheduled(recipe, epochs):
    """A module, an optimizer and a scheduler with the groups of ``two_groups``."""
    optimizer = two_groups()
    module = nn.ParameterList(nn.Parameter(torch.ones(1)) for _ in range(2))
    for group, tensor in zip(optimizer.param_groups, module, strict=True):
        group["params"] = [tensor]
    scheduler = recipe(Make(optimizer))
    for _ in range(epochs):
        scheduler.step()
    return module, optimizer, scheduler


def rates_at(run, counts):
    def rates(count):
        return jnp.array(run.opt.get_last_lr(run.state._replace(count=count)))

    return jax.jit(jax.vmap(rates))(jnp.array(counts))


@pytest.mark.parametrize("name", RECIPES)
def test_every_scheduler_is_taken_over_and_handed_back(name):
    parts, expected = scheduled(RECIPES[name], 7), pytorchs(RECIPES[name], 41)
    if name in TABULATED:
        assert_refused(
            interop.run_from_torch, *parts, every=1, match="has no formula here.* pass steps="
        )
    run = interop.run_from_torch(*parts, every=1, steps=40 if name in TABULATED else None)
    np.testing.assert_allclose(rates_at(run, range(7, 41)), expected[7:, :, 0], 1e-5, 1e-12)

    interop.run_to_torch(run._replace(state=run.state._replace(count=jnp.int32(25))), *parts)
    for epoch in (25, 26):
        actual = [(group["lr"], group["momentum"]) for group in parts[1].param_groups]
        np.testing.assert_allclose(actual, expected[epoch], rtol=1e-6)
        parts[2].step()


def test_a_table_ends_where_it_was_told_to_and_is_a_value():
    run = interop.run_from_torch(*scheduled(RECIPES["lambdas"], 3), steps=10, every=2)
    assert np.isnan(rates_at(run, [5, 6, 11, 12])[:, 0]).tolist() == [True, False, False, True]
    with refusal("SGD.step", "tabulated the schedule for counts 6 to 11, got 12"):
        run.opt.step(run.params, run.params, run.state._replace(count=jnp.int32(12)))
    assert len({run.opt, pickle.loads(pickle.dumps(run.opt))}) == 1
    assert jax.tree.structure(run.opt.init(run.params)) == jax.tree.structure(run.state)


def test_a_scheduler_of_another_class_or_off_its_course_is_tabulated():
    module, optimizer, _ = scheduled(lambda S: None, 0)
    averaging = swa_utils.SWALR(optimizer, 0.05, anneal_epochs=2, anneal_strategy="linear")
    run = interop.run_from_torch(module, optimizer, averaging, steps=3, every=1)
    np.testing.assert_allclose(rates_at(run, range(4))[:, 0], [0.1, 0.075, 0.05, 0.05], 1e-6)

    parts = _, optimizer, scheduler = scheduled(lambda S: S.ExponentialLR(0.5), 1)
    optimizer.param_groups[0]["lr"] = 0.8
    assert_refused(
        interop.run_from_torch, *parts, every=1, match="lr is 0.8, but .* last gave 0.05"
    )
    scheduler.step()
    assert_refused(interop.run_from_torch, *parts, every=1, match="has left its formula's course")
    np.testing.assert_allclose(
        rates_at(interop.run_from_torch(*parts, steps=3, every=1), [3])[0, 0], 0.2
    )


def test_a_plateau_moves_beside_the_run():
    parts = scheduled(lambda S: S.ReduceLROnPlateau(patience=1, factor=0.5, min_lr=[0, 1e-3]), 0)
    unbroken, metrics = copy.deepcopy(parts[2]), [3, 4, 4, 2, 4, 4, 4, 4, 4, 4, 1, 4]
    for metric in metrics:
        unbroken.step(metric)
    for metric in metrics[:5]:
        parts[2].step(metric)
    assert_refused(interop.run_from_torch, *parts, match="convert it with plateau_from_torch")
    run = interop.run_from_torch(*parts[:2])
    plateau = interop.plateau_from_torch(parts[2].state_dict())
    for metric in metrics[5:9]:
        plateau = plateau.step(metric)
    assert_refused(interop.run_to_torch, run, *parts, match="as scheduler= and plateau=")
    interop.run_to_torch(run, *parts, plateau=plateau)
    for metric in metrics[9:]:
        parts[2].step(metric)
    ours, theirs = parts[2].state_dict(), unbroken.state_dict()
    assert ours.pop("_last_lr") == pytest.approx(theirs.pop("_last_lr"))
    assert ours == theirs
    assert_refused(interop.plateau_from_torch, parts[1].state_dict(), match="has no 'best'")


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


def test_a_scheduler_is_not_left_out_by_accident_even_before_it_moves_the_rate():
    moving = TorchRun(lambda optimizer: lr_scheduler.StepLR(optimizer, 30)).train(0, 2)
    pair = moving.module, moving.optimizer
    assert_refused(interop.run_from_torch, *pair, match="pass scheduler=.* or keep_lr=True")
    run = interop.run_from_torch(*pair, keep_lr=True)
    assert (run.opt.scheduler, run.scaler) == (None, None)
    assert_refused(interop.run_to_torch, run, *pair, match="pass scheduler=")
    interop.run_to_torch(run, *pair, keep_lr=True)
    plain = TorchRun(None).parts[:2]
    assert_refused(
        interop.run_to_torch, interop.run_from_torch(*moving.parts), *plain, match="pass scheduler="
    )


@pytest.mark.parametrize(
    ("rule", "steps", "epochs"), [("SGD", 2, 2), ("AdamW", 0, 0), ("AdamW", 2, 8)]
)
def test_a_pace_that_the_optimizer_cannot_confirm_is_asked_for(rule, steps, epochs):
    moving = TorchRun(one_cycle, rule).train(0, steps)
    for _ in range(steps, epochs):
        moving.scheduler.step()
    assert_refused(interop.run_from_torch, *moving.parts, match="this OneCycleLR .* pass every=1")
    assert interop.run_from_torch(*moving.parts, every=1).state.count == epochs


@pytest.mark.parametrize("name", ["linear", "factors", "cosine"])
@pytest.mark.parametrize("since", [0, 2])
def test_a_group_added_in_mid_run_follows_the_scheduler_from_then_on(name, since):
    parts = module, optimizer, scheduler = scheduled(RECIPES[name], 2)
    module.append(nn.Parameter(torch.ones(1)))
    optimizer.add_param_group({"params": [module[2]], "lr": 0.04})
    for _ in range(since):
        scheduler.step()
    run, ahead = interop.run_from_torch(*parts, every=1), copy.deepcopy(scheduler)
    for _ in range(2 + since, 9):
        ahead.step()
    np.testing.assert_allclose(rates_at(run, [9])[0], ahead.get_last_lr(), 1e-5)
    interop.run_to_torch(run._replace(state=run.state._replace(count=jnp.int32(9))), *parts)
    assert scheduler.get_last_lr() == ahead.get_last_lr()


@pytest.mark.parametrize("name", ["restarts", "one cycle"])
def test_an_added_group_that_pytorch_could_not_step_is_refused(name):
    parts = module, optimizer, _ = scheduled(RECIPES[name], 2)
    optimizer.add_param_group({"params": [module.append(nn.Parameter(torch.ones(1)))[2]]})
    assert_refused(interop.run_from_torch, *parts, every=1, match="was added after this")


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


def test_a_parameter_that_the_run_holds_as_a_buffer_is_written_and_not_stepped():
    module, opt = nn.Linear(2, 1), optim.Adam()
    optimizer, params = torch.optim.Adam(module.parameters()), {"weight": jnp.ones((1, 2))}
    params, state = opt.step(params, params, opt.init(params))
    interop.run_to_torch(interop.Run(params, {"bias": jnp.ones(1)}, opt, state), module, optimizer)
    assert (module.bias.item(), list(optimizer.state_dict()["state"])) == (1, [0])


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
