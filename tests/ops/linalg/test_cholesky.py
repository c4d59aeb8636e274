"""Cholesky factors, and what they solve, against PyTorch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import torch

from jaxnative import linalg, ops
from tests.harness import Call, OpInfo, Row, assert_matches, assert_refused, suite
from tests.ops.linalg.matrices import definite, row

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


def matrices(make):
    yield Call(definite(make, 2), upper=True)
    yield Call(-definite(make))
    yield Call(make.of([[1, 0], [float("nan"), 1]]))
    yield Call(make(2, 3))


def checked(make):
    yield Call(definite(make, 2))
    yield Call(-definite(make), check_errors=True)


def of_hermitian(op, a, **options):
    """PyTorch's complex gradient has an imaginary diagonal, which a Hermitian matrix has not."""
    return op((a + a.conj().mT) / 2, **options)


def on_hermitian_samples(function):
    return OpInfo(adapter=of_hermitian, reference=functools.partial(of_hermitian, function))


SINGLE = (torch.float32,)

TestCholesky = suite(
    row("linalg.cholesky", matrices, opinfo=on_hermitian_samples(torch.linalg.cholesky)),
    row("linalg.cholesky_ex", checked, opinfo=on_hermitian_samples(torch.linalg.cholesky_ex)),
    Row(
        "cholesky_inverse",
        factors,
        invert_with_one_triangle,
        SINGLE,
        opinfo=OpInfo(reference=invert_with_one_triangle),
    ),
    Row(
        "cholesky_solve",
        systems,
        solve_with_one_triangle,
        DTYPES,
        opinfo=OpInfo(reference=solve_with_one_triangle),
    ),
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


def test_info_is_the_order_of_the_first_indefinite_block():
    batch = torch.eye(7).repeat(9, 1, 1) + 0.1
    for order in range(7):
        batch[order, order, order] = batch[order, -1, -1] = -1
    batch[7, 4, 2] = torch.nan
    for upper in (False, True):
        wanted = torch.linalg.cholesky_ex(batch, upper=upper).info
        factors, info = linalg.cholesky_ex(batch.numpy(), upper=upper)
        assert_matches(info, wanted)
        np.testing.assert_array_equal(np.isnan(factors).any((1, 2)), wanted > 0)
    assert_matches(jax.vmap(linalg.cholesky_ex)(batch.mT.numpy()).info, wanted)
