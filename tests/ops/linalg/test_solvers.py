"""Solvers of linear systems against PyTorch."""

import jax.numpy as jnp
import torch

from jaxnative import ops
from tests.harness import (
    Call,
    Row,
    assert_refused,
    suite,
)

DTYPES = (torch.int32, torch.float16, torch.float32, torch.complex64)


def factor(make, *batch):
    """Well conditioned, with numbers in the triangle that must not be read."""
    return make(*batch, 3, 3, low=-1, high=1) + 3 * torch.eye(3, dtype=make.dtype)


def matched_systems(make):
    yield Call(make(2, 3, 2), factor(make, 2), False)
    yield Call(make(3, 2), factor(make), True)
    yield Call(make(0, 3, 2), factor(make, 0), True)


def systems(make):
    yield from matched_systems(make)
    yield Call(make(2, 1, 3, 1), factor(make, 3))
    yield Call(make(2, 3, 1), factor(make, 3))
    yield Call(make(3), factor(make))
    yield Call(make(2, 1), factor(make))
    yield Call(make(3, 1), make(3, 2))


def solve_with_one_triangle(input, input2, upper=False):
    """PyTorch gives a gradient to the triangle that it does not read, and lets it leak."""
    return torch.cholesky_solve(input, input2.triu() if upper else input2.tril(), upper)


TestSolvers = suite(
    Row("cholesky_solve", systems, solve_with_one_triangle, dtypes=DTYPES),
    Row(
        "cholesky_solve_helper",
        matched_systems,
        torch.ops.aten._cholesky_solve_helper,
        dtypes=(torch.float32,),
        differentiable=False,
    ),
)


def test_the_solver_helper_does_not_broadcast():
    right, factors = jnp.ones((2, 1)), jnp.ones((3, 2, 2))
    assert_refused(ops._cholesky_solve_helper, right, factors, False, match="same batch shape")
