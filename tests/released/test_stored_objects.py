"""Optimizers and schedulers that earlier releases pickled open, and equal those made today.

Each file holds the objects that the function of its name makes. Never replace a stored file.
"""

import dataclasses
import operator
import pickle
from pathlib import Path

import pytest
import torch

from jaxnative import interop, optim

GROUP = optim.ParamGroup(operator.is_not, lr=0.5)
RULES = "SGD RMSprop Adagrad Adadelta Adam AdamW Adamax NAdam RAdam ASGD Rprop Adafactor Muon"


def adam_objects_1():
    return [optim.Adam(amsgrad=True), optim.AdamW(groups=[GROUP]), optim.StepStats(1.0, False)]


def family_objects_1():
    lr = optim.lr_scheduler
    parts = [lr.StepLR(2), lr.MultiStepLR([1]), lr.ExponentialLR(0.5), lr.ConstantLR()]
    parts += [lr.LinearLR(), lr.PolynomialLR(), lr.LambdaLR(abs), lr.MultiplicativeLR(abs)]
    parts += [lr.CosineAnnealingLR(5), lr.CosineAnnealingWarmRestarts(5)]
    parts += [lr.CyclicLR(0.1, 0.2), lr.OneCycleLR(0.1, 9)]
    scheduler = lr.SequentialLR([lr.ChainedScheduler(parts), lr.LinearLR()], [3])
    rules = [getattr(optim, rule)(groups=[GROUP]) for rule in RULES.split()]
    return [*rules, optim.SGD(scheduler=scheduler), optim.WeightAverage(0.5)]


def converted_objects_1():
    """Converted optimizers hold private classes: a group's selection, a table and a schedule."""
    net = torch.nn.Linear(1, 1)
    theirs = torch.optim.SGD([{"params": [net.weight]}, {"params": [net.bias], "lr": 0.5}], 0.25)
    scheduler = torch.optim.lr_scheduler.LambdaLR(theirs, abs)
    run = interop.run_from_torch(net, theirs, scheduler, steps=4, every=1)
    opt, _ = interop.optimizer_from_torch(
        theirs.state_dict(), run.params, ["weight", "bias"], schedule=abs, count=0
    )
    return [interop.Run({}, {}, as_released(run.opt), None), as_released(opt)]


def as_released(opt):
    """Version 0.1.0 had no ``may_be_empty``, so its groups open with the default."""
    groups = [dataclasses.replace(group, may_be_empty=False) for group in opt.groups]
    return dataclasses.replace(opt, groups=groups)


@pytest.mark.parametrize("make", [adam_objects_1, family_objects_1, converted_objects_1])
def test_pickled_objects_open(make):
    path = Path(__file__).with_name("stored") / f"{make.__name__}.pickle"
    assert pickle.loads(path.read_bytes()) == make()
