"""Activation functions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
import torch

from jaxnative import ops
from jaxnative.nn import functional as F
from tests.harness import (
    BATCH,
    KEY,
    Call,
    OpInfo,
    Row,
    assert_refused,
    assert_same_kind,
    check_call,
    check_gradient,
    suite,
)
from tests.ops.pointwise.samples import FLOAT32, TWO_FLOATS

KINKS = [0.0, -0.0, 0.5, -0.5, 1, -1, 3, -3, 6, 20, -20, 1e-3, 80, -80, 1e4, -1e4]
SMOOTH = "logsigmoid mish silu softsign tanhshrink".split()
PIECEWISE = "hardsigmoid hardswish relu relu6 selu".split()
OPTIONS = {
    "celu": [{"alpha": 0.3}, {"alpha": 0}],
    "elu": [{"alpha": 0.3, "inplace": True}],
    "gelu": [{"approximate": "tanh"}],
    "hardshrink": [{"lambd": 3}],
    "hardtanh": [{"min_val": -3, "max_val": 0.5}],
    "leaky_relu": [{"negative_slope": -2}],
    "softplus": [{"beta": 2, "threshold": 1}, {"beta": -0.5, "threshold": 60}],
    "softshrink": [{"lambd": 3}],
}


def activation(name):
    def samples(make):
        yield Call(make(3, 5))
        for options in [{}, *OPTIONS.get(name, ())]:
            yield Call(torch.cat([make.of(KINKS), make(16)]), **options)

    # At 0, softshrink's vector and scalar loops in PyTorch give opposite signs, and its gelu's tail
    # is +0 or -0 by the kernel that the dtype and size select.
    signed = name not in ("softshrink", "gelu")
    return Row(f"nn.functional.{name}", samples, dtypes=TWO_FLOATS, signed_zeros=signed)


def slopes(make):
    yield Call(make(4, 3, 5), make(3))
    yield Call(make.special(), make(1))
    yield Call(make(2, 3), make(1, 1))


def random_slopes(make):
    yield Call(make.of(KINKS), 0.1, 0.3)
    yield Call(make(3, 5), 0.25, 0.25, True)


TestActivations = suite(
    *map(activation, [*SMOOTH, *PIECEWISE, *OPTIONS]),
    Row("elu", lambda make: [Call(make(3, 5), 0.5, 2, 3)], torch.ops.aten.elu, FLOAT32),
    Row("nn.functional.glu", lambda make: [Call(make(3, 8))], dtypes=FLOAT32, symbolic=BATCH),
    Row("nn.functional.prelu", slopes, dtypes=TWO_FLOATS),
    Row(
        "nn.functional.rrelu",
        random_slopes,
        dtypes=TWO_FLOATS,
        opinfo=OpInfo(compare=assert_same_kind, differentiable=False),
    ),
)


@pytest.mark.parametrize("name", [*SMOOTH, *PIECEWISE, *OPTIONS])
def test_values_at_extremes(name):
    """Gradients are left out, since at NaN PyTorch's vector and scalar loops disagree."""
    x = torch.tensor([torch.nan, torch.inf, -torch.inf, 3e38, -3e38, 1e20, -1e20, 1e-30, -1e-30])
    check_call(getattr(F, name), getattr(torch.nn.functional, name), Call(x), signed_zeros=False)


@pytest.mark.optimised
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_in_both_forms(approximate):
    call = Call(torch.linspace(-3, 3, 61), approximate=approximate)
    check_call(F.gelu, torch.nn.functional.gelu, call, tolerance=(1e-6, 1e-6))
    check_gradient(F.gelu, torch.nn.functional.gelu, call, tolerance=(1e-6, 1e-6))
    slope = jax.vmap(jax.grad(functools.partial(F.gelu, approximate=approximate)))
    assert slope(jnp.array([-1e30, 1e30])).tolist() == [0, 1]


def test_gelu_is_exact_by_default():
    assert F.gelu(2.0) == pytest.approx(1.9544997, abs=1e-6)


@pytest.mark.parametrize("name", ["elu", "gelu", "logsigmoid", "mish", "silu", "softplus"])
def test_second_derivatives(name):
    x = torch.tensor([-2.0, 0.0, 0.7])
    ours, theirs = (
        library.vmap(library.grad(library.grad(getattr(functional, name))))
        for library, functional in ((jax, F), (torch.func, torch.nn.functional))
    )
    x = x[::2] if name == "elu" else x  # Its second derivative jumps at 0.
    np.testing.assert_allclose(jax.jit(ours)(x.numpy()), theirs(x), atol=1e-5)


def test_small_slopes_keep_their_digits():
    for function in (F.elu, F.softplus):
        assert jax.grad(function)(-50.0) == pytest.approx(np.exp(-50), rel=1e-6, abs=0)


def test_rrelu_draws_uniform_slopes_and_its_gradient_uses_them():
    x = jnp.concatenate([-jnp.ones(4000), jnp.ones(10)])
    y, slope = jax.jvp(lambda x: F.rrelu(KEY, x, 0.2, 0.6, training=True), [x], [jnp.ones_like(x)])
    assert scipy.stats.kstest(-y[:4000], "uniform", (0.2, 0.4)).pvalue > 0.01
    np.testing.assert_array_equal(y[4000:], 1)
    np.testing.assert_array_equal(slope, abs(y))
    assert_refused(ops.rrelu, None, x, training=True, match="key")
