"""``hash_tensor`` against PyTorch."""

import jax
import pytest
import torch

from jaxnative import ops
from tests.harness import (
    FLOATS,
    INTEGERS,
    Call,
    Maker,
    OpInfo,
    Row,
    assert_refused,
    check_call,
    suite,
)


def hashes(make):
    yield Call(make(3, 4), 1)
    yield Call(make.special())
    yield Call(make(2, 0), 1)
    yield Call(make(3), mode=1)


# The harness turns x64 off for the narrower floats, which are then refused.
DTYPES = (torch.int32, torch.float64)
ENTRY = OpInfo(dtypes=(*DTYPES, torch.bool, *INTEGERS[:3], torch.int64))

TestHashing = suite(Row("hash_tensor", hashes, dtypes=DTYPES, differentiable=False, opinfo=ENTRY))


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_floats_are_hashed_at_the_widest_precision(dtype):
    call = Call(Maker(dtype)(9))
    with jax.enable_x64(True):
        check_call(ops.hash_tensor, torch.hash_tensor, call)
    assert_refused(ops.hash_tensor, *call.arrays(), match="jax_enable_x64")
