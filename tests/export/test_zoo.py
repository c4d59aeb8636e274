"""Whole models against PyTorch."""

import copy

import jax
import jax.flatten_util
import numpy as np
import pytest
import torch

from jaxnative import export, interop
from jaxnative.export._running import first_draw
from jaxnative.interop._modules import module_tensors
from tests.export.further import FURTHER
from tests.export.zoo import (
    EXAMPLE,
    OTHER,
    SINGLE,
    ZOO,
    Entry,
    assert_buffers_match,
    assert_matches,
    converted,
    sequences,
)

TRAINED_IN_CI = ("gpt2", "resnet", "unet", "lstm", "dcgan")
# What run_decompositions raises, by the model's name and whether it trains.
NOT_DECOMPOSABLE = {("gpt2", False): "Cannot view a tensor"}


def assert_trains(model, module, inputs):
    if not first_draw(model._program):
        return assert_matches(model, module, inputs)
    arrays = interop.from_torch(inputs)
    with pytest.raises(TypeError, match="pass key="):
        model(**arrays)
    calls = [
        model.apply(model.params, model.buffers, **arrays, key=jax.random.key(seed))
        for seed in (0, 0, 1)
    ]
    first, again, other = (jax.flatten_util.ravel_pytree(outputs)[0] for outputs, _ in calls)
    np.testing.assert_array_equal(first, again)
    assert np.isfinite(other).all()
    assert not np.array_equal(first, other)
    module = copy.deepcopy(module)
    module(**inputs)
    assert_buffers_match(calls[0][1], module)


@pytest.mark.parametrize("name", ZOO)
def test_matches_pytorch(name, exhaustive):
    module, model = converted(name)
    assert_matches(model, module, ZOO[name].example(OTHER))
    in_ci = (SINGLE,) if name in TRAINED_IN_CI else ()
    for sizes in (SINGLE, EXAMPLE, (2, 1), (1, 1)) if exhaustive else in_ci:
        assert_matches(model, module, ZOO[name].example(sizes), gradients=exhaustive)

    params, buffers = module_tensors(module)
    assert list(model.params) == [name for name in params if name not in model.buffers]
    assert (model.params | model.buffers).keys() >= (params | buffers).keys()
    other = ZOO[name].build()
    other.load_state_dict(interop.to_torch(model.state_dict()), strict=True)
    untouched = ZOO[name].module().state_dict()
    for each in (module, other):
        torch.testing.assert_close(each.state_dict(), untouched, rtol=0, atol=0)


@pytest.mark.parametrize("name", ZOO)
def test_trains(name, request):
    if name not in TRAINED_IN_CI:
        request.getfixturevalue("only_if_exhaustive")
    module, model = converted(name, training=True)
    assert all(each.training for each in module.modules())
    untouched = ZOO[name].module().state_dict()
    torch.testing.assert_close(module.state_dict(), untouched, rtol=0, atol=0)
    assert jax.tree.structure(model.params) == jax.tree.structure(converted(name)[1].params)
    assert_trains(model, module, ZOO[name].example(OTHER))


@pytest.mark.usefixtures("only_if_exhaustive")
@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize("name", ZOO)
def test_matches_through_a_file_and_core_aten(name, training, tmp_path):
    entry, path = ZOO[name], tmp_path / "model.pt2"
    module, inputs = entry.module(training=training), entry.example()
    program = torch.export.export(module, (), inputs, dynamic_shapes=free_sizes(inputs))
    torch.export.save(program, path)
    # PyTorch's own export fixes the length for a recurrent layer.
    sizes = (OTHER[0], EXAMPLE[1]) if name in ("lstm", "gru") else OTHER

    def check(model):
        assert model.params.keys() == converted(name, training)[1].params.keys()
        entry.build().load_state_dict(interop.to_torch(model.state_dict()), strict=True)
        (assert_trains if training else assert_matches)(model, module, entry.example(sizes))

    check(export.load(path))
    if (name, training) in NOT_DECOMPOSABLE:
        with pytest.raises(Exception, match=NOT_DECOMPOSABLE[name, training]):
            program.run_decompositions()
        return
    core = export.from_torch(program.run_decompositions(), allow="graph_gradient")
    if training and name in ("lstm", "gru"):  # PyTorch's decomposition drops the layer's dropout.
        assert not first_draw(core._program)
    else:
        check(core)


def free_sizes(inputs):
    free = torch.export.Dim.AUTO
    return {name: [free] * x.ndim if torch.is_tensor(x) else None for name, x in inputs.items()}


@pytest.mark.usefixtures("only_if_exhaustive")
@pytest.mark.parametrize("name", FURTHER)
def test_models_beyond_the_zoo_match(name):
    entry = FURTHER[name]
    module = entry.module()
    assert_matches(export.from_torch(module, kwargs=entry.example()), module, entry.example(OTHER))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "build",
    [
        lambda: torch.nn.RNN(6, 4, bidirectional=True),
        lambda: torch.nn.RNN(6, 4, 2, "relu", bias=False, batch_first=True),
    ],
)
def test_a_recurrent_layer_keeps_its_length_free(build):
    entry = Entry(build, sequences)
    module = entry.module()
    model = export.from_torch(module, kwargs=entry.example())
    assert_matches(model, module, entry.example(OTHER), gradients=False)
