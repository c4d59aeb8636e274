"""Fake quantization, for training."""

from typing import Any

import torch

from benchmarks.sweep.arrays import X
from benchmarks.sweep.case import case
from benchmarks.sweep.inputs import Input, integers, uniform


def _one(value: float) -> Input:
    return Input(f"[{value}]", lambda: torch.tensor([value]))


def _observed(*args: Any) -> Any:
    """PyTorch writes the ranges, the scale and the zero point that we return."""
    state = [x.clone() for x in args[3:7]]
    return torch.fused_moving_avg_obs_fake_quant(*args[:3], *state, *args[7:]), *state


_SCALE, _ZERO = _one(0.05), integers(0, 9, 1)
_SCALES, _ZEROS = uniform(0.01, 0.1, 1000), integers(0, 9, 1000)
_LEVELS = -128, 127

CASES = [
    case("fake_quantize_per_tensor_affine", X, _SCALE, _ZERO, *_LEVELS),
    case("fake_quantize_per_channel_affine", X, _SCALES, _ZEROS, 0, *_LEVELS),
    case("fake_quantize_learnable_per_tensor_affine", X, _SCALE, _one(3.0), *_LEVELS),
    case(
        "fake_quantize_learnable_per_channel_affine",
        *(X, _SCALES, _ZEROS.to(torch.float32), 0, *_LEVELS),
    ),
    case(
        "fused_moving_avg_obs_fake_quant",
        *(X, _one(1), _one(1), _one(-3.0), _one(3.0), _SCALE, _ZERO, 0.01, *_LEVELS, 0),
        pytorch=_observed,
    ),
]
