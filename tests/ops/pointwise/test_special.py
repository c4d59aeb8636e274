"""Special functions."""

import math

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.special
import torch

from jaxnative import ops
from tests.harness import (
    Call,
    Maker,
    OpInfo,
    Row,
    assert_refused,
    check_call,
    check_gradient,
    suite,
)
from tests.ops.pointwise.samples import FLOAT32, edges


def polygamma_reference(input, n):
    """PyTorch's trigamma is finite at its poles, and loses digits near them."""
    return (
        torch.special.zeta(2, input.double()).to(torch.polygamma(1, input).dtype)
        if n == 1
        else torch.polygamma(n, input)
    )


def off_the_poles(make):
    yield Call(make(3, 5, low=0.1))
    yield Call(make.of([1e-3, 0.5, 1, 1.4616, 100, 1e10, -0.5, -2.25, -40.5, math.nan]))


def bounded(make):
    yield Call(make(3, 5))
    yield Call(make.of([0, -0.0, 1e-3, 8, -8.5, 80, 200, math.nan]))


def shapes_and_points(make):
    yield Call(make(3, 5, low=0.5), make(3, 5, low=0.5))
    values = make.of([0, 1e-3, 1, 30, 1e30, math.inf, -1])
    yield Call(values[:, None], values)
    yield Call(make.of([math.nan, 1]), make.of([1, math.nan]))


TestSpecial = suite(
    Row("digamma", off_the_poles, dtypes=FLOAT32),
    Row(
        "polygamma", opinfo=OpInfo(reference=polygamma_reference), adapter=lambda op, x, n: op(n, x)
    ),
    Row(
        "polygamma_",
        lambda make: [Call(make(3, 5, low=1), 2)],
        torch.Tensor.polygamma_,
        (torch.float32, torch.int32),
    ),
    Row("mvlgamma", lambda make: [Call(make(3, 5, low=2), 3), Call(make(2), 0)], dtypes=FLOAT32),
    # The slope, exp(y**2), multiplies the rounding of y by 2 * y**2.
    Row("erfinv", edges, dtypes=FLOAT32, gradient_tolerance={torch.float32: (3e-6, 1e-5)}),
    Row("i0", bounded, dtypes=FLOAT32),
    *(
        Row(name, shapes_and_points, dtypes=FLOAT32, differentiable=False)
        for name in ("igamma", "igammac")
    ),
)

PRECISIONS = pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-5), ("float64", 1e-12)])


@PRECISIONS
@pytest.mark.parametrize("n", [0, 1, 2, 5, 30])
def test_polygamma_far_from_zero_and_at_high_orders(n, dtype, rtol):
    x = np.array([0.75, 5, 13.5, 90, -0.25, -12.75, -300.125], dtype)
    with mpmath.workdps(30):
        exact = np.array([float(mpmath.polygamma(n, float(each))) for each in x])
    with jax.enable_x64(dtype == "float64"), np.errstate(over="ignore"):
        np.testing.assert_allclose(ops.polygamma(n, x), exact.astype(dtype), rtol)


def test_digamma_on_other_platforms(default_platform_branch):
    x = Maker(torch.float32).special()
    check_call(ops.digamma, torch.digamma, Call(x))


def test_poles_and_limits():
    x = jnp.array([0.0, -0.0, -3.0, -1e30, jnp.inf, -jnp.inf])
    inf, nan = math.inf, math.nan
    np.testing.assert_array_equal(ops.digamma(x), [-inf, inf, nan, nan, inf, nan])
    np.testing.assert_array_equal(ops.polygamma(1, x), [inf] * 4 + [0, nan])
    np.testing.assert_array_equal(ops.polygamma(2, x), [-inf] * 4 + [0, nan])
    np.testing.assert_allclose(ops.i0(jnp.array([-inf, 91])), [inf, scipy.special.i0(91.0)], 1e-6)
    assert_refused(ops.polygamma, -1, x)


@PRECISIONS
@pytest.mark.parametrize(
    ("name", "exact"), [("igamma", scipy.special.gammainc), ("igammac", scipy.special.gammaincc)]
)
def test_incomplete_gamma_about_the_peak_of_any_shape(name, exact, dtype, rtol):
    a = np.array([0.01, 0.5, 3, 11.9, 12, 25, 300, 1e4, 1e7, 1e12], dtype)[:, None]
    x = np.abs(a + np.sqrt(a) * np.linspace(-4, 4, 33, dtype=dtype))
    with jax.enable_x64(dtype == "float64"):
        np.testing.assert_allclose(
            getattr(ops, name)(a, x), exact(np.float64(a), np.float64(x)), rtol
        )


@pytest.mark.parametrize("name", ["igamma", "igammac"])
def test_incomplete_gamma_has_a_gradient_in_both_arguments(name):
    a, x = Maker(torch.float32)(2, 6, low=0.5)
    function, oracle = getattr(ops, name), getattr(torch, name)
    check_gradient(function, oracle, Call(a, x.clone().requires_grad_()))
    slope = (oracle(a.double() + 1e-6, x.double()) - oracle(a.double() - 1e-6, x.double())) / 2e-6
    np.testing.assert_allclose(
        jax.jit(jax.vmap(jax.grad(function)))(a.numpy(), x.numpy()), slope, 1e-4
    )
