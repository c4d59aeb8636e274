"""The optimizers with Optax, Flax, Equinox and Orbax."""

import collections
import sys
from typing import NamedTuple

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import linen, nnx, serialization

from jaxnative import optim

PARAMS = {"b": jnp.array([0.5, -1.0]), "w": jnp.array([[1.0, 2.0], [3.0, -4.0]])}
INPUTS = jnp.array([[1.0, -2.0], [0.5, 3.0]])
NO_DECAY = optim.ParamGroup(
    lambda name, leaf: name.endswith("bias"), weight_decay=0.0, amsgrad=True
)


def gradients(step):
    return jax.tree.map(lambda p: jnp.sin(p * (step + 1)), PARAMS)


def run_optax(tx, steps):
    @jax.jit
    def step(params, state, index):
        updates, state = tx.update(gradients(index), state, params)
        return optax.apply_updates(params, updates), state

    params, state = PARAMS, tx.init(PARAMS)
    for index in range(steps):
        params, state = step(params, state, index)
    return params


def test_a_chain_with_an_optax_schedule():
    opt = optim.AdamW(optax.warmup_cosine_decay_schedule(0, 0.1, 3, 10))
    params, state = PARAMS, opt.init(PARAMS)
    for index in range(10):
        params, state = opt.step(params, optim.clip_grad_norm(gradients(index), 1.0)[0], state)
    chained = run_optax(optax.chain(optax.clip_by_global_norm(1.0), opt.as_optax()), 10)
    chex.assert_trees_all_close(chained, params, atol=1e-6)


def test_multi_steps_accumulates():
    opt = optim.AdamW(0.1)
    params, state = PARAMS, opt.init(PARAMS)
    for index in (0, 2, 4):
        mean = jax.tree.map(lambda a, b: (a + b) / 2, gradients(index), gradients(index + 1))
        params, state = opt.step(params, mean, state)
    accumulated = run_optax(optax.MultiSteps(opt.as_optax(), every_k_schedule=2), 6)
    chex.assert_trees_all_close(accumulated, params, atol=1e-6)


def test_updates_keep_each_parameters_dtype_and_need_the_parameters():
    tx, params = optim.Adam(0.25).as_optax(), [jnp.ones(2, jnp.bfloat16), jnp.ones(1)]
    updates, _ = tx.update([params[0], None], tx.init(params), params)
    chex.assert_trees_all_equal(
        updates, [jnp.full(2, -0.25, jnp.bfloat16), jnp.zeros(1)], strict=True
    )
    with pytest.raises(ValueError, match="update needs params"):
        tx.update(params, tx.init(params))


@pytest.mark.parametrize(
    "wrap",
    [lambda tx: optax.chain(optax.identity(), tx), lambda tx: optax.MultiSteps(tx, 1)],
    ids=["chain", "MultiSteps"],
)
def test_keywords_reach_the_step_and_others_are_ignored(wrap):
    tx = wrap(optim.Adam(0.1).as_optax())
    update = jax.jit(lambda grad, **extra: tx.update(grad, tx.init(INPUTS), INPUTS, **extra)[0])
    assert not update(INPUTS * jnp.inf, found_inf=True, lr=0.5, value=1.0).any()
    taken = update(INPUTS, found_inf=False, lr=0.5, value=1.0)
    np.testing.assert_allclose(taken, -0.5 * jnp.sign(INPUTS), rtol=1e-6)


def test_the_pair_needs_no_optax(monkeypatch):
    monkeypatch.setitem(sys.modules, "optax", None)
    init, update = optim.Adam(0.5).as_optax()
    assert not update(PARAMS, init(PARAMS), PARAMS, found_inf=True)[0]["w"].any()


@pytest.mark.parametrize("amsgrad", [False, True])
def test_tree_map_params_finds_the_moments(amsgrad):
    tx, specs = optim.AdamW(amsgrad=amsgrad).as_optax(), {"b": "whole", "w": "split"}
    mapped = optax.tree_map_params(
        tx, lambda _, spec: spec, tx.init(PARAMS), specs, transform_non_params=lambda _: None
    )
    assert mapped == (None, None, specs, specs, specs if amsgrad else None)


