"""Solvers of linear systems against PyTorch."""

import math

import jax.numpy as jnp
import torch

from jaxnative import ops
from tests.harness import (
    BATCH,
    Call,
    OpInfo,
    Row,
    assert_refused,
    suite,
)
from tests.ops.linalg.sums import SUMS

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


def factors(make):
    yield Call(factor(make, 2))
    yield Call(factor(make), True)
    yield Call(torch.zeros(2, 2))


def invert_with_one_triangle(input, upper=False):
    return torch.cholesky_inverse(input.triu() if upper else input.tril(), upper)


def factored_systems(make):
    lu, pivots = torch.linalg.lu_factor(factor(make, 2).flip(-1))
    yield Call(make(2, 3, 4), lu, pivots)
    yield Call(make(3, 1), lu, pivots)
    yield Call(make(3, 1), lu, pivots - 1)
    yield Call(make(3, 1), lu, pivots[0])


def matrices(make):
    yield Call(make(2, 3, 4))
    yield Call(torch.diag(make.of([2, 0.1, 1])), 0.25)
    yield Call(torch.full((2, 2), math.nan))


SINGLE = (torch.float32,)

TestSolvers = suite(
    Row(
        "cholesky_inverse",
        factors,
        invert_with_one_triangle,
        SINGLE,
        opinfo=OpInfo(reference=invert_with_one_triangle),
    ),
    Row("lu_solve", factored_systems, dtypes=SINGLE, **SUMS),
    Row("pinverse", matrices, dtypes=SINGLE, symbolic=BATCH, **SUMS),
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
