"""Padding against PyTorch."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import torch

from jaxnative import ops
from tests.harness import (
    FREE,
    Call,
    Row,
    suite,
)
from tests.ops.nn.images import free_image

aten = torch.ops.aten


def pads(make):
    x = make(2, 3, 4)
    yield Call(x, (3, -2, -1, 2), "reflect")
    yield Call(x, (1, 2), value=-math.inf)
    yield Call(x, (-5, 3), "replicate")
    yield Call(x, (-1, 2, 3, 3), "circular")
    yield Call(x, (-2, -2))
    yield Call(x, (1, 1), "reflect", 0.0)
    yield Call(x, (1, 1), "reflect", 1.0)
    yield from (Call(x, pad) for pad in [(1,), (1,) * 8, (-5, 3)])
    yield from (Call(x, (4, 5), mode) for mode in ("reflect", "circular", "mirror"))
    yield from (Call(x, pad, "replicate") for pad in [(), (1,) * 6, (-2, -2)])


def in_rank(kind, rank):
    name, padding = f"{kind}_pad{rank}d", [2, 1, 0, -1, 1, 2][: 2 * rank]

    def free(make):
        return Call(make(FREE, 2, *[FREE if kind == "replication" else 3] * rank), [2, 1] * rank)

    def samples(make):
        return [Call(make(2, *[3] * rank), padding), Call(make(*[3] * rank), padding)]

    return Row(name, samples, getattr(aten, name), (torch.float32,), symbolic=free)


TestPadding = suite(
    Row(
        "nn.functional.pad",
        pads,
        dtypes=(torch.float32, torch.int32),
        symbolic=free_image(1, (FREE, 2)),
    ),
    Row("constant_pad_nd"),
    *(in_rank(kind, rank) for kind in ("reflection", "replication") for rank in (1, 2, 3)),
)


def test_the_gradients_of_copies_add_up_in_float32():
    x = jnp.ones((1, 2), jnp.bfloat16)
    gradient = jax.grad(lambda x: ops.pad(x, (0, 1023), "replicate").sum())(x)
    np.testing.assert_array_equal(gradient.astype(jnp.float32), [[1, 1024]])