def test_tree_map_params_finds_a_buffer_that_only_the_scheduler_asks_for():
    cycle = optim.lr_scheduler.CyclicLR([0.1, 0.2], [1, 2])
    tx = optim.SGD(groups=[optim.ParamGroup(lambda _, x: x.ndim == 1)], scheduler=cycle).as_optax()
    specs = {"b": "whole", "w": "split"}
    mapped = optax.tree_map_params(tx, lambda _, spec: spec, tx.init(PARAMS), specs)
    assert mapped.momentum_buffer == specs


def test_tree_map_params_takes_the_gaps_in_a_slot_as_leaves():
    tx = optim.Adam(groups=[optim.ParamGroup(lambda _, x: x.ndim == 1, amsgrad=True)]).as_optax()
    mapped = optax.tree_map_params(
        tx,
        lambda slot, spec: None if slot is None else spec,
        tx.init(PARAMS),
        {"b": "whole", "w": "split"},
        is_leaf=lambda x: x is None,
    )
    assert mapped.max_exp_avg_sq == {"b": "whole", "w": None}


def test_infinite_parameters_and_leaves_that_are_not_trained_survive_apply_updates():
    bounds = jnp.array([jnp.inf, -jnp.inf, 1.0], jnp.bfloat16)
    params = {"bounds": bounds, "mask": np.array([False, True]), "ids": jnp.arange(2), "size": 3}
    grads = jax.tree.map(jnp.ones_like, params)
    opt = optim.AdamW(0.25, weight_decay=1.0)
    updates, _ = opt.as_optax().update(grads, opt.init(params), params)
    expected = opt.step(params, grads, opt.init(params))[0]
    chex.assert_trees_all_equal(optax.apply_updates(params, updates), expected)


@pytest.mark.parametrize("rule", ["SGD", "RMSprop"])
def test_an_injected_momentum_may_start_at_zero(rule):
    def ours(momentum):
        options = {"nesterov": True} if rule == "SGD" else {"alpha": 0.9}
        return getattr(optim, rule)(0.01, momentum=momentum, **options).as_optax()

    def theirs(momentum):
        if rule == "SGD":
            return optax.sgd(0.01, momentum, nesterov=True)
        return optax.rmsprop(0.01, 0.9, eps_in_sqrt=False, momentum=momentum)

    rising = optax.linear_schedule(0.0, 0.8, 4)
    ends = [run_optax(optax.inject_hyperparams(make)(rising), 6) for make in (ours, theirs)]
    chex.assert_trees_all_close(*ends, atol=1e-6)


def test_a_partition_may_be_empty(tmp_path):
    def partitioned(adamw):
        return optax.partition({"all": adamw, "none": adamw}, {"b": "all", "w": "all"})

    tx = partitioned(optim.AdamW(0.1, weight_decay=0.5).as_optax())
    expected = run_optax(partitioned(optax.adamw(0.1, weight_decay=0.5)), 3)
    chex.assert_trees_all_close(run_optax(tx, 3), expected, atol=1e-5)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", tx.init(PARAMS))


def test_a_group_that_misses_linens_boxed_names_is_refused():
    params = {"bias": linen.Partitioned(jnp.ones(2), names=(None,))}
    with pytest.raises(ValueError, match=r"groups\[0\] selects no parameter; .* 'bias.value'"):
        optim.AdamW(groups=[NO_DECAY]).as_optax().init(params)


def test_flax_nnx():
    model = nnx.Linear(2, 3, rngs=nnx.Rngs(0))
    opt = optim.AdamW(0.1, weight_decay=0.5, groups=[NO_DECAY])
    params = {"bias": model.bias[...], "kernel": model.kernel[...]}
    optimizer, state = nnx.Optimizer(model, opt.as_optax(), wrt=nnx.Param), opt.init(params)

    @nnx.jit
    def step(model, optimizer):
        optimizer.update(model, nnx.grad(lambda m: jnp.sum(m(INPUTS) ** 2))(model))

    for _ in range(3):
        step(model, optimizer)
        grads = jax.grad(lambda p: jnp.sum((INPUTS @ p["kernel"] + p["bias"]) ** 2))(params)
        params, state = opt.step(params, grads, state)
    chex.assert_trees_all_close(
        {"bias": model.bias[...], "kernel": model.kernel[...]}, params, atol=1e-6
    )


