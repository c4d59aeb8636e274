"""Solvers of square systems, and inverses, against PyTorch."""

import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from jaxnative import linalg, ops
from tests.harness import FREE, Call, Maker, OpInfo, assert_matches, assert_refused, suite
from tests.ops.linalg.matrices import definite, regular, row, singular


def matrices(make):
    yield Call(regular(make, 2))
    yield Call(singular(make))
    yield Call(make(2, 3))


def systems(make):
    yield Call(regular(make, 2), make(2, 3, 4))
    yield Call(regular(make, 3), make(3, 3))  # Three vectors, and not one matrix.
    yield Call(regular(make, 2), make(4, 1, 2, 3), left=False)
    yield Call(singular(make), make(3))
    yield Call(regular(make), make(3), left=False)
    yield Call(regular(make), make(2))
    yield Call(regular(make, 2), make(3, 3, 1))
    yield Call(regular(make), make(3, dtype=torch.int32))


def checked(*others):
    def samples(make):
        yield Call(regular(make, 2), *(make(*shape) for shape in others))
        yield Call(singular(make), *(make(*shape) for shape in others), check_errors=True)

    return samples


def triangles(make):
    yield Call(definite(make, 2), make(2, 3, 4), upper=True)
    yield Call(make(3, 3), make(2, 1, 3), upper=False, left=False, unitriangular=True)
    yield Call(make(3, 3), make(3), upper=True)


def tensors(make):
    yield Call(regular(make, size=4).reshape(2, 2, 4))
    yield Call(make(2, 3), 1)
    yield Call(make(1, 1), 0)


def tensor_systems(make):
    yield Call(regular(make, size=4).reshape(4, 2, 2).movedim(1, 0), make(4), (0, 2))
    yield Call(make(2, 2, 4), make(4))
    yield Call(make(2, 2), make(3))


TestSolvers = suite(
    row("linalg.inv", matrices, symbolic=None),
    row("linalg.inv_ex", checked()),
    row("linalg.solve", systems, symbolic=None),
    row("linalg.solve_ex", checked((3,))),
    row("_linalg_solve_ex", checked((3, 1))),
    row("linalg.solve_triangular", triangles, symbolic=None),
    row(
        "linalg.tensorinv",
        tensors,
        symbolic=lambda make: Call(regular(make, size=FREE), 1),
    ),
    row(
        "linalg.tensorsolve",
        tensor_systems,
        symbolic=lambda make: Call(regular(make, size=FREE), make(FREE)),
        # The table's matrices are random, and a gradient's error has their condition squared.
        opinfo=OpInfo(tolerance=dict.fromkeys((torch.float32, torch.complex64), (1e-4, 1e-4))),
    ),
)


def test_the_errors_of_an_ex_form_can_be_checked_later():
    info = linalg.inv_ex(np.ones((2, 2), np.float32)).info
    assert_refused(
        ops._linalg_check_errors, info, "{inv}", is_matrix=True, match="{inv} .* info is 2"
    )


@pytest.mark.parametrize("name", ["inv", "solve"])
def test_second_derivatives(name):
    a = regular(Maker(torch.float32), size=2)

    def loss(module):
        return lambda a: getattr(module, name)(a, *[a.mT] * (name == "solve"))[0, 1]

    wanted = torch.autograd.functional.hessian(loss(torch.linalg), a)
    assert_matches(jax.jit(jax.hessian(loss(linalg)))(a.numpy()), wanted)


@given(st.integers(0, 2**16), st.sampled_from([1e-15, 1.0, 1e15]))
def test_a_solution_leaves_a_small_residual_at_any_scale(seed, scale):
    rng = np.random.default_rng(seed)
    a, b = np.float32(scale * rng.standard_normal((6, 6))), np.float32(rng.standard_normal(6))
    x = np.float64(linalg.solve(a, b))
    assert np.linalg.norm(a @ x - b) <= 1e-6 * np.linalg.norm(np.float64(a)) * np.linalg.norm(x)
