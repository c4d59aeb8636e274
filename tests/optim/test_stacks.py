"""Small leaves that are stepped as stacks, against the same leaves stepped one at a time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxnative import kernels, optim
from jaxnative._kernels.optim import stacks
from tests.optim.family import full
from tests.optim.test_one_pass import SPECIAL, assert_agree

SHAPES = [(2, 8), (), (2, 8), (), (5,), (2, 8), (), (), (2, 8), (2, 8)]


@pytest.fixture(autouse=True)
def _stacks_of_two(monkeypatch):
    monkeypatch.setattr(stacks, "HEIGHT", 2)
    monkeypatch.setattr(stacks, "FEWEST_LEAVES", 4)


def leaves(seed, dtype="float32"):
    random = np.random.default_rng(seed)
    return [jnp.asarray(random.standard_normal(shape), dtype) for shape in SHAPES]


def is_stacked(function, *args):
    return "_update_stack" in jax.jit(function).lower(*args).as_text()


def follow(opt, dtype):
    params, grads = leaves(0, dtype), leaves(1, dtype)
    grads[2] = grads[2].ravel().at[: len(SPECIAL)].set(jnp.array(SPECIAL, dtype)).reshape(2, 8)
    state = opt.init(params)
    state = state._replace(steps=state.steps + jnp.arange(len(params), dtype=jnp.int32))

    def step(params, state, skips):
        return opt.step(params, grads, state, found_inf=skips, grad_scale=2.0)

    assert is_stacked(step, params, state, False)
    for skips in (False, True):
        with kernels.reference():
            expected = jax.jit(step)(params, state, skips)
        assert_agree(jax.jit(step)(params, state, skips), expected)


def test_each_leaf_keeps_its_own_count(some_elementwise_rule):
    follow(full(some_elementwise_rule), "float32")


def test_half_precision_with_compensation():
    follow(optim.AdamW(0.01, kahan_sum=True), "bfloat16")


def moved(params, lr):
    opt = optim.AdamW(lr)
    return opt.step(params, leaves(1), opt.init(params))[0]


def test_a_stacked_step_can_be_differentiated_and_mapped():
    params = leaves(0)
    slopes = jax.jit(jax.vmap(jax.grad(lambda lr: moved(params, lr)[0][0, 0])))(jnp.ones(2))
    expected = -0.01 * params[0][0, 0] - jnp.sign(leaves(1)[0][0, 0])
    np.testing.assert_allclose(slopes, [expected] * 2, rtol=1e-5)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_sharded_leaves_stay_sharded(axis_type):
    sharding = NamedSharding(jax.make_mesh((4,), ("x",), (axis_type,)), P(None, "x"))
    opt, plain = optim.AdamW(0.1), [x for x in leaves(0) if x.ndim == 2]
    step = jax.jit(lambda params: opt.step(params, params, opt.init(params))[0])
    stepped = step(jax.device_put(plain, sharding))
    assert_agree(stepped, step(plain))
    assert all(x.sharding.is_equivalent_to(sharding, 2) for x in stepped)