def test_equinox_with_none_and_function_leaves():
    model = eqx.nn.MLP(2, 1, 4, 1, jnp.tanh, use_final_bias=False, key=jax.random.key(0))
    opt, scaler = optim.AdamW(0.1, groups=[NO_DECAY]), optim.GradScaler()
    tx = opt.as_optax()

    def loss(model):
        return jnp.sum(jax.vmap(model)(INPUTS) ** 2)

    @eqx.filter_jit
    def direct(model, state):
        grads = eqx.filter_grad(lambda m: scaler.scale(loss(m)))(model)
        return scaler.step(opt, model, grads, state)[:2]

    @eqx.filter_jit
    def adapted(model, state):
        updates, state = tx.update(eqx.filter_grad(loss)(model), state, model)
        return eqx.apply_updates(model, updates), state

    first, second = (model, opt.init(model)), (model, tx.init(eqx.filter(model, eqx.is_array)))
    for _ in range(3):
        first, second = direct(*first), adapted(*second)
    assert first[0].activation is model.activation
    assert first[1].steps.tolist() == [3, 3, 3]
    chex.assert_trees_all_close(*(eqx.filter(x, eqx.is_array) for x in (first, second)), atol=1e-6)


STORED_OPTIMIZER = optim.AdamW(0.1, groups=[optim.ParamGroup(lambda n, _: n == "w", amsgrad=True)])


def fresh_run():
    return {"params": PARAMS, "state": STORED_OPTIMIZER.init(PARAMS), "scaler": optim.GradScaler()}


def advance(run, steps):
    """The second step overflows, and the third has no gradient for ``b``."""
    params, state, scaler = run["params"], run["state"], run["scaler"]
    for index in steps:
        grads = scaler.scale(gradients(index))
        grads |= {1: {"b": jnp.full(2, jnp.inf)}, 2: {"b": None}}.get(index, {})
        params, state, scaler, _ = scaler.step(STORED_OPTIMIZER, params, grads, state)
    return {"params": params, "state": state, "scaler": scaler}


def test_orbax_restores_the_state_bit_for_bit(tmp_path):
    run = advance(fresh_run(), range(4))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "run", run)
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "run", fresh_run())
    chex.assert_trees_all_equal(restored, run, strict=True)


class Triple(NamedTuple):
    v: jax.Array
    k: jax.Array
    q: jax.Array


def ordered(names):
    return lambda **leaves: collections.OrderedDict((name, leaves[name]) for name in names)


@pytest.mark.parametrize(
    ("saved_as", "restored_as"),
    [(ordered("vqk"), dict), (ordered("vqk"), ordered("qkv")), (Triple, dict), (Triple, Triple)],
    ids=["ordered to dict", "ordered to another order", "named tuple to dict", "the same"],
)
def test_counts_and_scalar_slots_follow_their_parameters(saved_as, restored_as, tmp_path):
    opt, ones = optim.NAdam(0.1), dict.fromkeys("qkv", jnp.ones(1))

    def trained(kind):
        state = opt.init(kind(**ones))
        for missing in ("kv", "kv", "v", ""):
            _, state = opt.step(kind(**ones), kind(**ones | dict.fromkeys(missing)), state)
        return state

    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", trained(saved_as))
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "state", opt.init(restored_as(**ones)))
    actual, _ = opt.step(restored_as(**ones), restored_as(**ones), restored)
    chex.assert_trees_all_equal(actual, restored_as(**opt.step(ones, ones, trained(dict))[0]))


def test_flax_serializes_the_state_and_the_scaler():
    run = advance(fresh_run(), range(4))
    restored = serialization.from_bytes(fresh_run(), serialization.to_bytes(run))
    chex.assert_trees_all_equal(advance(restored, [4]), advance(run, [4]), strict=True)
