"""Functions of square matrices against PyTorch."""

import functools
import math

import jax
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
    jax_dtype,
    suite,
)
from tests.ops.linalg.sums import SUMS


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


def powers(make):
    a = make(2, 3, 3, low=-0.5, high=0.5) + torch.eye(3)
    yield from (Call(a, n) for n in (5, -3, 0))
    yield Call(make(2, 2, dtype=torch.int32), 6)
    yield Call(make(2, 2, dtype=torch.int32), -1)
    yield Call(torch.ones(2, 2), -1)
    yield Call(make(2, 3), 0)


TestMatrixFunctions = suite(
    Row("matrix_power", powers, dtypes=(torch.float32,), opinfo="linalg.matrix_power", **SUMS),
    Row(
        "linalg_matrix_exp",
        exponents,
        torch.linalg.matrix_exp,
        dtypes=(torch.int32, torch.float32, torch.complex128),
    ),
    Row("matrix_exp", compare=compare_exponentials, differentiable=False),
)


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
