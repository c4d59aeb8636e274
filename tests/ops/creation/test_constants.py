"""Arrays of one value, against PyTorch."""

import math

import jax
import jax.numpy as jnp
import pytest
import torch

from jaxnative import ops
from tests.harness import (
    FREE,
    Call,
    Row,
    assert_matches,
    assert_refused,
    assert_same_kind,
    suite,
)


def sizes(make):
    yield Call([2, 3])
    yield Call((), dtype=make.dtype, device="cpu", pin_memory=False)
    yield Call([2, -1])
    yield Call([2.0])


def loose_sizes(make):
    yield from sizes(make)
    yield Call(2, 0, dtype=make.dtype)
    yield Call(size=(2,), dtype=int)


def zero_tensor_reference(*args, **kwargs):
    return torch._efficientzerotensor(*args, **kwargs).clone()


def fillings(make):
    yield Call((2, 3), 2.5)
    yield Call((2,), True)
    for value in (7, 1j, -0.0, math.nan, 1e300, "1"):
        yield Call([], value)
    yield Call((2,), make(), dtype=torch.float16)
    yield Call((2,), make(2))
    for value in (-1, 255.5, 256, -1.0, math.inf, math.nan, 1j, 2 + 0j):
        yield Call((2,), value, dtype=torch.uint8)
    yield Call((2,), 2**24 + 1.0, dtype=torch.int32)
    yield Call((2,), 2**32 - 1, dtype=torch.uint32)
    yield Call((2,), 2**40, dtype=torch.float32)


def row(name, *args, free=(), **fields):
    """``free`` is what follows the size in a call."""
    fields = {"symbolic": lambda make: Call([FREE, 2], *free)} | fields
    return Row(name, *args, differentiable=False, **fields)


SOME = (torch.float32, torch.bool, torch.complex128)

TestConstants = suite(
    row("zeros", loose_sizes, dtypes=SOME),
    row("efficientzerotensor", sizes, zero_tensor_reference, SOME),
    row("ones"),
    row("full", fillings, dtypes=(torch.float32,), free=[FREE]),
    row("scalar_tensor", symbolic=lambda make: Call(FREE)),
    row("empty", compare=assert_same_kind),
    row("empty_strided", compare=assert_same_kind, free=[(1, FREE)]),
    row("empty_permuted", compare=assert_same_kind, free=[(1, 0)]),
)


def test_empty_arrays_hold_zeros():
    for array in (ops.empty(2), ops.empty_strided([2], [1]), ops.empty_permuted([2], [0])):
        assert array.tolist() == [0, 0]


def test_out_forms_compute_in_the_dtype_of_out():
    assert_matches(ops.zeros_out(jnp.ones(1, bool), [2]), torch.zeros(2, dtype=torch.bool))
    assert ops.ones_out(jnp.zeros(0, jnp.int8), 2).dtype == jnp.int8
    assert ops.full_out(jnp.zeros(0, jnp.int32), [1], 2**24 + 1.0).tolist() == [2**24 + 1]


def test_size_is_taken_once():
    assert_refused(ops.zeros, 2, size=(2,), match="takes size once")
    assert_refused(ops.zeros, match="takes size once")


def test_an_unknown_option_is_refused():
    assert_refused(ops.ones, 2, colour="red", match="unexpected keyword argument 'colour'")


def test_an_int_that_needs_x64_is_refused():
    assert_refused(ops.full, (2,), 2**31, match="2147483648, which does not fit int32")


def test_a_size_past_int64_is_refused():
    shape = (2**40, 2**40)
    for op, *args in [(ops.zeros, shape), (ops.full, shape, 1), (ops.eye, *shape)]:
        assert_refused(op, *args, match="too large", error=ValueError)
    assert_refused(ops.rand, jax.random.key(0), shape, match="too large", error=ValueError)


@pytest.mark.parametrize(
    "option", [{"device": "abacus"}, {"device": "cpu:99"}, {"layout": "csr"}, {"dtype": "word"}]
)
def test_bad_options_are_named(option):
    [(name, value)] = option.items()
    assert_refused(ops.zeros, 2, match=f"{name}.*{value}", **option)
    assert_refused(ops.ones, 2, match=f"{name}.*{value}", **option)


def test_new_arrays_lie_where_they_are_asked_for():
    second = jax.devices()[1]
    for result in (
        ops.zeros(2, device="cpu:1"),
        ops.full([2], 1, device=second),
        ops.tril_indices(2, 2, device=second),
        ops.tensor([1], device=second),
        ops.rand(jax.random.key(0), 2, device=second),
    ):
        assert result.devices() == {second}
