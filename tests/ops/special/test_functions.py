"""``jaxnative.special``, against PyTorch, and in the tails against mpmath."""

import math

import jax
import mpmath
import numpy as np
import pytest
import torch

from jaxnative import special
from jaxnative._core.missing import why_not_offered
from tests.harness import Call, Maker, OpInfo, Row, check_gradient, suite
from tests.harness.values import add_value, in_programs
from tests.ops.pointwise.samples import FLOAT32, edges
from tests.ops.pointwise.test_special import polygamma_reference

inf, nan = math.inf, math.nan


def finite(make):
    """At an infinity PyTorch's value or gradient is NaN. ``test_limits`` has those."""
    yield Call(make(3, 5))
    yield Call(make.of([0, -0.0, 1e-30, 1e-3, -1, 7.9, 8.1, -8.5, 9.3, 80]))


def weights_and_chances(make):
    yield Call(make(3, 5), make(3, 5, low=-0.9))
    yield Call(make.special()[:, None], make.special())


def exponents_and_shifts(make):
    yield Call(make(3, 5, low=1.5), make(3, 5, low=0.5))
    shifts = make.of([-inf, -1000.25, -2.75, -1, 0, 0.5, 1, 2, 1e30, nan])
    yield Call(make.of([0.5, 1, 1.5, 2, 3, 50, nan])[:, None], shifts)
    yield Call(2, make(3, low=0.5))
    yield Call(2, 3)


TestSpecial = suite(
    *(Row(f"special.{name}", edges, dtypes=FLOAT32) for name in "entr i0e ndtr ndtri".split()),
    *(Row(f"special.{name}", finite, dtypes=FLOAT32) for name in ("erfcx", "log_ndtr")),
    # These are odd functions, but at -0 PyTorch's are +0.
    *(Row(f"special.{name}", finite, dtypes=FLOAT32, signed_zeros=False) for name in ("i1", "i1e")),
    Row("special.xlog1py", weights_and_chances, dtypes=FLOAT32),
    # PyTorch has no gradient in the exponent. Both gradients are tested below.
    Row("special.zeta", exponents_and_shifts, dtypes=FLOAT32, differentiable=False),
    Row(
        "special.polygamma",
        lambda make: [Call(make(3, low=0.5), 2)],
        polygamma_reference,
        FLOAT32,
        opinfo=OpInfo(reference=polygamma_reference),
        adapter=lambda op, x, n: op(n, x),
    ),
)


def test_every_function_of_pytorch_is_offered_or_excluded():
    assert set(special.__all__) == {n for n in torch.special.__all__ if not why_not_offered(n)}
    with pytest.raises(AttributeError, match="Bessel, Airy and orthogonal polynomial"):
        special.bessel_j0  # noqa: B018


def test_each_alias_computes_what_pytorchs_does():
    x, y = Maker(torch.float32)(2, 4, low=0.6, high=0.9)
    unary = "digamma erf erfc erfinv exp2 expit expm1 gammaln i0 log1p psi sinc".split()
    calls = {
        **dict.fromkeys(unary, Call(x)),
        **dict.fromkeys(["gammainc", "gammaincc", "xlogy"], Call(x, y)),
        **dict.fromkeys(["log_softmax", "logsumexp", "softmax"], Call(x, dim=0)),
        "logit": Call(x, eps=0.25),
        "multigammaln": Call(x, p=2),
        "round": Call(x, decimals=1),
    }
    in_programs([(add_value, Row(f"special.{n}"), call, x.dtype) for n, call in calls.items()])


def value_and_slope(function, x):
    return jax.jit(jax.vmap(jax.value_and_grad(function)))(x)


def test_limits():
    x = np.float32([-inf, inf, nan])
    for function, values, slopes in [
        (special.erfcx, [inf, 0, nan], [-inf, 0, nan]),
        (special.log_ndtr, [-inf, 0, nan], [inf, 0, nan]),
        (special.i0, [inf, inf, nan], [-inf, inf, nan]),
        (special.i1, [-inf, inf, nan], [inf, inf, nan]),
        (special.i1e, [0, 0, nan], [0, 0, 0.5]),
    ]:
        np.testing.assert_array_equal(value_and_slope(function, x), [values, slopes])
    s, q = np.float32([[inf, inf, inf, 1e30, 2], [0.5, 1, 2, 2, inf]])
    np.testing.assert_array_equal(special.zeta(s, q), [inf, 1, 0, 0, 0])


TAILS = {
    "erfcx": (
        lambda x: mpmath.exp(x * x) * mpmath.erfc(x),
        [-9, -5.3, 0.1, 3, 7.9, 8.1, 9.3, 24.9, 25.1, 26.6, 1e3, 1e8],
    ),
    "log_ndtr": (lambda x: mpmath.log(mpmath.ncdf(x)), [-1e6, -300, -13.2, -11, -1, 0, 0.5, 3, 6]),
    "ndtr": (mpmath.ncdf, [-8, -5, 0.3, 4]),
    "i1": (lambda x: mpmath.besseli(1, x), [-91, 1e-20, 0.01, 8, 91]),
}


@pytest.mark.parametrize("name", TAILS)
def test_relative_accuracy_in_the_tails(name, exhaustive):
    """The slope of ``erfcx`` near the seam is a difference of terms 100 to 1,000 times as large."""
    exact, points = TAILS[name]
    for dtype, rtol in [("float32", 5e-6), ("float64", 1e-12)][: 1 + exhaustive]:
        x = np.array(points, dtype)
        with mpmath.workdps(60):
            pairs = [list(map(float, mpmath.diffs(exact, mpmath.mpf(float(p)), 1))) for p in x]
        with jax.enable_x64(dtype == "float64"):
            values, slopes = value_and_slope(getattr(special, name), x)
        np.testing.assert_allclose(values, np.array(pairs)[:, 0], rtol)
        np.testing.assert_allclose(slopes, np.array(pairs)[:, 1], 10 * rtol)


def test_log_ndtr_has_a_second_derivative_on_both_sides():
    curvature = jax.jit(jax.vmap(jax.grad(jax.grad(special.log_ndtr))))(np.float32([-1e3, 0, 50]))
    np.testing.assert_allclose(curvature, [-1, -2 / math.pi, 0], 1e-5)


def test_zeta_over_its_range(exhaustive):
    s, q = np.meshgrid([1.001, 1.5, 2, 3, 7, 30, 1000], [1e-3, 0.9, 1, 5, 300, 1e9, 1e30, -300.25])
    for dtype, rtol in [("float32", 2e-6), ("float64", 1e-12)][: 1 + exhaustive]:
        pair = s.astype(dtype), q.astype(dtype)
        exact = torch.special.zeta(*(torch.from_numpy(x).double() for x in pair))
        exact = exact.to(getattr(torch, dtype)).numpy()
        with jax.enable_x64(dtype == "float64"):
            np.testing.assert_allclose(special.zeta(*pair), exact, rtol, np.finfo(dtype).tiny)


def test_zeta_has_a_gradient_in_both_arguments():
    s, q = Maker(torch.float32)(2, 6, low=1.25)
    check_gradient(special.zeta, torch.special.zeta, Call(s, q.clone().requires_grad_()))
    exact = [float(mpmath.zeta(*pair, 1)) for pair in zip(s.tolist(), q.tolist(), strict=True)]
    slopes = jax.jit(jax.vmap(jax.grad(special.zeta)))(s.numpy(), q.numpy())
    np.testing.assert_allclose(slopes, exact, 1e-5)
