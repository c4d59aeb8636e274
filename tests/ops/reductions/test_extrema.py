"""The largest and smallest elements against PyTorch."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxnative import ops
from tests.harness import (
    ALL_DTYPES,
    Call,
    Maker,
    OpInfo,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    check_gradient,
    suite,
)

NAN, INF = math.nan, math.inf
LARGE = 20_000
"""Past the sizes at which the kernels, and XLA's own reductions, change their method."""
SOME_DTYPES = (torch.bool, torch.int32, torch.float16, torch.float32, torch.complex64)


def extrema(make):
    yield Call(make(3, 4), 1)
    yield Call(make(3, 4))
    yield Call(make(3, 1), make(4))
    yield Call(make(3), other=make(3))
    yield Call(make(2, 3, 4), -2, True)
    yield Call(make.of([1, 3, 3, 1]))
    yield Call(make.of([1, 3, 3, 1]), dim=0)
    yield Call(make.special())
    yield Call(torch.stack([make.special(), make.special().roll(3)]), 0)
    yield Call(make(), 0, True)
    yield Call(make(0, 2), 1)
    yield Call(make(0, 2), 0)
    yield Call(make(0))
    yield Call(make(3), keepdim=True)
    yield Call(make(1001, 3).round() if make.is_float else make(1001, 3), 0)


def with_ties_and_nan(make):
    yield Call(make(3, 4), dim=1)
    yield Call(make.of([[1, 3, 3, 1], [2, NAN, 0, NAN], [INF, -INF, 0, INF]]), dim=-1, keepdim=True)
    yield Call(make.of([[1, 3], [3, 1]]), keepdim=True)


# PyTorch's limit on dimensions is its own, and an out form casts.
LIMITS = OpInfo(inapplicable_errors=["up to 64 dims", "but got double"])
FLOAT = (torch.float32,)

TestExtrema = suite(
    *(
        Row(name, with_ties_and_nan, dtypes=FLOAT, opinfo=LIMITS)
        for name in ("amax", "amin", "aminmax")
    ),
    *(
        Row(name, with_ties_and_nan, dtypes=FLOAT, differentiable=False)
        for name in ("argmax", "argmin")
    ),
    Row("max", extrema, dtypes=SOME_DTYPES),
    Row("min", lambda make: list(extrema(make))[:3], dtypes=(torch.uint8, torch.float32)),
)


def test_a_bool_is_not_a_dim():
    assert_refused(ops.max, jnp.ones((2, 2)), True, match="dim must be of type int")


def test_a_traced_dim_is_not_taken_for_other():
    with pytest.raises(TypeError, match="max: dim must be known at trace time"):
        jax.jit(ops.max)(jnp.ones((2, 2)), 1)


@pytest.mark.usefixtures("default_platform_branch")
def test_the_code_for_accelerators():
    x = Maker(torch.float32)(3, LARGE).round()
    x[0, 7], x[1, -1] = NAN, INF
    check_call(ops.max, torch.max, Call(x, 1))


def test_integers_of_64_bits():
    with jax.enable_x64(True):
        check_call(ops.max, torch.max, Call(torch.tensor([1, 2**31])))


@pytest.mark.parametrize("size", [3, 4097])
@pytest.mark.parametrize("name", ["max", "min"])
def test_nan_wins_at_any_size(name, size):
    for places in ([], [0], [size // 2, -1], slice(None)):
        x = torch.arange(float(size))
        x[places] = -NAN
        for call in (Call(x), Call(torch.stack([x, x.nan_to_num()]), 1)):
            check_call(getattr(ops, name), getattr(torch, name), call)
    check_gradient(getattr(ops, name), getattr(torch, name), Call(x))


@pytest.mark.parametrize("size", [4, LARGE])
def test_subnormals_and_zeros_are_told_apart(size):
    x = np.resize(np.array([1e-40, 3e-40, 0, 2e-40], np.float32), size)
    assert_matches(ops.max(x), torch.max(torch.tensor(x)), tolerance=(0, 0))
    assert_matches(ops.min(-x, 0), torch.min(torch.tensor(-x), 0), tolerance=(0, 0))
    assert ops.any(x)
    assert not ops.equal(x, x * 2)
    value, index = ops.max(np.resize(np.array([-0.0, 0.0], np.float32), size), 0)
    assert np.signbit(value)
    assert index == 0


@given(arrays(np.float32, (2, 300), elements=st.floats(width=32)), st.sampled_from(["max", "min"]))
def test_extrema_of_any_floats(x, name):
    check = functools.partial(
        check_call, getattr(ops, name), getattr(torch, name), tolerance=(0, 0)
    )
    check(Call(torch.tensor(x)))
    check(Call(torch.tensor(x), 1))


@pytest.mark.parametrize("dtype", ALL_DTYPES[:-2], ids=str)
def test_extremes_of_every_ordered_dtype(dtype):
    x = Maker(dtype).special()
    with jax.enable_x64(True):
        check_call(ops.min, torch.min, Call(x[~x.isnan()]))


@pytest.mark.optimised
@pytest.mark.parametrize("name", ["aminmax", "argmax"])
def test_nan_wins_in_long_rows(name):
    x = Maker(torch.float32)(3, LARGE)
    x[1, 4321] = NAN
    for dim in (None, 1):
        check_call(getattr(ops, name), getattr(torch, name), Call(x, dim=dim))
