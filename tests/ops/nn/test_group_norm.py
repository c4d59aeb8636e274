"""Norms over groups of channels against PyTorch."""

import torch

from tests.harness import BATCH, FREE, Call, Row, suite
from tests.ops.nn.layer_tools import SINGLE


def group_norms(make):
    yield Call(make(3, 4, 5), 2, make(4), make(4))
    yield Call(make(3, 4, 5), 2, make(4, dtype=torch.float32), make(4, dtype=torch.float32))
    yield Call(make(3, 4, 5), 2, make(2))
    yield Call(make(1, 4), 4)


def native(make, batch=3):
    return Call(make(batch, 4, 5), make(4), make(4), batch, 4, 5, 2, 1e-3)


def backward(make, batch=3, mask=(True, True, True)):
    call = native(make, batch)
    x, weight, _, *sizes, _ = call.args
    _, mean, rstd = torch.native_group_norm(*call.args)
    return Call(make(*x.shape), x, mean, rstd, weight, *sizes, mask)


TestNorms = suite(
    Row("nn.functional.group_norm", group_norms, dtypes=SINGLE, symbolic=BATCH),
    Row(
        "native_group_norm",
        lambda make: [native(make), Call(make(3, 4, 5), None, None, 3, 4, 6, 2, 1e-3)],
        dtypes=SINGLE,
        symbolic=lambda make: native(make, FREE),
    ),
    Row(
        "native_group_norm_backward",
        lambda make: [backward(make), backward(make, mask=(False, True, False))],
        torch.ops.aten.native_group_norm_backward,
        SINGLE,
        differentiable=False,  # PyTorch has no derivative to compare with.
        symbolic=lambda make: backward(make, FREE),
    ),
    Row(
        "nn.functional.local_response_norm",
        lambda make: [
            Call(make(2, 6, 3, 2), 4, 0.5),
            Call(make(2, 3, 2), 5, 2.0),
            Call(make(2, 3), 2),
        ],
        dtypes=(torch.float32,),
    ),
)
