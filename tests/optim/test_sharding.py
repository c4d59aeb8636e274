"""The optimizers on four simulated devices."""

import functools
import math
import re

import chex
import jax
import jax.numpy as jnp
import pytest
import torch
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxnative import interop, optim
from tests.optim.family import ELEMENTWISE, full
from tests.optim.twins import random_tensors, set_grads

SHAPES = {"rows": (16, 6), "columns": (6, 16), "both": (8, 8), "whole": (5,)}
SPECS = {"rows": P(("x", "y")), "columns": P(None, ("x", "y")), "both": P("x", "y"), "whole": P()}
OPT = optim.AdamW(0.1, amsgrad=True, groups=[optim.ParamGroup(lambda _, x: x.ndim < 2, eps=0.1)])
COLLECTIVE = re.compile(
    r"= (.*?) (?:all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)[-\w]*\("
)

each_axis_type = pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)


def mesh_of(axis_type):
    return jax.make_mesh((2, 2), ("x", "y"), (axis_type,) * 2)


def arrays(seed, dtype=torch.float32):
    return interop.from_torch(random_tensors(dtype, seed, shapes=SHAPES))


def place(tree, mesh):
    return {name: jax.device_put(x, NamedSharding(mesh, SPECS[name])) for name, x in tree.items()}


def plain(params, grads, state):
    return OPT.step(params, grads, state)


def fused(params, grads, state, axis_name=None):
    scaler = optim.GradScaler(init_scale=4.0)
    return scaler.step(OPT, params, grads, state, max_grad_norm=1.0, axis_name=axis_name)


def piecewise(params, grads, state, axis_name=None):
    grads, found_inf = optim.GradScaler(init_scale=4.0).unscale(grads, axis_name=axis_name)
    grads, norm = optim.clip_grad_norm(grads, 1.0, axis_name=axis_name)
    return *OPT.step(params, grads, state, found_inf=found_inf), found_inf, norm


def assert_sharded_like(params, *trees):
    for tree in trees:
        for name, array in tree.items():
            assert array.sharding.is_equivalent_to(params[name].sharding, array.ndim)
            share = 1 if name == "whole" else 4
            assert {shard.data.size for shard in array.addressable_shards} == {array.size // share}


@each_axis_type
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("step", [plain, fused, piecewise])
def test_a_step_keeps_the_sharding_and_moves_only_scalars(axis_type, dtype, step):
    local = arrays(0, dtype), arrays(1, dtype)
    expected = jax.jit(step)(*local, OPT.init(local[0]))
    with jax.set_mesh(mesh := mesh_of(axis_type)):
        params, grads = (place(tree, mesh) for tree in local)
        state = OPT.init(params)
        compiled = jax.jit(step).lower(params, grads, state).compile()
        result = compiled(params, grads, state)
    assert_sharded_like(params, *state[2:], result[0], *result[1][2:])
    chex.assert_trees_all_close(jax.device_get(result), jax.device_get(expected), rtol=1e-5)

    exchanged = COLLECTIVE.findall(compiled.as_text())
    assert bool(exchanged) == (step is not plain)
    assert set(re.findall(r"\[.*?\]", "".join(exchanged))) <= {"[]"}


def test_every_rule_keeps_the_sharding(some_rule, exhaustive):
    opt, local = full(some_rule), {"both": arrays(0)["both"]}
    expected = opt.step(local, local, opt.init(local))
    for axis_type in (AxisType.Explicit, AxisType.Auto)[: 1 + exhaustive]:
        with jax.set_mesh(mesh := mesh_of(axis_type)):
            params = place(local, mesh)
            state = opt.init(params)
            compiled = jax.jit(opt.step).lower(params, params, state).compile()
            result = compiled(params, params, state)
        assert_sharded_like(params, result[0])
        chex.assert_trees_all_close(*jax.device_get((result, expected)), rtol=1e-4)
        assert bool(COLLECTIVE.search(compiled.as_text())) == (some_rule not in ELEMENTWISE)


@pytest.mark.parametrize("rule", ["Adafactor", "Muon"])
def test_a_rule_that_mixes_elements_refuses_a_shard(rule):
    mapped = jax.shard_map(
        full(rule).init, mesh=mesh_of(AxisType.Auto), in_specs=P("x"), out_specs=P()
    )
    with pytest.raises(ValueError, match=r"must be whole, but shard_map has split it over \['x'\]"):
        mapped(jnp.ones((4, 4)))


@each_axis_type
def test_init_and_an_eager_step_need_no_mesh_in_context(axis_type):
    params = place(arrays(0), mesh_of(axis_type))
    stepped, state = OPT.step(params, params, OPT.init(params))
    assert_sharded_like(params, stepped, *state[2:])


@each_axis_type
def test_init_keeps_the_sharding_under_jit(axis_type):
    with jax.set_mesh(mesh := mesh_of(axis_type)):
        params = place(arrays(0), mesh)
        assert_sharded_like(params, *jax.jit(OPT.init)(params)[2:])


def in_shard_map(step, result_specs):
    state = optim.AdamState(P(), P(), SPECS, SPECS, SPECS)
    mapped = jax.shard_map(
        functools.partial(step, axis_name=("x", "y")),
        mesh=mesh_of(AxisType.Auto),
        in_specs=(SPECS, SPECS, state),
        out_specs=(SPECS, state, *result_specs),
    )
    return jax.jit(mapped)


@pytest.mark.parametrize("step", [fused, piecewise])
def test_shard_map_counts_a_replicated_leaf_once_and_shares_an_overflow(step):
    params, grads = arrays(0), arrays(1)
    mapped, state = in_shard_map(step, (P(), P())), OPT.init(params)
    expected = step(params, grads, state)
    chex.assert_trees_all_close(jax.device_get(mapped(params, grads, state)), expected, rtol=1e-5)
    grads["rows"] = grads["rows"].at[-1, 0].set(1e30)  # Its square overflows on one device.
    expected = step(params, grads, state)
    chex.assert_trees_all_close(jax.device_get(mapped(params, grads, state)), expected, rtol=1e-5)
    grads["rows"] = grads["rows"].at[-1, 0].set(jnp.inf)
    chex.assert_trees_all_equal(jax.device_get(mapped(params, grads, state)[0]), params)


@pytest.mark.parametrize("norm_type", [0.0, 1.0, 3.0, math.inf])
def test_other_norms_in_shard_map(norm_type):
    clip = functools.partial(optim.clip_grad_norm, max_norm=1.0, norm_type=norm_type)
    mapped = jax.shard_map(
        functools.partial(clip, axis_name=("x", "y")),
        mesh=mesh_of(AxisType.Auto),
        in_specs=(SPECS,),
        out_specs=(SPECS, P()),
    )
    chex.assert_trees_all_close(
        jax.device_get(jax.jit(mapped)(arrays(0))), clip(arrays(0)), rtol=1e-5
    )


def test_a_pytorch_checkpoint_is_sharded_as_the_parameters_are():
    tensors = random_tensors(shapes=SHAPES)
    optimizer = torch.optim.AdamW(list(tensors.items()))
    set_grads(tensors, tensors)
    optimizer.step()
    params = place(interop.from_torch(tensors), mesh_of(AxisType.Auto))
    _, state = interop.optimizer_from_torch(optimizer.state_dict(), params)
    assert_sharded_like(params, state.exp_avg, state.exp_avg_sq)
