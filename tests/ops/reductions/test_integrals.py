"""Integrals against PyTorch."""

import jax.numpy as jnp
import torch

from jaxnative import ops
from tests.harness import (
    BATCH,
    Call,
    Row,
    check_call,
    suite,
)

SOME_DTYPES = (torch.bool, torch.int32, torch.float16, torch.float32, torch.complex64)


def integrals(make):
    yield Call(make(3, 4), make(4))
    yield Call(make(3, 4), dx=0.3, dim=0)
    yield Call(make(3, 4, 2), make(4, 1), dim=-2)
    yield Call(make(3, 4), make(3, dtype=torch.int32), dim=0)
    yield Call(make(5))
    yield Call(make(1), make(1))
    yield Call(make(2, 0))
    yield Call(make())
    yield Call(make(4), make(3))
    yield Call(make(2, 4), make(3, 4))
    yield Call(make(4), make(4), dx=2)
    yield Call(make(4), dx=2j)


TestIntegrals = suite(
    Row("trapezoid", integrals, dtypes=SOME_DTYPES),
    Row("trapz"),
    # XLA's scan must know that there is an interval.
    Row("cumulative_trapezoid", integrals, dtypes=(torch.float32,), symbolic=BATCH),
)


def test_integer_points_may_be_too_large_for_a_float():
    call = Call(torch.ones(2), torch.tensor([2**30, 2**30 + 1], dtype=torch.int32))
    check_call(ops.trapezoid, torch.trapezoid, call)


def test_narrow_integers_do_not_wrap_in_an_integral():
    y, x = jnp.array([100, 100], jnp.int8), jnp.array([3, 0], jnp.uint8)
    assert (ops.trapezoid(y), ops.trapezoid(y, x)) == (100, -300)
