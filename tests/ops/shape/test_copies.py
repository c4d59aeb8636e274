"""The copies that keep the order of the elements, against PyTorch."""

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
    COMPLEX,
    Call,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    jax_dtype,
    suite,
)

FLOAT32 = (torch.float32,)


def copies(make):
    yield Call(make(2, 3))
    yield Call(make.special())
    yield Call(make())
    if make.dtype != torch.bool:  # With no elements, PyTorch forgets that it cannot negate bools.
        yield Call(make(0, 2))


def primals(make):
    return (Call(*call.args, 0) for call in copies(make))


def duals(make):
    return (Call(*call.args, make(*call.args[0].shape), 0) for call in copies(make))


def pairs(make):
    yield Call(make(3, 2))
    yield Call(torch.stack([make.special(), make.special().flip(0)], -1))
    yield Call(make(0, 2))
    yield Call(make(2, 3))
    yield Call(make())


def like(view, function):
    """PyTorch gives some copies no gradient, so the reference for that is the matching view's."""
    return lambda first, *args: view(first) if first.requires_grad else function(first, *args)


def in_inference_mode(function):
    """PyTorch runs the copies of dual tensors nowhere else."""

    def reference(*args):
        with torch.inference_mode():
            return function(*(x.clone() if torch.is_tensor(x) else x for x in args))

    return like(torch.clone, reference)


TestCopies = suite(
    Row("clone", copies, dtypes=FLOAT32),
    Row("alias", copies, torch.ops.aten.alias, FLOAT32),
    Row("alias_copy", copies, dtypes=FLOAT32),
    Row("detach_copy", copies, like(torch.detach, torch.detach_copy), FLOAT32),
    Row("fw_primal_copy", primals, in_inference_mode(torch._fw_primal_copy), FLOAT32),
    Row("make_dual_copy", duals, in_inference_mode(torch._make_dual_copy), FLOAT32),
    Row("conj_copy", copies, like(torch.conj, torch._conj_copy), (*COMPLEX, torch.int32)),
    Row(
        "neg_view_copy",
        copies,
        like(torch.neg, torch._neg_view_copy),
        (*FLOAT32, torch.bool, torch.uint8, torch.complex64),
    ),
    Row("view_as_real_copy", copies, dtypes=(*COMPLEX, torch.int32), opinfo="view_as_real"),
    Row(
        "view_as_complex_copy",
        pairs,
        like(torch.view_as_complex, torch.view_as_complex_copy),
        (*FLOAT32, torch.float64, torch.bfloat16),
        opinfo="view_as_complex",
    ),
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


@pytest.mark.parametrize("value", [2**31, 2**40 + 1, 1e300])
def test_clone_never_wraps_a_64_bit_value(value):
    assert_refused(ops.clone, np.array([value]), match="does not fit")
    with jax.enable_x64(True):
        assert ops.clone(np.array([value])).item() == value


def test_clone_outlives_the_donation_of_its_input():
    x = jnp.arange(5000.0)
    copy = ops.clone(x)
    jax.jit(jnp.negative, donate_argnums=0)(x)
    assert x.is_deleted()
    np.testing.assert_array_equal(copy, np.arange(5000.0))


def test_memory_format_is_checked_and_has_no_effect():
    x = jnp.arange(24.0).reshape(1, 2, 3, 4)
    np.testing.assert_array_equal(ops.clone(x, memory_format="channels_last"), x)
    assert_refused(ops.clone, x, memory_format="last", match="memory_format.*'last'")
