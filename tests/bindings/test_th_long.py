"""TH's vector kernels, against the same arithmetic in PyTorch."""

import inspect
import pickle

import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxnative.bindings import th_long
from tests.harness import assert_matches, assert_refused

KEY = np.array([0, 7], np.uint32)
V = np.int32([-7, 7, 0, 9])


def divide(a, b):
    return torch.div(a, b, rounding_mode="trunc")


KERNELS = {
    "fill": lambda c: c,
    "cadd": lambda x, y, c: x + c * y,
    "adds": lambda x, c: x + c,
    "cmul": lambda x, y: x * y,
    "muls": lambda x, c: x * c,
    "cdiv": lambda x, y: divide(x, y),
    "divs": lambda x, c: divide(x, c),
    "copy": lambda x: x,
    "neg": lambda x: -x,
    "abs": lambda x: x.abs(),
}

LONGS = st.integers(-(2**63), 2**63 - 1) | st.sampled_from([-(2**63), 2**63 - 1, -7, 2])
# The least integer over -1 is undefined.
DIVISORS = LONGS.filter(lambda value: value not in (0, -1))


def vectors(elements, length):
    return st.lists(elements, min_size=length, max_size=length).map(np.int64)


@pytest.mark.parametrize("name", KERNELS)
@given(z=vectors(LONGS, 5), x=vectors(LONGS, 4), y=vectors(DIVISORS, 6), c=DIVISORS, data=st.data())
def test_kernels_are_exact_in_64_bits(name, z, x, y, c, data):
    n = data.draw(st.integers(-1, 4))
    count, formula = max(n, 0), KERNELS[name]
    operands = [{"x": x, "y": y, "c": c}[key] for key in inspect.signature(formula).parameters]
    expected, before = torch.tensor(z), z.copy()
    expected[:count] = formula(*(torch.tensor(v[:count] if np.ndim(v) else v) for v in operands))
    with jax.enable_x64():
        assert_matches(getattr(th_long, f"c_{name}_")(z, *operands, n), expected)
        assert_matches(getattr(th_long, f"c_{name}")(object(), z, *operands, n), expected)
    np.testing.assert_array_equal(z, before)


@pytest.mark.parametrize("name", [*KERNELS, "normal_fill"])
def test_each_kernel_has_three_names(name):
    kernel, with_state = getattr(th_long, f"c_{name}_"), getattr(th_long, f"c_{name}")
    assert getattr(th_long, f"p_{name}") is kernel
    parameters = [list(inspect.signature(each).parameters) for each in (with_state, kernel)]
    assert parameters[0] == ["state", *parameters[1]]
    assert pickle.loads(pickle.dumps((kernel, with_state))) == (kernel, with_state)


def test_n_may_be_traced_and_batched():
    counts = np.int32([-1, 2, 9])
    rows = jax.jit(jax.vmap(lambda n: th_long.c_cdiv_(V, V[:3], np.int32([2, 7, 0, 1]), n)))(counts)
    # The divisor of 0 is past the second count, and the last count is too large.
    assert rows.tolist() == [[-7, 7, 0, 9], [-3, 1, 0, 9], [-(2**31)] * 4]


def test_without_x64_results_have_32_bits_and_wider_inputs_are_refused():
    wrapped = th_long.c_muls_(np.int64(V), np.int64(V), 2**30, 4)
    assert_matches(wrapped, torch.tensor(V) * 2**30)
    assert_refused(th_long.c_muls_, V, np.int64(V) << 40, 1, 4, match="x holds .* does not fit")
    assert_refused(th_long.c_muls_, V, V, 2**31, 4, match="c is 2147483648, which does not fit")
    assert_refused(th_long.c_muls_, V, np.uint32(V), 1, 4, match="x must be .* got uint32")


def test_bad_input():
    assert_refused(th_long.c_muls_, V, V, 1, 5, match="n must be at most 4, .* got 5")
    assert_refused(th_long.c_muls, None, V, V, 0.5, 4, match="c must be of integer dtype")
    assert_refused(th_long.c_muls_, V, np.float32(V), 1, 4, match="x must be of integer dtype")
    assert_refused(th_long.c_muls_, V[None], V, 1, 4, match=r"y must have 1 dimension")
    assert_refused(th_long.c_cdiv_, V, V, V, 3, match="y must not be 0")
    assert th_long.c_cdiv_(V, V, V, 2).tolist() == [1, 1, 0, 9]


def test_normal_fill_rounds_normal_draws_about_an_exact_mean():
    data, mean = np.full(4001, -1), 2**60 + 1
    with jax.enable_x64():
        *draws, last = th_long.c_normal_fill_(data, 4000, KEY, mean, 2).tolist()
        assert_refused(th_long.c_normal_fill_, data, 4000, KEY, mean, -2, match="stddev .* -2")
    assert last == -1
    counts = np.bincount(np.clip(np.int64(draws) - mean, -4, 4) + 4)
    shares = np.diff(stats.norm(0, 2).cdf([-np.inf, *np.arange(-3.5, 4), np.inf]))
    assert stats.chisquare(counts, 4000 * shares).pvalue > 1e-4
    assert th_long.c_normal_fill_(V, 3, KEY, 2.75, 0.0).tolist() == [3, 3, 3, 9]
