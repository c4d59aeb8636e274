"""Ranks, pseudo-inverses and least squares against PyTorch."""

import math

import jax
import numpy as np
import pytest
import torch

from jaxnative import linalg
from tests.harness import FREE, Call, Maker, OpInfo, assert_matches, check_call, suite
from tests.ops.linalg.matrices import definite, regular, row, singular

NAN = torch.full((2, 2), math.nan)


def graded(make):
    return torch.diag(make.of([2, 0.1, 1e-8]))


def ranks(make):
    yield Call(torch.stack([singular(make), graded(make)]))
    yield Call(graded(make), atol=make.of([0, 1e-9, 1]))
    yield Call(graded(make), 0.0)
    yield Call(make.of([[1, 5], [1, 1]]), hermitian=True)
    yield Call(make(2, 3), hermitian=True)
    yield Call(make(2, 3, 3), rtol=make(3))
    yield Call(NAN)


def inverses(make):
    yield Call(make(2, 3, 4))
    yield Call(graded(make), 0.25)
    yield Call(NAN)


def hermitian_too(make):
    yield from inverses(make)
    yield Call(definite(make) + definite(make).T, hermitian=True, atol=0.5)


def fits(make):
    yield Call(regular(make, 2, size=4)[..., :3], make(2, 4, 1))
    yield Call(make(4, 2), make(4), driver="gelsd")
    yield Call(make(2, 3), make(2, 2), driver="gels")
    yield Call(make.of([[1, 0], [1, 0], [1, 0]]), make(3), driver="gels")
    yield Call(make(3, 2), make(2, 3, 1))
    yield Call(make(3, 2), make(2))
    yield Call(make(3, 2), make(3), driver="qr")


def by_driver(op, a, b, driver):
    return op(a, b, driver=driver)


def of_a_product(op, a, b):
    return op(a @ b.mT)


TestLeastSquares = suite(
    row("linalg.matrix_rank", ranks, differentiable=False),
    row("linalg.pinv", hermitian_too, opinfo=OpInfo("linalg.pinv", "linalg.pinv.hermitian")),
    row(
        "linalg_pinv",
        opinfo="linalg.pinv.singular",
        adapter=of_a_product,
        symbolic=lambda make: Call(make(FREE, 4, 1), make(FREE, 3, 1)),
    ),
    row("pinverse", inverses),
    row("linalg.lstsq", fits, opinfo="linalg.lstsq"),
    row(
        "linalg_lstsq",
        opinfo="linalg.lstsq.grad_oriented",
        adapter=by_driver,
        invariants=lambda result: tuple(result[:2]),
        symbolic=lambda make: Call(regular(make, FREE)[..., :2], make(FREE, 3, 1), "gels"),
    ),
)


@pytest.mark.parametrize("driver", ["gelsy", "gelss"])
def test_a_deficient_matrix_has_the_shortest_solution(driver):
    make = Maker(torch.float32)
    a, b = torch.stack([make(5, 2) @ make(2, 3), make(5, 3), torch.zeros(5, 3)]), make(3, 5, 1)
    wanted = torch.linalg.lstsq(a, b, driver="gelsd")
    solution, residuals, rank, _ = linalg.lstsq(a.numpy(), b.numpy(), driver=driver)
    assert_matches([solution, rank], [wanted.solution, wanted.rank], signed_zeros=False)
    if driver == "gelss":  # PyTorch's are empty, which no traced shape can follow.
        squares = (a @ wanted.solution - b).square().sum(-2)
        np.testing.assert_allclose(residuals, squares, rtol=1e-5)


def test_rcond_cuts_off_small_singular_values():
    call = Call(graded(Maker(torch.float32)), torch.ones(3), 0.25)
    check_call(linalg.lstsq, torch.linalg.lstsq, call, signed_zeros=False)


def test_a_wide_matrix_of_deficient_rank_among_others_under_vmap():
    make = Maker(torch.complex64)
    a, b = torch.stack([make(3, 1) @ make(1, 4), regular(make, size=4)[:3]]), make(2, 3, 2)
    wanted = torch.linalg.lstsq(a, b, driver="gelsd")
    solution, _, rank, _ = jax.vmap(linalg.lstsq)(a.numpy(), b.numpy())
    assert_matches([solution, rank], [wanted.solution, wanted.rank], signed_zeros=False)
