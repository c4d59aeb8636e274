"""Contractions, the Cholesky solver and the matrix exponential against PyTorch."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st

from jaxnative import ops
from tests.harness import (
    Call,
    Maker,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    jax_dtype,
    suite,
)

DTYPES = (torch.int32, torch.float16, torch.float32, torch.complex64)


def contractions(make):
    yield Call(make(2, 3, 4), make(3, 4, 2))
    yield Call(make(2, 3, 4), make(4, 5, 2), ([0, -1], [2, 0]))
    yield Call(make(2, 3), make(1, 3), [[0], [0]])
    yield Call(make(), make(2), 0)
    if make.dtype != torch.bool:  # PyTorch refuses bools only where there is work to do.
        yield Call(make(2, 0), make(0, 3), 1)
    for dims in (1, 3, -1, ([0], [0, 1]), ([0, 0], [0, 0]), ([2], [0])):
        yield Call(make(2, 3), make(2, 3), dims)
    yield Call(make(2), make(2, dtype=torch.int16), 1)


def triple_products(make):
    yield Call(make(2, 3), make(4, 3, 2), make(2, 2), [1, 3], [0], [1, 2], [2, 3])
    yield Call(make(2), make(3), make(2, 3), [1], [0], [], [], 0)
    yield Call(make(2, 3), make(2, 3), make(2, 3), [], [], [], [1], 0)
    yield Call(make(2, 3), make(2), make(3), [], [1], [0], [0, 1], 1)
    yield Call(make(2), make(2), make(2), [], [], [], [0], 1)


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


def exponents(make):
    yield Call(make(2, 3, 3, low=-1, high=1))
    yield Call(make(2, 1, 1))
    yield Call(torch.zeros(2, 3, 3, dtype=make.dtype))
    for shape in ((0, 0), (0, 2, 2), (2, 3), (3,)):
        yield Call(make(*shape))


def compare_exponentials(result, expected, *, call, **_):
    # Rounding A alone moves each element of exp(A) by up to eps * |A| * |exp(A)|, so that no
    # method is accurate in an element that is much smaller than the rest.
    a = call.tensors[0].to(torch.complex128)
    exact = torch.matrix_exp(a)
    reach = torch.linalg.matrix_norm(a, 2) * exact.abs().amax((-2, -1))
    atol = torch.finfo(torch.float32).eps * reach.numpy()[..., None, None]
    assert result.dtype == jax_dtype(expected.dtype)
    error = np.abs(np.asarray(result).astype(complex) - exact.numpy())
    np.testing.assert_array_less(
        error, atol + torch.finfo(expected.dtype).eps * exact.abs().numpy()
    )


TestLinearAlgebra = suite(
    Row("tensordot", contractions, dtypes=(torch.bool, *DTYPES)),
    Row("trilinear", triple_products, dtypes=(torch.int64, torch.float16, torch.float32)),
    Row("cholesky_solve", systems, solve_with_one_triangle, dtypes=DTYPES),
    Row(
        "cholesky_solve_helper",
        matched_systems,
        torch.ops.aten._cholesky_solve_helper,
        dtypes=(torch.float32,),
        differentiable=False,
    ),
    Row(
        "linalg_matrix_exp",
        exponents,
        torch.linalg.matrix_exp,
        dtypes=(torch.int32, torch.float32, torch.complex128),
    ),
    Row("matrix_exp", compare=compare_exponentials, differentiable=False),
)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_contractions_round_once(dtype):
    ones = torch.ones(5000, dtype=dtype)
    check_call(ops.tensordot, torch.tensordot, Call(ones, ones, 1))


def test_tensordot_takes_dims_as_an_array():
    a = jnp.ones((2, 3))
    assert ops.tensordot(a, a, np.array([2])) == 6
    assert ops.tensordot(a, a, np.array([[0], [0]])).shape == (3, 3)


def test_trilinear_of_complex_numbers():
    check_call(ops.trilinear, torch._trilinear, next(triple_products(Maker(torch.complex64))))


def test_trilinear_broadcasts_and_refuses_other_sizes():
    column, matrix = jnp.ones((2, 1)), jnp.ones((2, 3))
    np.testing.assert_array_equal(ops._trilinear(column, matrix, column, [], [], [], [-1]), [3, 3])
    assert_refused(ops.trilinear, column, matrix, matrix.T, [], [], [], [1], match="broadcast")


def test_trilinear_does_not_form_the_whole_product():
    x, weight = jnp.ones((64, 64)), jnp.ones((64, 64, 64))
    function = jax.jit(lambda x, w: ops.trilinear(x, w, x, [1, 3], [0], [1, 2], [2, 3]))
    memory = function.lower(x, weight).compile().memory_analysis()
    assert memory.temp_size_in_bytes <= 3 * weight.nbytes


def test_the_solver_helper_does_not_broadcast():
    right, factors = jnp.ones((2, 1)), jnp.ones((3, 2, 2))
    assert_refused(ops._cholesky_solve_helper, right, factors, False, match="same batch shape")


def relative_errors(results, exact):
    norm = functools.partial(np.linalg.norm, axis=(-2, -1))
    return norm(np.asarray(results) - exact) / norm(exact)


@pytest.mark.parametrize("scale", [1e-4, 0.05, 0.3, 1, 5])
def test_matrix_exp_is_as_accurate_as_pytorch(scale):
    a = scale * np.random.default_rng(0).standard_normal((50, 20, 20), np.float32)
    exact = scipy.linalg.expm(a.astype(float))
    theirs = relative_errors(torch.matrix_exp(torch.tensor(a)), exact)
    assert relative_errors(ops.matrix_exp(a), exact).mean() <= 1.5 * theirs.mean()
    with jax.enable_x64(True):
        assert relative_errors(ops.matrix_exp(a.astype(float)), exact).max() < 1e-13


def test_matrix_exp_of_extreme_matrices_in_one_batch():
    matrices = [
        [[0, 1e7], [0, 0]],
        [[0, 3e38], [0, 0]],
        [[-1e30, 0], [0, 0]],
        [[0.5, 1], [-1, 0]],
        *([[bad, 0], [0, 1]] for bad in (math.nan, math.inf, -math.inf)),
    ]
    batch = torch.tensor(matrices)
    wanted = torch.stack([torch.matrix_exp(matrix.double()).float() for matrix in batch])
    assert_matches(ops.matrix_exp(batch.numpy()), wanted)
    assert_matches(jax.vmap(ops.matrix_exp)(batch.numpy()), wanted)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_matrix_exp_works_in_half_precision(dtype):
    call = Call(torch.ones(2, 2, dtype=dtype))
    assert_matches(ops.matrix_exp(*call.arrays()), torch.matrix_exp(torch.ones(2, 2)).to(dtype))


def test_matrix_exp_gradient_through_many_squarings():
    a = torch.tensor([[0, 1e12], [0, 0]], dtype=torch.float32)
    gradient = jax.jit(jax.grad(lambda a: ops.matrix_exp(a)[0, 1]))(a.numpy())
    np.testing.assert_allclose(gradient, [[5e11, 1], [1e24 / 6, 5e11]], rtol=1e-5)


def test_second_derivative_of_matrix_exp():
    a = Maker(torch.float64)(2, 2)
    wanted = torch.autograd.functional.hessian(lambda a: torch.matrix_exp(a)[0, 1], a)
    with jax.enable_x64(True):
        hessian = jax.jacrev(jax.grad(lambda a: ops.matrix_exp(a)[0, 1]))
        assert_matches(jax.jit(hessian)(a.numpy()), wanted)


@given(st.floats(-50, 50, width=32))
def test_the_exponential_of_a_generator_is_a_rotation(angle):
    cos, sin = math.cos(angle), math.sin(angle)
    rotation = ops.matrix_exp(np.array([[0, -angle], [angle, 0]], np.float32))
    np.testing.assert_allclose(rotation, [[cos, -sin], [sin, cos]], atol=2e-7 * (1 + abs(angle)))
