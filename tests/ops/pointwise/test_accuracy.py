"""float32 elementary functions lie within 4 ulp of the float64 answer, over their whole range."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import ops

pytestmark = pytest.mark.optimised

NAMES = (
    "acos acosh asin asinh atan atanh cos cosh erf erfc erfinv exp exp2 expm1 lgamma log log10 "
    "log1p log2 reciprocal rsqrt sigmoid sin sinh sqrt tan tanh"
).split()
TINY = np.finfo(np.float32).tiny


def neighbours(values):
    bits = np.float32(values).view(np.int32)
    return (bits[:, None] + np.arange(-3, 4, dtype=np.int32)).ravel().view(np.float32)


@functools.cache
def points(stride):
    """Every ``stride``-th float, with even grids, and the floats beside zeros, poles and seams."""
    parts = [
        np.arange(TINY.view(np.int32), 0x7F800000, stride, dtype=np.int32).view(np.float32),
        *(np.linspace(0, end, 100_001, dtype=np.float32)[1:] for end in (1, 10, 100)),
        neighbours(np.arange(1, 2000) * np.pi / 4),
        neighbours(np.arange(1, 400) / 8),
        neighbours(np.log([TINY, np.finfo(np.float32).max])),
        # Of all floats, these two lie nearest to a multiple of pi / 2.
        neighbours([16367173 * 2.0**72, 10741887 * 2.0**11]),
    ]
    return np.concatenate([*parts, *(-part for part in parts)])


def ulps(name, x, *others):
    exact = getattr(torch, name)(*(torch.from_numpy(a).double() for a in (x, *others))).numpy()
    actual = np.asarray(getattr(ops, name)(x, *others), np.float64)
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float32)
        size = np.abs(rounded)
        if name == "lgamma":  # Among its zeros on the negative axis, the error is absolute.
            size = np.where(x < -2, np.maximum(size, 1), size)
        error = np.abs(actual - exact) / np.spacing(size)
    same = (actual == rounded) | (np.isnan(actual) & np.isnan(exact))
    flushed = (actual == 0) & (np.abs(exact) < TINY * (1 + 1e-6))
    return np.where(same | flushed, 0, np.nan_to_num(error, nan=np.inf))


@pytest.mark.parametrize("name", NAMES)
def test_within_4_ulp(name, exhaustive):
    x = points(251 if exhaustive else 10007)
    errors = ulps(name, x)
    assert errors.max() <= 4, f"{errors.max():.2f} ulp at {x[errors.argmax()]!r}"


def test_the_branch_for_other_platforms_is_nearly_as_accurate(default_platform_branch):
    x = points(10007)
    x = x[np.abs(x) > 4 * TINY]  # XLA's asin halves its argument.
    for name in sorted(set(NAMES) - {"lgamma"}):
        assert ulps(name, x).max() <= 6, name
    assert ops.log2(2.0 ** np.arange(-126, 128)).tolist() == list(range(-126, 128))
    assert ops.exp2(np.arange(-126, 128)).tolist() == [2.0**n for n in range(-126, 128)]
    # Beside its zeros, the error of XLA's lgamma is absolute.
    x = np.linspace(0.01, 100, 10_000, dtype=np.float32)
    np.testing.assert_allclose(ops.lgamma(x), torch.from_numpy(x).double().lgamma(), 2e-6, 2e-6)
    assert ops.lgamma(jnp.array([1.0, 2.0])).tolist() == [0, 0]


def test_atan2_is_within_4_ulp():
    x = points(100_003)
    assert ulps("atan2", x, np.random.default_rng(0).permutation(x)).max() <= 4


@pytest.mark.parametrize("name", NAMES)
def test_zeros_keep_their_sign(name):
    zeros = np.float32([0.0, -0.0])
    expected = getattr(torch, name)(torch.from_numpy(zeros)).numpy()
    signs = np.signbit(getattr(ops, name)(zeros)) == np.signbit(expected)
    assert (signs | np.isnan(expected)).all()


def test_pow_is_within_4_ulp_and_exact_where_it_can_be():
    random = np.random.default_rng(0)
    bases = np.float32([np.exp2(random.uniform(-r, r, 100_000)) for r in (1e-4, 1, 126)]).ravel()
    bases[bases == 1] = 2
    # The results span every binade, and go a little out of range.
    exponents = np.float32(random.uniform(-130, 130, bases.size) / np.log2(np.float64(bases)))
    assert ulps("pow", bases, exponents).max() <= 4

    bases, exponents = np.mgrid[-5000:5000, -3:27].reshape(2, -1).astype(np.float32)
    with np.errstate(all="ignore"):
        exact = np.float64(bases) ** exponents
        held = exact == np.float32(exact)
    np.testing.assert_array_equal(np.asarray(ops.pow(bases, exponents))[held], exact[held])


def test_pow_at_the_edges_is_that_of_c():
    edges = np.float32([0, TINY, 0.5, 1 - 2**-24, 1, 2, 3, 128, 2**24 - 1, 3e38, np.inf, np.nan])
    # They are repeated to reach the kernel for long arrays.
    bases, exponents = np.reshape(np.meshgrid(*[np.r_[edges, -edges]] * 2), (2, -1)).repeat(8, 1)
    assert ulps("pow", bases, exponents).max() <= 4
    expected = torch.pow(torch.tensor(bases), torch.tensor(exponents)).numpy()
    signs = np.signbit(ops.pow(bases, exponents)) == np.signbit(expected)
    assert (signs | np.isnan(expected)).all()


def test_exact_values():
    assert ops.lgamma(jnp.array([1.0, 2.0, -jnp.inf])).tolist() == [0, 0, np.inf]
    assert ops.tanh(8.0) == np.float32(0.99999976)
    assert ops.erf(3.8) == np.float32(0.99999994)
    assert ops.cosh(89.0) == pytest.approx(2.2448064e38, rel=2.4e-7)
    assert ops.log2(2.0 ** np.arange(-126, 128)).tolist() == list(range(-126, 128))
    assert ops.exp2(np.arange(-126, 128)).tolist() == [2.0**n for n in range(-126, 128)]
    assert ops.log10(10.0 ** np.arange(-37, 39)).tolist() == list(range(-37, 39))
