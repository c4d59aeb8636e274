"""A run in PyTorch, for the tests that move one."""

import copy
import math

import torch
import transformers
from torch import nn
from torch.optim import lr_scheduler

from tests.optim.test_schedulers import RECIPES, Make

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
