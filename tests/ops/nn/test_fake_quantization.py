"""Fake quantization."""

import itertools

import pytest
import torch

from jaxnative import interop, ops
from tests.harness import Call, Row, assert_matches, suite

SCALES = torch.tensor([0.05, 0.3, 1.7])


def per_tensor(make):
    yield Call(make(3, 5), 0.3, 2, -8, 7)
    yield Call(make.special(), 0.1, 128, 0, 255)
    yield Call(make(4).requires_grad_(), SCALES[1:2], torch.tensor([2], dtype=torch.int32), 0, 9)
    yield Call(make(4), 0.1, 300, 0, 255)
    yield Call(make(4), 0.1, 0, 1, -1)


def per_channel(make):
    zero_points = torch.tensor([0, -3, 5], dtype=torch.int32)
    yield Call(make(2, 3, 4).requires_grad_(), SCALES, zero_points, 1, -8, 7)
    yield Call(make(3, 4).requires_grad_(), SCALES, zero_points + 0.4, 0, -8, 7)
    yield Call(make(3, 4), SCALES, zero_points, 1, -8, 7)
    yield Call(make(3, 4), SCALES, zero_points, 0, 0, 7)


def learnable_per_tensor(make):
    yield Call(make(3, 5), SCALES[1:2], torch.tensor([1.7]), -8, 7, 0.5)
    yield Call(make(6), SCALES[2:], torch.tensor([40.0]), 0, 15)


def learnable_per_channel(make):
    yield Call(make(2, 3, 4), SCALES, torch.tensor([0.2, -2.7, 9.0]), 1, -8, 7, 0.5)


def observed(input, observer_on, fake_quant_on, *rest):
    state = [each.detach().clone() for each in rest[:4]]
    switches = observer_on, fake_quant_on
    return torch.fused_moving_avg_obs_fake_quant(input, *switches, *state, *rest[4:]), *state


def state_of(count, least=torch.inf, most=-torch.inf):
    ranges = torch.full((count,), least), torch.full((count,), most)
    return *ranges, torch.ones(count), torch.zeros(count, dtype=torch.int32)


def observations(make):
    on, off = torch.tensor([1]), torch.tensor([0])
    yield Call(make(3, 5), on, on, *state_of(1, -1.0, 2.0), 0.1, 0, 255, 0)
    for axis in (0, 1):
        yield Call(make(3, 3, 2), on, on, *state_of(3), 0.1, -128, 127, axis, True, True)
    for switches in ((on, off), (off, on), (off, off)):
        yield Call(make(3, 5), *switches, *state_of(1, -1.0, 2.0), 0.1, 0, 15, 0)


ONLY_SINGLE = {"dtypes": (torch.float32,), "signed_zeros": False}
TestFakeQuantization = suite(
    Row("fake_quantize_per_tensor_affine", per_tensor, **ONLY_SINGLE),
    Row("fake_quantize_per_channel_affine", per_channel, **ONLY_SINGLE),
    Row("fake_quantize_learnable_per_tensor_affine", learnable_per_tensor, **ONLY_SINGLE),
    Row("fake_quantize_learnable_per_channel_affine", learnable_per_channel, **ONLY_SINGLE),
    Row("fused_moving_avg_obs_fake_quant", observations, observed, **ONLY_SINGLE),
)


@pytest.mark.parametrize("limits", [(0, 255), (0, 127), (-128, 127), (-7, 7)])
@pytest.mark.parametrize("symmetric", [False, True])
def test_the_scale_and_the_zero_point_of_any_range(limits, symmetric):
    ends = [0.0, 1e-6, 3e-4, 0.37, 1.0, 2.5, 6.0, 1e4]
    ranges = [sorted(x) for x in itertools.product([*ends, *(-end for end in ends)], ends)]
    x, on = torch.tensor([*ranges, [-2.0, -1.0]]), torch.tensor([1])
    arguments = (x, on, on, *state_of(len(x)), 0.1, *limits, 0, True, symmetric)
    ours = ops.fused_moving_avg_obs_fake_quant(*interop.from_torch(arguments))
    assert_matches(ours[1:], observed(*arguments)[1:], signed_zeros=False)
