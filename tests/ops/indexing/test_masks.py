"""The ops that read or write where a mask is true, against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import tensor

from jaxnative import ops
from tests.harness import (
    Call,
    Maker,
    Row,
    check_call,
    suite,
)
from tests.ops.shape.samples import MOVED

MASK = tensor([[True, False, True], [False, False, True]])


def fillings(make):
    yield Call(make(2, 3), MASK, make())
    yield Call(make(2, 3), MASK[0], -torch.inf)
    yield Call(make(2, 3), MASK.to(torch.uint8), 1)
    yield Call(make(2), MASK, 1)


def scatterings(make):
    yield Call(make(2, 3), MASK, make(4))
    yield Call(make(2, 3), MASK & False, make(0))
    yield Call(make(2, 3), MASK, make(2))


def selections(make):
    return [Call(make(2, 3), MASK), Call(make(0, 3), MASK[0]), Call(make(3), MASK.int())]


TestMasks = suite(
    Row("masked_fill", fillings, dtypes=(torch.float32, torch.int32)),
    Row("masked_scatter", scatterings, dtypes=MOVED),
    Row(
        "masked_select", selections, dtypes=MOVED, sizing=lambda call, result: {"size": len(result)}
    ),
)


def test_long_masks():
    make = Maker(torch.float32)
    x, mask = make(300, 300), make(300) > 2
    check_call(ops.masked_select, torch.masked_select, Call(x, mask))
    check_call(ops.masked_scatter, torch.masked_scatter, Call(x, mask, make(300, 100)))


def test_masked_select_pads_and_counts():
    select = jax.jit(lambda x: ops.masked_select(x, x > 1, size=3, fill_value=-1, with_length=True))
    result, length = select(jnp.arange(4.0))
    assert (result.tolist(), length) == ([2, 3, -1], 2)


def test_what_a_short_source_lacks_is_nan_under_jit():
    result = jax.jit(ops.masked_scatter)(jnp.zeros(3), jnp.array([True, False, True]), jnp.ones(1))
    np.testing.assert_array_equal(result, [1, 0, np.nan])
