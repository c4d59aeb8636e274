"""Seeded modules that mix views, writes, gradient modes, autocast, Functions, ties and branches."""

import contextlib
import random

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from jaxnative import export
from tests.export.conversion import Net, assert_follows, loss_of, printed, rows
from tests.export.test_gradients import Doubled, Exp, Scaled

EXAMPLE, BATCHES = 4, (4, 4, 4, 6, 1)
# These have a Function that returns its input without gradients, or a hook after a write.
RARE_SEEDS = (24, 61, 73, 353)


def hooked(self, x, y):
    view = x * 1 if x.is_leaf else x
    if view.requires_grad:
        view.register_hook(lambda gradient: gradient * 0.5 + 0.125)
    return view


def frozen(self, x, y):
    self.w.requires_grad_(False)
    result = x * self.w
    self.w.requires_grad_(True)
    return result


def averaged(self, x, y):
    self.mean.mul_(0.5).add_(x.detach().mean(0))
    return y


def rebound(self, x, y):
    self.inner.last = self.inner.last * 0.5 + x.detach()[0]
    return y + self.inner.last


def in_bfloat16(self, x, y):
    # Small whole numbers, which bfloat16 multiplies exactly, so that rounding hides nothing.
    with torch.autocast("cpu", torch.bfloat16):
        product = (x > 0).float() @ (self.layer.weight > 0).float()
    return y * product


def written(write):
    def step(self, x, y):
        write(x, y)
        return x

    return step


# Each gives a tensor of the shape [batch, 3] from two others.
STEPS = [
    lambda self, x, y: self.layer(x),
    lambda self, x, y: self.tied(x).tanh(),
    lambda self, x, y: x * self.held[0] + y,
    lambda self, x, y: x * self.alias.clone(),
    lambda self, x, y: x - self.mean.clone() * self.tail.sum(),
    lambda self, x, y: x + y.flip(0),
    lambda self, x, y: x.float(),
    lambda self, x, y: x.double().add(y).float(),
    lambda self, x, y: x.contiguous(),
    lambda self, x, y: x.detach(),
    lambda self, x, y: x.data,
    lambda self, x, y: x.t().contiguous().t(),
    lambda self, x, y: x.t().reshape(-1).view(3, -1).t(),
    lambda self, x, y: x.flatten().unflatten(0, (-1, 3)),
    lambda self, x, y: x[:1].expand(y.shape),
    lambda self, x, y: torch.cat([x, y], 1)[:, 1::2],
    lambda self, x, y: nn.functional.dropout(x, training=False),
    lambda self, x, y: x - x.mean(0) if x.shape[0] > 1 else x * 3,
    lambda self, x, y: x.squeeze(0).softmax(0).reshape(x.shape),
    lambda self, x, y: x * ((x > 0).long().cumsum(1) * 3_000_000_019 % 5),
    lambda self, x, y: Scaled.apply(x, -2.0),
    lambda self, x, y: Exp.apply(x.tanh(), self.w.tanh())[0],
    lambda self, x, y: Doubled.apply(x * 0.125),
    lambda self, x, y: checkpoint(self.layer, x, use_reentrant=False),
    written(lambda x, y: x.add_(y.sin())),
    written(lambda x, y: x[:, 0].mul_(-0.5)),
    written(lambda x, y: x[0].copy_(y[-1] * 2)),
    written(lambda x, y: x.t().reshape(-1)[1:2].zero_()),
    written(lambda x, y: x.clamp_(-0.5, 0.5)),
    hooked,
    frozen,
    averaged,
    rebound,
    in_bfloat16,
]
MODES = [contextlib.nullcontext] * 4 + [torch.no_grad, lambda: torch.autocast("cpu", enabled=False)]


class Mixture(nn.Module):
    """Random steps that PyTorch can differentiate at every size. It returns what each gave."""

    def __init__(self, steps=()):
        super().__init__()
        torch.manual_seed(0)
        self.steps, self.inner = list(steps), nn.Module()
        self.w, self.layer, self.tied = (
            nn.Parameter(torch.randn(3)),
            nn.Linear(3, 3),
            nn.Linear(3, 3),
        )
        self.tied.weight, self.held = self.layer.weight, [self.w]
        self.register_buffer("alias", self.layer.bias.detach())
        self.register_buffer("mean", torch.ones(3))
        self.register_buffer("tail", self.mean[1:])
        self.inner.register_buffer("last", torch.zeros(3))

    def forward(self, x):
        values = [x * self.w, self.layer(x)]
        for step, modes, first, second in self.steps:
            with modes[0](), modes[1]():
                values.append(step(self, values[first], values[second]))
        return [value * 1 for value in values]


def is_allowed(steps):
    for count in set(BATCHES):
        module = Mixture(steps)
        try:
            loss_of(module(rows(count).requires_grad_() * 1)).backward()
        except RuntimeError:  # Such as a write to a tensor that the backward pass needs.
            return False
    return True


def mixture(seed, length=8):
    chance, steps = random.Random(seed), []
    while len(steps) < length:
        operands = (chance.choice([*range(len(steps) + 2), -1, -1]) for _ in range(2))
        step = (chance.choice(STEPS), chance.choices(MODES, k=2), *operands)
        steps += [step] * is_allowed([*steps, step])
    return steps


@pytest.mark.parametrize("last", [True, False])
def test_requires_grad_may_be_turned_off_and_on_without_gradient_mode(last):
    def code(self, x):
        before = x * self.w
        with torch.no_grad():
            self.w.requires_grad_(False).requires_grad_(True)
        after = before.sin() * self.w + self.layer(x)
        self.w.requires_grad_(last)
        return after

    assert_follows(export.from_torch(Net(code), rows(4)), Net(code), [rows(4)])


@pytest.mark.parametrize("part", range(4))
def test_random_modules_follow_pytorch(part, exhaustive, subtests):
    for seed in range(part, 400, 4) if exhaustive else (part, part + 4, RARE_SEEDS[part]):
        with subtests.test(seed=seed):
            steps = mixture(seed)
            model = export.from_torch(Mixture(steps), rows(EXAMPLE))
            batches = [rows(count, index) for index, count in enumerate(BATCHES)]
            assert_follows(model, Mixture(steps), batches, copies=False)
            if exhaustive:
                assert_follows(
                    model, Mixture(steps), batches[2:4], apply=printed(model), copies=False
                )
