"""A user's schedule gives what it gives in Python."""

import functools
import math
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from transformers import optimization

from jaxnative import optim
from jaxnative.optim import lr_scheduler
from tests.harness import strict_promotion
from tests.harness.refusals import refusal

EARLY = [0, 1, 7, 29, 30, 48, 49, 98, 511, 1500, 4097, 20_000, 123_457, 2**20 - 1]
LATE = [2**20, 1_999_999, 2_000_000, 2**24 + 1, 10**9 + 7, 2**31 - 1]


def rates(opt, counts):
    state = opt.init(jnp.ones(1))
    rate = jax.vmap(lambda count: opt.get_last_lr(state._replace(count=count))[0])
    return jax.jit(rate)(jnp.array(counts, jnp.int32))


def with_lambda(function, **options):
    return optim.SGD(1.0, scheduler=lr_scheduler.LambdaLR(function, **options))


def in_python(function, counts):
    with jax.enable_x64(True):
        return np.array([float(function(count)) for count in counts])


FUNCTIONS = {
    "tokens": lambda n: jnp.minimum(1, n * 4_194_304 / 375e9),
    "negative power": lambda n: 10 ** -(n // 30 % 5),
    "base near one": lambda n: 0.999_999_9**n,
    "floor of a quotient": lambda n: 1 / (1 + jnp.floor(n / 49) % 3),
    "negative remainder": lambda n: (5 - n) % 7 / 7,
    "index": lambda n: jnp.array([1.0, 0.5, 0.25])[n % 3],
    "bits": lambda n: 1 / (1 + (n >> 4 & 7)),
    "custom derivative": lambda n: jax.nn.relu(1 - n / 5e9),
    "Optax's": optax.warmup_cosine_decay_schedule(0.0, 1.0, 100, 3_000_000, 0.1),
    "sum of bools": lambda n: 0.1 ** ((n >= 30) + (n >= 1500)),
    "branches": lambda n: n / 500 if n < 500 else max(0.01, math.sqrt(500 / n)),
    "a late step": lambda n: 1 if n < 2_000_000 else 0.1,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gives_pythons_results_however_long_the_run(name):
    function, counts = FUNCTIONS[name], EARLY + LATE
    actual = rates(with_lambda(function), counts)
    np.testing.assert_allclose(actual, in_python(function, counts), 4e-6, 1e-37)


def test_hugging_faces_own_function_serves_as_it_is():
    function = functools.partial(
        optimization._get_cosine_schedule_with_warmup_lr_lambda,
        num_warmup_steps=500,
        num_training_steps=2_500_000,
        num_cycles=0.5,
    )
    counts = [*EARLY, 1_999_999, 2_499_000]
    np.testing.assert_allclose(
        rates(optim.SGD(function), counts), in_python(function, counts), 4e-6
    )


def test_integers_beyond_float64_are_exact_or_end_the_schedule():
    def hashed(n):
        return n**5 % 11 / 11

    actual = rates(with_lambda(hashed), EARLY + LATE)
    np.testing.assert_allclose(actual[: len(EARLY)], in_python(hashed, EARLY), 1e-6)
    assert np.isnan(actual[len(EARLY) :]).all()
    np.testing.assert_allclose(rates(with_lambda(lambda n: 1 / 10**n), [3, 10**9]), [1e-3, 0], 1e-6)


def test_max_epochs_sets_where_a_table_ends():
    opt = with_lambda(lambda n: math.cos(n), max_epochs=50, every=2)
    np.testing.assert_allclose(rates(opt, [99, 100]), [math.cos(49), math.nan], 1e-6)
    with refusal("SGD.get_last_lr", "no rate at a count of 100.*max_epochs="):
        opt.get_last_lr(opt.init(jnp.ones(1))._replace(count=jnp.int32(100)))


def test_a_function_too_slow_to_tabulate_is_refused(monkeypatch):
    clock = iter(range(10**6))
    monkeypatch.setattr(time, "thread_time", lambda: next(clock))
    with refusal("SGD.init", "too slow .* max_epochs="):
        with_lambda(lambda n: min(n, 3)).init(jnp.ones(1))


def test_a_mistake_in_the_function_is_raised():
    with pytest.raises(KeyError, match="warm_up"):
        with_lambda(lambda n: n / {}["warm_up"]).init(jnp.ones(1))


@pytest.mark.parametrize(
    "function",
    [lambda n: 1 - 1e-4 * (n % 2), lambda n: 0.99995 if n < 40_000 else 1],
    ids=["traced", "tabulated"],
)
def test_factors_near_one_are_multiplied_before_they_are_rounded(function):
    opt = optim.SGD(1.0, scheduler=lr_scheduler.MultiplicativeLR(function, max_epochs=50_001))
    expected = np.cumprod([1, *map(function, range(1, 50_001))])[[9, 50_000]]
    np.testing.assert_allclose(rates(opt, [9, 50_000]), expected, 1e-5)


def test_a_scale_function_need_not_take_cycle_zero():
    cyclic = lr_scheduler.CyclicLR(0, 1, 2, scale_fn=lambda n: 1 / math.sqrt(n), max_epochs=9)
    np.testing.assert_allclose(rates(optim.SGD(scheduler=cyclic), [2, 14]), [1, 0.5], 1e-6)


def test_an_eager_rate_is_computed_in_python_each_time():
    settings = {"peak": 0.5}
    opt = optim.SGD(lambda n: settings["peak"] * min(1, n * 10**7 / 4e10))
    state = opt.init(jnp.ones(1))._replace(count=jnp.int32(1000))
    assert opt.get_last_lr(state) == [0.125]
    settings["peak"] = 2.0
    assert opt.get_last_lr(state) == [0.5]


@pytest.mark.parametrize("x64", [False, True])
def test_a_function_may_close_over_a_value_that_is_swept_and_differentiated(x64):
    def moved(peak, count):
        opt, param = optim.SGD(lambda n: peak**2 * 0.9999**n), jnp.zeros(())
        return -opt.step(param, jnp.ones(()), opt.init(param)._replace(count=count))[0]

    with jax.enable_x64(x64), strict_promotion():
        swept = jax.jit(jax.vmap(jax.value_and_grad(moved), (0, None)))
        values, slopes = swept(jnp.array([1.0, 3.0]), jnp.int32(20_000))
    np.testing.assert_allclose(values, np.array([1, 9]) * 0.9999**20_000, 1e-6)
    np.testing.assert_allclose(slopes, np.array([2, 6]) * 0.9999**20_000, 1e-3)


def test_a_function_that_needs_both_a_traced_value_and_a_python_epoch_is_refused():
    with pytest.raises(TypeError, match="lr reads a traced value"):
        jax.jit(lambda peak: rates(optim.SGD(lambda n: peak * min(n, 5)), [1]))(1.0)
