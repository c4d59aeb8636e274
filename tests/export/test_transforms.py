"""A converted model under JAX's transformations, on a mesh, and inside other libraries."""

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from jax.sharding import AxisType, NamedSharding

from jaxnative import export, interop
from jaxnative.export._ir.graph import leaves
from tests.export.zoo import ZOO, Entry, converted, tokens

BATCH = (4, 6)
DRAW = {"key": jax.random.key(0)}


def arrays_for(name, sizes=BATCH):
    """Without the constants, which ``constants_of`` gives."""
    inputs = ZOO[name].example(sizes)
    return interop.from_torch({key: x for key, x in inputs.items() if torch.is_tensor(x)})


def constants_of(model):
    return {
        name: x.constant for name, x in model._program.signature.leaves.items() if x.is_constant
    }


def loss(model, params, inputs):
    outputs, buffers = model.apply(params, model.buffers, **inputs, **constants_of(model))
    first = leaves(outputs)[0]
    return jnp.mean(jnp.sin(first.astype(jnp.float32))), (first, buffers)


step = jax.jit(jax.value_and_grad(loss, 1, has_aux=True))


def assert_close(ours, wanted):
    chex.assert_trees_all_close(*jax.device_get((ours, wanted)), rtol=1e-4, atol=1e-5)


@pytest.fixture
def gpt():
    return converted("gpt2")[1]


def test_vmap_gives_a_gradient_for_each_example(gpt):
    inputs = arrays_for("gpt2")
    rows = jax.tree.map(lambda x: x[:, None], inputs)
    _, each = jax.jit(jax.vmap(step, (None, None, 0)))(gpt, gpt.params, rows)
    assert_close(jax.tree.map(lambda x: x.mean(0), each), step(gpt, gpt.params, inputs)[1])


def test_vmap_runs_an_ensemble_with_its_own_buffers():
    _, model = converted("dcgan", training=True)
    other, inputs = jax.tree.map(lambda x: x * 2, model), arrays_for("dcgan")
    run = jax.jit(lambda model: model.apply(model.params, model.buffers, **inputs))
    both = jax.vmap(run)(jax.tree.map(lambda *xs: jnp.stack(xs), model, other))
    assert_close(jax.tree.map(lambda x: x[1], both), run(other))


def test_checkpoint_repeats_the_same_draws():
    _, model = converted("gpt2", training=True)
    inputs = arrays_for("gpt2") | DRAW
    again = jax.jit(jax.value_and_grad(jax.checkpoint(loss), 1, has_aux=True))
    assert_close(again(model, model.params, inputs), step(model, model.params, inputs))


def test_weights_are_arguments_and_not_constants():
    model = export.from_torch(torch.nn.Linear(300, 300), (torch.ones(2, 300),))
    lowered = jax.jit(lambda model, x: model(x)).lower(model, jnp.ones((2, 300)))
    assert len(lowered.as_text()) < 300 * 300 / 10
    doubled = jax.tree.map(lambda x: 2 * x, model)
    assert_close(lowered.compile()(doubled, jnp.ones((2, 300))), 2 * model(jnp.ones((2, 300))))


def exported_for(model, inputs, **options):
    function = jax.jit(lambda params, buffers, inputs: model.apply(params, buffers, **inputs)[0])
    return jax.export.export(function, **options)(model.params, model.buffers, inputs)


def test_jax_export_takes_free_sizes_and_other_platforms(gpt):
    inputs = arrays_for("gpt2")
    specs = jax.export.symbolic_args_specs(inputs, "batch, length")
    exported = exported_for(gpt, specs, platforms=["cpu", "cuda", "tpu"])
    assert_close(exported.call(gpt.params, gpt.buffers, inputs), gpt(**inputs))


@pytest.mark.parametrize("name", [name for name in ZOO if name != "graph"])
def test_every_model_traces_with_a_symbolic_batch(name, request):
    if name not in ("gpt2", "unet", "lstm"):
        request.getfixturevalue("only_if_exhaustive")
    _, model = converted(name)
    specs = jax.export.symbolic_args_specs(arrays_for(name), "batch, ...")
    if "tgt_mask" in specs:
        specs["tgt_mask"] = arrays_for(name)["tgt_mask"]
    outputs = jax.eval_shape(lambda inputs: model(**inputs, **constants_of(model)), specs)
    assert "batch" in map(str, jax.tree.leaves(outputs)[0].shape)


def in_bfloat16(tree):
    return jax.tree.map(lambda x: x.astype(jnp.bfloat16) if x.dtype == jnp.float32 else x, tree)


@pytest.mark.parametrize("name", ZOO)
def test_every_model_traces_with_bfloat16_weights(name):
    _, model = converted(name)
    model, inputs = jax.eval_shape(in_bfloat16, (model, arrays_for(name)))
    _, (output, _) = jax.eval_shape(loss, model, model.params, inputs)
    assert output.dtype == jnp.bfloat16


