"""The optimizers under JAX's settings for debugging and strictness."""

import contextlib

import chex
import jax
import jax.numpy as jnp

from jaxnative import optim
from tests.optim.family import ELEMENTWISE, FULL, full

PARAMS = {
    "half": jnp.ones((2, 3), jnp.bfloat16),
    "single": jnp.arange(3.0)[None],
    "complex": jnp.array(1 + 2j, jnp.complex64),
}


@contextlib.contextmanager
def strict():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


def train(rule, lr):
    start = PARAMS if rule in ELEMENTWISE else PARAMS | {"complex": None}
    group = optim.ParamGroup(
        lambda _, leaf: leaf.size == 3, lr=lambda n: 0.1 / (1 + n.astype(float))
    )
    opt = full(rule, lr=lr, groups=[group], kahan_sum=True, conjugate_grads=True)
    scaler = optim.GradScaler(init_scale=4)
    params, state, scaler, stats = scaler.step(opt, start, start, opt.init(start), max_grad_norm=1)
    grads, found_inf = scaler.unscale(params)
    grads, norm = optim.clip_grad_norm(grads, 0.5, 1)
    updates = opt.as_optax().update(grads, state, params, found_inf=found_inf, grad_scale=2, lr=1)
    return updates, stats, scaler.update(found_inf).scale(norm), scaler.update(0, new_scale=lr)


def test_no_setting_changes_a_step(some_rule):
    expected = train(some_rule, 0.25)
    for setting in (jax.disable_jit, strict):
        with setting():
            actual = train(some_rule, 0.25)
        chex.assert_trees_all_equal(actual, expected, strict=True)
    for x64 in (False, True):
        with strict(), jax.enable_x64(x64):
            traced = jax.eval_shape(lambda lr: train(some_rule, lr), jnp.float32(0.25))
        chex.assert_trees_all_equal_shapes_and_dtypes(traced, expected)


def test_the_tests_know_every_optimizer():
    kinds = {name: getattr(optim, name) for name in optim.__all__}
    public = {name for name, x in kinds.items() if optim.Optimizer in getattr(x, "__mro__", ())[1:]}
    assert public == FULL.keys()
