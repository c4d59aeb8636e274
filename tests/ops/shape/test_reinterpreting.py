"""Reading the same bytes another way, against PyTorch."""

import itertools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import interop, ops
from tests.harness import (
    ALL_DTYPES,
    BATCH,
    COMPLEX,
    Call,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    jax_dtype,
    suite,
)
from tests.ops.shape.samples import MOVED, copies, like


def pairs(make):
    yield Call(make(3, 2))
    yield Call(torch.stack([make.special(), make.special().flip(0)], -1))
    yield Call(make(0, 2))
    yield Call(make(2, 3))
    yield Call(make())


def row_of_pairs(name, reference):
    dtypes = (*MOVED, torch.float64, torch.bfloat16)
    return Row(name, pairs, reference, dtypes, symbolic=BATCH)


TestReinterpreting = suite(
    *(
        Row(name, copies, dtypes=(*COMPLEX, torch.int32))
        for name in ("view_as_real", "view_as_real_copy")
    ),
    row_of_pairs("view_as_complex", torch.view_as_complex),
    row_of_pairs("view_as_complex_copy", like(torch.view_as_complex, torch.view_as_complex_copy)),
)


def test_view_copy_keeps_every_byte(exhaustive):
    casts = list(itertools.product(ALL_DTYPES, repeat=2))
    # Random bytes are not bools, but they do hold NaN payloads and subnormals of every float.
    noise = np.random.default_rng(0).choice(np.uint8([0, 1, 0x7F, 0x80, 0xF1, 0xFF]), (3, 2048))
    with jax.enable_x64(True):
        for source, target in casts if exhaustive else random.Random(0).sample(casts, 30):
            raw = noise & 1 if torch.bool in (source, target) else noise
            tensor = torch.from_numpy(raw).view(source)
            result = ops.view_copy(interop.from_torch(tensor), jax_dtype(target))
            assert result.shape == torch.view_copy(tensor, target).shape
            assert result.dtype == jax_dtype(target)
            assert np.asarray(result).tobytes() == raw.tobytes(), (source, target)


@pytest.mark.parametrize(
    "call",
    [
        Call(torch.tensor(1.0), dtype=torch.int32),
        Call(torch.tensor(1.0), torch.int16),
        Call(torch.zeros(2, 3), torch.complex64),
        Call(torch.zeros(0, 4), torch.complex64),
        Call(torch.tensor([2, 0, 1], dtype=torch.uint8), torch.bool),
        Call(torch.zeros(2)),
    ],
)
def test_view_copy_by_dtype_at_the_edges(call):
    check_call(ops.view_copy, torch.view_copy, call)


def test_view_copy_by_dtype_under_transforms():
    x = jnp.arange(6.0).reshape(3, 2)
    as_bytes = jax.jit(jax.vmap(lambda row: ops.view_copy_out(np.zeros(0, "i2"), row, jnp.uint8)))
    assert_matches(as_bytes(x), interop.to_torch(x).view(torch.uint8).short())
    assert not jax.grad(lambda x: ops.view_copy(x, jnp.float32).sum())(x).any()


def test_view_copy_refuses_bytes_that_x64_would_drop():
    assert_refused(ops.view_copy, jnp.zeros(2), np.float64, match="dtype is float64")
    assert_refused(ops.view_copy, np.arange(2), np.uint8, match="input is int64")


def test_view_as_complex_copy_widens_float16():
    result = ops.view_as_complex_copy(jnp.array([1, 2], jnp.float16))
    assert_matches(result, torch.tensor(1 + 2j))
