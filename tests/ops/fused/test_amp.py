"""The loss-scaling ops against ATen."""

import math

import torch

from tests.harness import (
    FLOATS,
    Call,
    Row,
    suite,
)

aten = torch.ops.aten


def unscale_samples(make):
    def call(tensors, found_inf=0.0, inv_scale=0.25):
        return Call(tensors, torch.tensor([found_inf]), torch.tensor(inv_scale))

    yield call([make(3, 5), make(), make(0)])
    yield call([make(5000), torch.cat([make(5000), make.of([math.nan])])])
    yield call([make(2, dtype=torch.float16), make.of([-math.inf, 1])])
    yield call([make(3)], found_inf=5.0)
    yield call([torch.tensor([3e38])], inv_scale=4.0)
    yield call([make(3, dtype=torch.int32)])
    yield Call([make(3)], torch.zeros(2), torch.ones(()))


def scale_samples(make):
    for scale, tracker, found_inf in [
        (8, 2, 0),
        (8, 1, 0),
        (8, 5, 0),
        (3e38, 2, 0),
        (8, 2, 1),
        (8, 2, math.nan),
        (8, 2, -1),
    ]:
        state = make.of([scale]), torch.tensor([tracker], dtype=torch.int32), make.of([found_inf])
        yield Call(*state, 2.0, 0.3, 3)
    yield Call(make(2), torch.zeros(1, dtype=torch.int32), make.of([0]), 2.0, 0.5, 3)


# ATen has no derivative for these.
TestAmp = suite(
    Row(
        "amp_foreach_non_finite_check_and_unscale",
        unscale_samples,
        aten._amp_foreach_non_finite_check_and_unscale,
        FLOATS,
        differentiable=False,
    ),
    Row(
        "amp_update_scale",
        scale_samples,
        aten._amp_update_scale,
        (torch.float32,),
        differentiable=False,
        symbolic="every tensor has one element",
    ),
)
