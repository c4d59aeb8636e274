"""Ops over pytrees."""

import math
from typing import Any

import torch

from benchmarks.sweep.arrays import (
    BIG,
    POSITIVE,
    X,
)
from benchmarks.sweep.case import case
from benchmarks.sweep.cases.pointwise import BINARY, UNARY
from benchmarks.sweep.inputs import (
    Input,
    scalar,
    several,
)


def _leaves(whole: Input) -> Input:
    return whole.then("10 parts of", lambda x: [part.clone() for part in x.ravel().chunk(10)])


TREE = _leaves(BIG)
_ADAM_STATE = *[_leaves(X)] * 3, _leaves(POSITIVE), [], several(10, scalar(3.0))
_ADAM: dict[str, Any] = {
    "lr": 1e-3,
    "beta1": 0.9,
    "beta2": 0.999,
    "weight_decay": 0.01,
    "eps": 1e-8,
    "amsgrad": False,
    "maximize": False,
}
_TRACKER = scalar(3).to(torch.int32)

CASES = [
    *(case(f"foreach_{op}", _leaves(x)) for op, x in UNARY.items()),
    *(case(f"foreach_{op}", TREE, TREE) for op in BINARY),
    *(case(f"foreach_{op}", TREE, TREE, TREE) for op in ("addcdiv", "addcmul", "lerp")),
    *(case("foreach_norm", TREE, order) for order in (1, 2, math.inf)),
    case("foreach_mul", TREE, 0.5),
    case("foreach_zero", TREE, pytorch=lambda tree: [torch.zeros_like(x) for x in tree]),
    case("fused_adam", *_ADAM_STATE, **_ADAM),
    case("fused_adamw", *_ADAM_STATE, **_ADAM),
    case("amp_foreach_non_finite_check_and_unscale", TREE, scalar(0.0), scalar(0.5)),
    case("amp_update_scale", scalar(8.0), _TRACKER, scalar(0.0), 2.0, 0.5, 100),
]
