"""The norms of ``linalg``, and condition numbers, against PyTorch."""

import math

import jax
import torch

from jaxnative import linalg
from tests.harness import Call, Maker, assert_matches, check_call, suite
from tests.ops.linalg.matrices import regular, row


def vectors(make):
    yield Call(make(2, 3), 3, 1, True)
    yield Call(make(0), -1)
    yield Call(make(2), dtype=torch.float16)


def matrices(make):
    yield Call(make(2, 3, 4), 1, (2, 1), True)
    yield from (Call(make(2, 3), order) for order in (-math.inf, -2, "nuc", 3, "max"))
    yield Call(torch.eye(2), math.inf)
    yield Call(make(2, 0), -1)
    yield Call(make(3))
    yield Call(make(2, 2), dim=(0, -2))


def either(make):
    yield Call(make(2, 3, 4), 1, (0, 2))
    yield Call(make(2, 3), 1, 1)
    yield Call(make(2, 2, 2), 2)
    yield Call(make(2, 2, 2), dim=(0, 1, 2))
    yield Call(make(3), "fro")


def conditions(make):
    yield Call(regular(make, 2))
    yield from (Call(regular(make), order) for order in (-2, "nuc", 3))
    yield Call(make(3, 2), "fro")


TestNorms = suite(
    row("linalg.vector_norm", vectors, symbolic=None),
    row("linalg.matrix_norm", matrices, symbolic=None),
    row("linalg.norm", either, symbolic=None),
    row("linalg.cond", conditions),
)


def test_the_condition_of_singular_and_empty_matrices():
    batch = torch.stack([torch.zeros(3, 3), torch.ones(3, 3), torch.full((3, 3), math.nan)])
    for call in (Call(batch, "fro"), Call(batch[0]), Call(torch.ones(2, 0, 0))):
        check_call(linalg.cond, torch.linalg.cond, call)


def test_a_condition_that_takes_the_inverse_has_a_gradient():
    """PyTorch's backward pass fails, so its factors are differentiated."""
    a = regular(Maker(torch.float32))
    norm = torch.linalg.matrix_norm
    wanted = torch.func.grad(lambda a: norm(a, 1) * norm(a.inverse(), 1))(a)
    result = jax.jit(jax.value_and_grad(lambda a: linalg.cond(a, 1)))(a.numpy())
    assert_matches(list(result), [torch.linalg.cond(a, 1), wanted], signed_zeros=False)
