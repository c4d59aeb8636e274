"""Remainders, and common divisors and multiples."""

import jax
import jax.numpy as jnp
import torch

from jaxnative import ops
from tests.harness import Call, Row, suite
from tests.ops.pointwise.samples import binary_or_number, edge_pairs, reflected


def remainders(make):
    yield from binary_or_number(make)
    yield Call(7, make(6, nonzero=True))
    yield Call(make(6), 0)


def remainder_reference(input, other):
    # PyTorch's overload for a number on the left has no derivative.
    return torch.remainder(torch.as_tensor(input), other)


def truncated(make):
    yield from edge_pairs(make)
    yield Call(make(6), 0)


def integer_pairs(make):
    yield Call(make(3, 5, low=-100, high=100), make(3, 5, low=-100, high=100))
    largest = torch.iinfo(make.dtype).max
    values = make.of([0, 1, -6, 89, 55, largest, largest - 1, -largest])
    yield Call(values[:, None], values)


TestRemainders = suite(
    Row("remainder", remainders, reference=remainder_reference),
    reflected("remainder", "__rmod__"),
    Row("fmod", truncated, dtypes=(torch.float32, torch.int32)),
    *(Row(name, integer_pairs, dtypes=(torch.int32, torch.int8)) for name in ("gcd", "lcm")),
)


def test_gcd_of_the_least_integer():
    assert ops.gcd(jnp.int32(-(2**31)), jnp.array([6, -40, 7])).tolist() == [2, 8, 1]


def test_fmod_by_an_integer_zero_is_marked_under_jit():
    assert jax.jit(ops.fmod)(jnp.array([7, -7]), 0).tolist() == [-(2**31)] * 2
