"""Determinants against PyTorch."""

import math

import jax
import numpy as np
import pytest
import torch

from jaxnative import linalg, ops
from tests.harness import Call, Maker, assert_matches, check_call, suite
from tests.ops.linalg.matrices import regular, row


def one_batch(make):
    yield Call(regular(make, 2, size=5) / 4)


def matrices(make):
    yield from one_batch(make)
    yield Call(make(2, 3))


def small_too(make):
    yield from matrices(make)
    yield from (Call(make(4, size, size)) for size in (2, 3))


TestDeterminants = suite(
    row("linalg.det", small_too, symbolic=None),
    row("linalg.slogdet", matrices, symbolic=None),
    row("logdet", matrices),
    row("_linalg_det", one_batch),
    row("_linalg_slogdet", one_batch),
)

EXTREMES = [
    [[0.1, 0.1], [0.1, 0.1]],
    [[1e30, 1e30], [1e30, 1e30]],
    [[0, 1e30], [1e30, 0]],
    [[1e-30, 0], [0, 1e30]],
    [[math.inf, 1], [1, 1]],
    [[1, math.nan], [1, 1]],
    [[0, 0], [0, 0]],
]


@pytest.mark.optimised
@pytest.mark.parametrize("name", ["det", "slogdet"])
def test_extreme_matrices(name):
    call = Call(torch.tensor(EXTREMES))
    check_call(getattr(ops, name), getattr(torch, name), call, signed_zeros=False)


def test_a_small_matrix_far_from_the_origin_does_not_cancel():
    a = np.float32(1000 + np.random.default_rng(0).standard_normal((50, 3, 3)))
    np.testing.assert_allclose(linalg.det(a), np.linalg.det(np.float64(a)), rtol=1e-5)


def test_small_matrices_on_other_platforms(default_platform_branch):
    check_call(linalg.det, torch.linalg.det, Call(regular(Maker(torch.float32), 2)))


@pytest.mark.parametrize("size", [1, 3, 4])
def test_the_gradient_at_a_singular_matrix_is_its_cofactors(size):
    """PyTorch gives zeros."""
    batch = np.random.default_rng(0).integers(-3, 4, (4, size, size)).astype(np.float32)
    batch[0, 0], batch[1, :, -1], batch[2, :2], batch[3] = 0, 0, 0, 0
    # The determinant is linear in each element.
    steps = np.eye(size * size).reshape(size, size, size, size)
    cofactors = np.linalg.det(batch[:, None, None] + steps)
    gradient = jax.jit(jax.grad(lambda a: linalg.det(a).sum()))(batch)
    np.testing.assert_allclose(gradient, cofactors, atol=1e-4)


def test_second_derivative():
    a = regular(Maker(torch.float32), size=4) / 4
    wanted = torch.autograd.functional.hessian(torch.det, a)
    assert_matches(jax.jit(jax.hessian(linalg.det))(a.numpy()), wanted)
