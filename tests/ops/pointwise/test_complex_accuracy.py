"""Complex functions near 0, near overflow, at their poles and on both sides of their cuts."""

import jax
import numpy as np
import pytest
import torch

from jaxnative import ops

pytestmark = pytest.mark.optimised

NAMES = (
    "abs acos acosh angle asin asinh atan atanh cos cosh exp expm1 log log10 log1p log2 "
    "reciprocal rsqrt sgn sin sinh sqrt square tan tanh"
).split()
PARTS = (np.real, np.imag)
SIZES = [0, 1e-30, 1e-20, 1e-10, 1e-6, 1e-3, 0.5, 0.9999, 1, 1.0001, np.pi / 2, 3, np.pi, 10, 40]
SIZES += [50, 88, 89, 89.4, 100, 1e4, 1e10, 1e19, 1e20, 1e30, 2e38, 3.3e38]


def plane(sizes, dtype=np.complex64):
    parts = np.concatenate([sizes, np.negative(np.float64(sizes))])
    z = np.empty((len(parts), len(parts)), dtype)
    z.real, z.imag = parts[:, None], parts
    return z.ravel()


def is_near(actual, exact, rtol):
    """Within ``rtol`` of the magnitude, or part by part where that is out of range."""
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        near = np.abs(actual - exact) <= rtol * np.abs(exact) + 3 * np.finfo(actual.dtype).tiny
        parts = [np.isclose(p(actual), p(rounded), rtol, 0) | np.isnan(p(exact)) for p in PARTS]
    return np.where(np.isfinite(rounded), near, parts[0] & parts[1])


def check(name, *operands, rtol=2e-6):
    """Each element must be near complex128's, or else near PyTorch's own."""
    tensors, oracle = [torch.from_numpy(z) for z in operands], getattr(torch, name)
    exact, own = oracle(*(t.cdouble() for t in tensors)).numpy(), oracle(*tensors).numpy()
    actual = np.asarray(getattr(ops, name)(*operands))
    wrong = ~(is_near(actual, exact, rtol) | is_near(actual, own, rtol))
    if name in ("div", "reciprocal"):  # The direction of the infinity at a pole means nothing.
        wrong &= (operands[-1] != 0) | ~np.isinf(actual)
    assert not wrong.any(), [x[wrong][:4] for x in (*operands, actual, exact)]


@pytest.mark.parametrize("name", NAMES)
def test_the_whole_plane(name):
    z = plane(SIZES)
    # Beside 1, the real part of PyTorch's acos is lost in the rounding of pi / 2 - asin.
    check(name, z[(z.real != 1) | (abs(z.imag) > 1e-25)] if name == "acos" else z)


@pytest.mark.parametrize("name", ["exp2", "sigmoid", "sinc"])
def test_functions_that_magnify_the_rounding_of_their_argument(name):
    check(name, plane([0, 1e-30, 1e-10, 1e-6, 1e-3, 0.5, 1.25, 3.5, 10.25, 27.5]), rtol=1e-5)


@pytest.mark.parametrize("name", ["div", "logaddexp", "mul"])
def test_pairs(name):
    z = plane([0, 1e-18, 1e-6, 0.5, 1, 3, 89, 1e18])
    check(name, z, np.random.default_rng(0).permutation(z))


@pytest.mark.parametrize("name", "cos cosh sin sinh tan tanh".split())
def test_complex128_near_zero_and_overflow(name):
    with jax.enable_x64(True):
        check(name, plane([0, 1e-200, 1e-10, 1, 30, 41, 709, 710.2], np.complex128), rtol=1e-13)


def test_small_and_large_values():
    np.testing.assert_allclose(ops.sinh(np.complex64([1e-6, 1e-10])), [1e-6, 1e-10], 1e-6)
    assert ops.expm1(89 + 1e-30j).imag == pytest.approx(4.4896128e8, rel=1e-6)
    assert ops.sin(89j) == pytest.approx(2.2448064e38j, rel=1e-6)
