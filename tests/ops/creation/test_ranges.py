"""Evenly spaced numbers, against PyTorch."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from jaxnative import ops
from tests.harness import (
    FREE,
    Call,
    OpInfo,
    Row,
    assert_refused,
    check_call,
    suite,
)


def rounded_once(oracle):
    """PyTorch rounds the ends and the step to half precision too."""

    def reference(*args, dtype=None, **kwargs):
        if dtype not in (torch.float16, torch.bfloat16):
            return oracle(*args, dtype=dtype, **kwargs)
        return oracle(*args, dtype=torch.float32, **kwargs).to(dtype)

    return reference


def counts(make):
    yield Call(1, 2.5, 0.25)
    yield Call(end=3)
    yield Call(0.5, 5.5, 2.5, dtype=torch.int32)
    yield Call(0.5, 4.5, 2, dtype=torch.int64)
    yield Call(250, 260, dtype=torch.uint8)
    yield Call(2**31 - 1, -(2**31), 1 - 2**31, dtype=torch.int32)
    yield Call(-3e38, 3e38, 1.1e38)
    yield Call(0, 1, math.nan)
    yield Call(0, 1j)
    yield Call(3, dtype=torch.bool)


def ends(make):
    yield Call(make(), make(), 6)
    yield Call(0.5j, 1, 3)
    yield Call(0.5j, 1, 3, dtype=torch.float32)
    yield Call(-30, 30, 8)
    yield Call(1, math.inf, 1)
    yield Call(0, 1, 3, dtype=torch.bool)


def spaced(name):
    return Row(
        name,
        ends,
        dtypes=(torch.float32,),
        differentiable=False,
        opinfo=OpInfo(reference=rounded_once(getattr(torch, name))),
        symbolic=lambda make: Call(0, 2, FREE),
    )


TestRanges = suite(
    Row(
        "arange",
        counts,
        dtypes=(torch.float32,),
        differentiable=False,
        symbolic=lambda make: Call(1, FREE, 2, dtype=torch.float32),
    ),
    spaced("linspace"),
    spaced("logspace"),
)


@given(
    st.integers(-1000, 1000), st.integers(1, 999), st.integers(-25, 25), st.sampled_from([1, -1])
)
def test_arange_rounds_each_element_once(start, step, exponent, sign):
    start, step = start * 10.0**exponent, sign * step * 10.0 ** (exponent - 1)
    exact = start + np.arange(500) * step
    result = ops.arange(start, start + 499.5 * step, step)
    np.testing.assert_allclose(result, exact, rtol=6.1e-8, atol=abs(step) * 1e-9)


def test_arange_holds_the_tenths():
    np.testing.assert_array_equal(ops.arange(0, 1, 0.1), np.float32(np.arange(10) / 10))


def test_arange_refuses_a_traced_bound_and_what_needs_x64():
    with pytest.raises(TypeError, match="arange: end must be known at trace time"):
        jax.jit(ops.arange)(3)
    assert_refused(ops.arange, 2**31 - 1, 2**31 + 1, match="2147483648, which does not fit int32")
    assert ops.arange(jnp.array(2)).tolist() == [0, 1]


def test_linspace_keeps_its_ends_at_any_size():
    for start, end in [(0.1, 0.7), (-3e38, 3e38), (1e-30, 1e30)]:
        for steps in (2, 50):
            result = np.asarray(ops.linspace(start, end, steps))
            assert (result[0], result[-1]) == (np.float32(start), np.float32(end))
            assert (result[1:] > result[:-1]).all()
    check_call(ops.linspace, torch.linspace, Call(0, 2**31 - 1, 50, dtype=torch.int32))


def test_the_ends_and_the_base_have_gradients():
    for op, plain, numbers in [
        (ops.linspace, jnp.linspace, (0.5, 2.0)),
        (ops.logspace, lambda a, b, n, base: base ** jnp.linspace(a, b, n), (0.5, 2.0, 3.0)),
    ]:
        got, want = (
            jax.jit(jax.jacrev(lambda x, f=f: f(x[0], x[1], 5, *x[2:])))(jnp.array(numbers))
            for f in (op, plain)
        )
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)
