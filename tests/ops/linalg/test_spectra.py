"""Eigenvalues and singular values against PyTorch. Vectors are checked by what they rebuild."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import linalg, ops
from tests.harness import Call, Maker, OpInfo, assert_matches, check_call, suite
from tests.ops.linalg.matrices import definite, row

NAN = torch.full((2, 2), math.nan)


def projections(left, right):
    """The outer product of each column of ``left`` with its row of ``right``: free of phase."""
    return left.mT[..., None] * right[..., None, :]


def hermitian_parts(result):
    values, vectors = result.eigenvalues, result.eigenvectors
    return values, projections(vectors, vectors.conj().mT)


def singular_parts(result):
    u, s, vh, count = result.U, result.S, result.Vh, result.S.shape[-1]
    return s, projections(u[..., :count], vh[..., :count, :])


def in_order(values, *others):
    """The values and the arrays that have an item for each, by a key that parts conjugates."""
    key = values.real + 0.37 * values.imag
    ranks = (key[..., None, :] < key[..., None]).sum(-1)
    size = values.shape[-1]
    if torch.is_tensor(values):
        order = (ranks[..., None, :] == torch.arange(size)[:, None]).to(values.dtype)
    else:
        order = jax.nn.one_hot(ranks, size, dtype=values.dtype, axis=-2)
    return [order @ x for x in (values[..., None], *others)]


def general_parts(result):
    vectors = result.eigenvectors
    outer = projections(vectors, vectors.conj().mT)
    return in_order(result.eigenvalues, outer.reshape(*vectors.shape[:-1], vectors.shape[-1] ** 2))


def squares(make):
    yield Call(definite(make, 2) + make.of([[0, 5, 0], [-5, 0, 0], [0, 0, 0]]))
    yield Call(make(0, 0))
    yield Call(make(2, 3))


def triangles(make):
    yield Call(definite(make, 2), "u")
    yield Call(definite(make), "both")
    yield Call(make(2, 3))


def rectangles(make):
    yield Call(make(2, 4, 3))
    yield Call(NAN)
    yield Call(make(3))


def thin_too(make):
    yield from rectangles(make)
    yield Call(make(2, 3), False)


def free_of_phase(name, samples, invariants, **fields):
    # A vector moves by the rounding error over the gap to the next value, and its gradient by
    # that over the gap again. The table's gaps are about 0.05.
    loose = dict.fromkeys((torch.float32, torch.complex64), (1e-3, 2e-3))
    return row(name, samples, invariants=invariants, opinfo=OpInfo(tolerance=loose), **fields)


# JAX has no eig for TPU, and does not export the one for CUDA.
ON_CPU = {"platforms": ("cpu",)}

TestSpectra = suite(
    free_of_phase("linalg.eig", squares, general_parts, **ON_CPU),
    free_of_phase("linalg.eigvals", squares, in_order, **ON_CPU),
    free_of_phase("linalg.eigh", triangles, hermitian_parts),
    row("linalg.eigvalsh", triangles),
    free_of_phase("linalg.svd", thin_too, singular_parts),
    row("linalg.svdvals", rectangles),
    row(
        "_linalg_eigh",
        lambda make: [Call(definite(make, 2), "L", False)],
        torch._linalg_eigh,
        differentiable=False,
    ),
    row(
        "_linalg_svd",
        lambda make: [Call(make(2, 4, 3), compute_uv=False)],
        torch._linalg_svd,
        differentiable=False,
    ),
)


def test_the_full_vectors_are_orthonormal():
    a = Maker(torch.complex64)(2, 2, 5).numpy()
    u, s, vh = map(np.asarray, linalg.svd(a))
    np.testing.assert_allclose((u * s[:, None]) @ vh[:, :2], a, atol=1e-5)
    np.testing.assert_allclose(vh @ vh.conj().mT, [np.eye(5)] * 2, atol=1e-6)


@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_equal_values_have_a_gradient(name):
    def total(a):
        return getattr(linalg, name)(a)[name == "svd"].sum()

    np.testing.assert_allclose(jax.jit(jax.grad(total))(jnp.eye(3)), np.eye(3), atol=1e-6)


@pytest.mark.parametrize("name", ["eig", "eigh", "svd"])
def test_the_gradient_of_a_vector_scales_with_a_huge_matrix(name):
    def loss(a):
        return jnp.sum(jnp.abs(getattr(linalg, name)(a)[name != "svd"]) ** 4)

    a, gradient = definite(Maker(torch.float32)).numpy(), jax.jit(jax.grad(loss))
    np.testing.assert_allclose(1e25 * gradient(1e25 * a), gradient(a), atol=1e-5, equal_nan=False)


@pytest.mark.parametrize(("dtype", "far"), [(np.float32, 1e37), (np.complex128, 1e300)])
def test_eigenvalues_scale_with_a_huge_or_tiny_matrix(dtype, far):
    scales = np.array([0, 1, far, 1 / far, far**0.33, far**-0.34])[:, None]
    batch = (scales[..., None] * [[2, 1], [2, 3]]).astype(dtype)
    with jax.enable_x64(dtype == np.complex128):
        for values in (linalg.eigvals(batch), linalg.eig(batch).eigenvalues):
            np.testing.assert_allclose(np.sort(np.asarray(values)), scales * [1, 4], rtol=1e-6)


def test_second_derivative_of_an_eigenvalue():
    a = definite(Maker(torch.float32), size=2)
    wanted = torch.autograd.functional.hessian(lambda a: torch.linalg.eigvalsh(a + a.T)[0], a)
    assert_matches(jax.jit(jax.hessian(lambda a: linalg.eigvalsh(a + a.T)[0]))(a.numpy()), wanted)


def test_nan_in_the_triangle_that_is_not_read_is_ignored():
    call = Call(torch.tensor([[[1, math.nan], [2, 3]], [[1, 2], [math.nan, 3]]]))
    check_call(linalg.eigvalsh, torch.linalg.eigvalsh, call)


def test_the_name_of_a_cuda_driver_is_taken():
    assert ops.linalg_svdvals(jnp.eye(2), driver="gesvdj").tolist() == [1, 1]
    with pytest.raises(ValueError, match="driver must be one of"):
        ops.linalg_svdvals(jnp.eye(2), driver="fast")
