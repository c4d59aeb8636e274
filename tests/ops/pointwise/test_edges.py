"""Inputs on which plain jax.numpy differs from PyTorch."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from jaxnative import interop, ops
from tests.harness import FLOATS, Call, assert_matches, check_call, check_gradient, x64_for

pytestmark = pytest.mark.optimised

nan, inf = math.nan, math.inf


def t(*values, dtype=None):
    return torch.tensor(values, dtype=dtype)


def cases(*rows):
    return pytest.mark.parametrize(
        ("name", "call"),
        [(name, Call(*args)) for name, *args in rows],
        ids=[row[0] for row in rows],
    )


def bits(tensor):
    """Bytes, with one pattern for every NaN."""
    return torch.where(tensor.isnan(), nan, tensor).view(torch.uint8).tolist()


@cases(
    *((name, t(-0.0, 0.0), t(0.0, -0.0)) for name in ("maximum", "minimum", "fmax", "fmin")),
    ("remainder", t(-4.0, 4.0, -0.0, 7.0), t(2.0, -2.0, 2.0, 0.0)),
    ("nextafter", t(1e-40, 0.0, -0.0, 1e-45), t(0.0, 1.0, 0.0, -1.0)),
    ("threshold", t(nan), 0, 9),
    ("pow", t(-inf, -0.0), 0.5),
    ("pow", t(2, 1, -1, 0, 3), t(-1)),
    ("pow", t(2, 3), t(64)),
    ("pow", t(True), 2),
    ("sub", t(1, dtype=torch.uint8), 300),
    ("sub", t(1, dtype=torch.uint8), torch.tensor(2)),
    ("mul", t(0.001, dtype=torch.float16), 1e5),
    ("div", torch.arange(1.0, 200), 49.0),
    ("div", t(3e38), 3e38),
    ("sigmoid", t(-12, dtype=torch.float16)),
    ("float_power", t(10), 50),
    ("where", t(True), 1.0, 2.0),
)
def test_bit_for_bit(name, call):
    with jax.enable_x64(True):
        actual = interop.to_torch(call.apply_jax(getattr(ops, name), call.arrays()))
    expected = call.apply(getattr(torch, name), call.tensors)
    assert actual.dtype == expected.dtype
    assert (
        bits(actual) == bits(expected) if expected.is_floating_point() else actual.equal(expected)
    )


@cases(
    ("maximum", t(nan, 1.0), t(1.0, 1.0)),
    ("fmax", t(1.0), t(1.0)),
    ("abs", t(0.0)),
    ("abs", t(3 + 4j, 0)),
    ("clamp_min", t(0.0), 0),
    ("clamp_max", t(1.0), 1),
    ("pow", t(0.0, 0.0), t(0.0, 2.0)),
    ("nextafter", t(1.0), t(2.0)),
    ("div", t(1e-20), t(1e-25)),
)
def test_gradients_at_ties_and_zeros(name, call):
    check_gradient(getattr(ops, name), getattr(torch, name), call)


def test_a_clamp_shields_its_input_from_an_infinite_gradient():
    assert jax.grad(lambda x: ops.sqrt(ops.clamp_min(x, 0)))(-1.0) == 0


def test_second_derivatives():
    for name in ("sin", "tanh", "erf", "lgamma", "log2", "sigmoid"):
        expected = torch.func.grad(torch.func.grad(getattr(torch, name)))(torch.tensor(0.7))
        assert_matches(jax.grad(jax.grad(getattr(ops, name)))(jnp.float32(0.7)), expected)


def test_addcmul_does_not_overflow_in_half_precision():
    large = t(300, dtype=torch.float16)
    check_call(ops.addcmul, torch.addcmul, Call(0 * large, large, large, value=0.01))


def test_complex_zero_to_the_power_of_zero():
    for exponent in (t(0j), t(2 + 0j), 0):
        check_call(ops.pow, torch.pow, Call(t(0j), exponent))


@pytest.mark.parametrize("exponent", [0.5, -0.5, 2, 0])
def test_a_traced_exponent_gives_what_a_constant_one_does(exponent):
    x = jnp.array([-inf, -0.0, 0.0, 4.0, -4.0, nan])
    np.testing.assert_array_equal(jax.jit(ops.pow)(x, exponent), ops.pow(x, exponent))


def test_bad_integer_operands_under_jit_give_the_documented_results():
    x, zero = jnp.array([7, -7, 0]), jnp.int32(0)
    assert jax.jit(ops.remainder)(x, zero).tolist() == [-(2**31)] * 3
    for mode in ("trunc", "floor"):
        assert (
            jax.jit(lambda a, b, m=mode: ops.div(a, b, rounding_mode=m))(x, zero).tolist()
            == [-(2**31)] * 3
        )
    assert jax.jit(ops.pow)(jnp.array([2, 1, -1]), -1).tolist() == [-(2**31)] * 3


def test_float16_with_a_complex_number_gives_complex64():
    assert ops.add(jnp.ones(1, jnp.float16), 1j).dtype == jnp.complex64


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@given(data=st.data())
def test_frexp_and_nextafter_are_exact_for_any_bits(dtype, data):
    signed = np.dtype(f"int{8 * dtype.itemsize}")
    x, y = torch.from_numpy(data.draw(hnp.arrays(signed, (2, 16)))).view(dtype)
    with x64_for(dtype):
        a, b = interop.from_torch([x, y])
        (mantissa, exponent), following = interop.to_torch([ops.frexp(a), ops.nextafter(a, b)])
    assert bits(mantissa) == bits(x.frexp().mantissa)
    assert exponent.equal(x.frexp().exponent)
    assert bits(following) == bits(torch.nextafter(x, y))


def test_frexp_of_subnormals():
    assert ops.frexp(np.float32([1e-40])) == (np.float32(0.54444885), -132)
    assert ops.frexp(np.float16([1e-6])) == (0.53125, -19)
    with jax.enable_x64(True):
        assert ops.frexp(np.float64([5e-324])) == (0.5, -1073)


def test_arithmetic_flushes_subnormals():
    assert ops.sub(np.float32([2e-38]), 1.5e-38).view(jnp.int32) == 0
    assert ops.exp(-100.0).view(jnp.int32) == 0
    assert ops.log(np.float32([1e-40])) == -inf
