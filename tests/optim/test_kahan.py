"""Half-precision training that loses no updates."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.half_precision import distances
from jaxnative import optim
from jaxnative._kernels.optim import compensation
from tests.optim.family import full


@pytest.mark.optimised
def test_3000_small_steps_in_bfloat16_go_as_far_as_in_float32():
    exact = distances("float32")[-1]
    assert abs(distances("bfloat16", kahan_sum=True)[-1] / exact - 1) < 0.01
    assert distances("bfloat16")[-1] / exact < 0.2


def test_every_rule_follows_float32(some_rule, exhaustive):
    def end(param, grad, **options):
        # Adafactor's default depends on the dtype.
        options |= {"eps": (1e-3, 1e-3)} if some_rule == "Adafactor" else {}
        opt = full(some_rule, lr=0.1 if some_rule == "Adadelta" else 1e-4, **options)

        def step(_, carry):
            return opt.step(carry[0], grad, carry[1])

        return jax.lax.fori_loop(
            0, 10 if some_rule == "Rprop" else 400, step, (param, opt.init(param))
        )

    for dtype in ("bfloat16", "float16")[: 1 + exhaustive]:
        param, grad = jnp.asarray(np.random.default_rng(0).normal(size=(2, 6, 5)), dtype)
        rounded, state = end(param, grad, kahan_sum=True)
        actual = compensation.join(np.float32(rounded), np.float32(state.compensation), dtype)
        expected, start = end(np.float32(param), np.float32(grad))[0], np.float32(param)
        assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected - start)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_float32_is_split_into_the_nearest_number_and_an_exact_remainder(dtype):
    random, info = np.random.default_rng(0), jnp.finfo(dtype)
    exponents = random.integers(max(info.minexp, -100), info.maxexp - 1, 5000)
    x = np.float32(random.uniform(1, 2, 5000) * random.choice([-1, 1], 5000) * 2.0**exponents)
    x[:4] = 0, 1, 1 - 2.0**-20, 1 + float(info.eps) / 2
    rounded, remainder = jax.jit(compensation.split, static_argnums=1)(x, dtype)
    np.testing.assert_array_equal(rounded, np.float32(x.astype(dtype)))
    # Only a tie's remainder, which int16 cannot hold, is one unit short.
    np.testing.assert_allclose(compensation.join(rounded, remainder, dtype), x, 2.0**-23)


def test_what_is_not_finite_stays_so_and_has_no_remainder():
    opt, param = optim.SGD(1.0, kahan_sum=True), jnp.ones(4, jnp.bfloat16)
    grad = jnp.array([math.inf, -math.inf, math.nan, 0], jnp.bfloat16)
    param, state = opt.step(param, grad, opt.init(param))
    np.testing.assert_array_equal(np.float32(param), [-math.inf, math.inf, math.nan, 1])
    assert not state.compensation.any()


def test_it_takes_less_memory_than_master_weights_and_none_for_float32():
    params = {"half": jnp.ones(1000, jnp.bfloat16), "single": jnp.ones(1)}
    state = optim.AdamW(kahan_sum=True).init(params)
    assert state.compensation["single"] is None
    assert sum(tree["half"].nbytes for tree in state[2:] if tree) == 10 * 1000
    assert type(optim.AdamW().init(params)) is optim.AdamState
    assert len(optim.AdamState._fields) == 5
