"""Index expressions, against PyTorch."""

import jax.numpy as jnp
import numpy as np
import torch
from torch import tensor

from jaxnative import ops
from tests.harness import (
    Call,
    Row,
    assert_refused,
    suite,
)
from tests.ops.shape.samples import MOVED


def expressions(make):
    x, s = make(2, 3, 4), np.s_
    yield Call(x, s[-1, ..., None, tensor([3, 0])])
    for indices in (
        s[0, :, [1, 2]],
        s[tensor(1), 1:, tensor([1, 2])],
        s[..., ::3],
        s[True, :, 0],
        s[:, False],
        s[:, tensor([True, False, True]), -1],
        tensor(True),
        s[:, [[0], [2]], [1, 3]],
        [],
        (),
    ):
        yield Call(x, indices)
    for indices in (2, [2], s[::-1], s[0, 0, 0, 0], 0.5):
        yield Call(x, indices)


def mask_size(call, expected):
    masks = [x for x in call.tensors[1:] if x.dtype == torch.bool]
    return {"size": int(masks[0].sum())} if masks else {}


TestBrackets = suite(
    Row(
        "getitem",
        expressions,
        torch.Tensor.__getitem__,
        MOVED,
        opinfo="__getitem__",
        sizing=mask_size,
    )
)


def test_an_ambiguous_expression_is_refused():
    assert_refused(ops.getitem, jnp.zeros((2, 2)), [[0], [1]], match="a tuple or an array")
    assert_refused(ops.getitem, jnp.zeros((2, 2)), (..., 0, ...), match="one ellipsis")