@pytest.mark.parametrize("name", ["gpt2", "dcgan"])
def test_bfloat16_weights_give_nearly_the_same(name):
    _, model = converted(name)
    inputs = arrays_for(name)
    (_, (ours, _)), gradients = step(model, in_bfloat16(model.params), inputs)
    (_, (wanted, _)), exact = step(model, model.params, inputs)
    assert {x.dtype for x in gradients.values()} == {np.dtype(jnp.bfloat16)}
    for pair in ((ours, wanted), (gradients, exact)):
        low, high = (np.concatenate([np.ravel(x) for x in jax.tree.leaves(each)]) for each in pair)
        # A few dozen roundings of 2^-9 each.
        assert np.linalg.norm(low.astype(np.float32) - high) < 0.05 * np.linalg.norm(high)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(("name", "splits_weights"), [("gpt2", True), ("dcgan", False)])
def test_trains_on_a_mesh(name, splits_weights, axis_type):
    _, model = converted(name, training=True)
    mesh = jax.make_mesh((4,), ("data",), axis_types=(axis_type,))

    def placed(tree, *, split):
        def put(x):
            is_split = split and x.ndim and x.shape[0] % 4 == 0
            return jax.device_put(x, NamedSharding(mesh, jax.P(*["data"] * bool(is_split))))

        return jax.tree.map(put, tree)

    inputs = arrays_for(name) | DRAW
    wanted = step(model, model.params, inputs)
    params = placed(model.params, split=splits_weights)
    with jax.set_mesh(mesh):
        ours = step(placed(model, split=False), params, placed(inputs, split=True))
    assert_close(ours, wanted)
    (_, (output, _)), gradients = ours
    assert output.addressable_shards[0].data.shape[0] == 1
    if axis_type == AxisType.Explicit:
        for key, x in params.items():
            assert gradients[key].sharding.is_equivalent_to(x.sharding, x.ndim), key


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_runs_on_sharded_inputs_with_no_mesh_set(gpt, axis_type):
    mesh = jax.make_mesh((2, 2), ("data", "model"), axis_types=(axis_type,) * 2)
    inputs = arrays_for("gpt2")
    logits = gpt(**jax.device_put(inputs, NamedSharding(mesh, jax.P("data"))))["logits"]
    assert logits.addressable_shards[0].data.shape[0] == 2
    assert_close(logits, gpt(**inputs)["logits"])


def test_runs_in_shard_map():
    entry = Entry(lambda: torch.nn.Embedding(50, 3), lambda *sizes: {"input": tokens(*sizes)})
    model = export.from_torch(entry.module(), kwargs=entry.example())
    ids = interop.from_torch(tokens(*BATCH))
    mesh = jax.make_mesh((4,), ("data",), axis_types=(AxisType.Auto,))
    specs = {"in_specs": (jax.P(), jax.P("data")), "out_specs": jax.P("data")}
    run = jax.jit(jax.shard_map(lambda model, ids: model(ids), mesh=mesh, **specs))
    assert_close(run(model, ids), model(ids))


class FlaxModel(nnx.Module):
    def __init__(self, model):
        self.params, self.buffers = nnx.Param(model.params), nnx.BatchStat(model.buffers)
        self.model = nnx.data(model)

    def __call__(self, inputs):
        output, buffers = self.model.apply(
            self.params.get_value(), self.buffers.get_value(), **inputs
        )
        self.buffers.set_value(buffers)
        return output


def test_trains_inside_flax():
    _, model = converted("dcgan", training=True)
    outer, inputs = FlaxModel(model), arrays_for("dcgan")
    gradients = nnx.jit(nnx.grad(lambda outer: jnp.sin(outer(inputs)).mean()))(outer)
    (_, (_, buffers)), wanted = step(model, model.params, inputs)
    assert_close(gradients["params"].get_value(), wanted)
    assert_close(outer.buffers.get_value(), buffers)


class EquinoxModel(eqx.Module):
    body: export.Model
    scale: jax.Array

    def __call__(self, inputs):
        return self.scale * self.body(**inputs)


def test_trains_inside_equinox():
    _, model = converted("dcgan", training=True)
    outer, inputs = EquinoxModel(model, jnp.ones(())), arrays_for("dcgan")
    gradients = eqx.filter_jit(eqx.filter_grad(lambda outer: jnp.sin(outer(inputs)).mean()))(outer)
    assert_close(gradients.body.params, step(model, model.params, inputs)[1])
    assert not any(np.any(x) for x in jax.tree.leaves(gradients.body.buffers))
    updated = eqx.apply_updates(outer, gradients)
    assert not np.array_equal(updated.body.params["0.weight"], model.params["0.weight"])
