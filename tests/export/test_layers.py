"""``model.remat`` and ``model.scan``."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax._src.ad_checkpoint import saved_residuals
from torch import nn

from jaxnative import export, interop
from tests.export import zoo
from tests.export.conversion import (
    Net,
    assert_close,
    assert_follows,
    assert_same_model,
    printed,
    rows,
    through_file,
)

LLAMA = zoo.hugging_face("LlamaForCausalLM", zoo.prompt, **zoo.DECODER | {"num_hidden_layers": 6})
IDS = interop.from_torch(LLAMA.example(zoo.OTHER))


@functools.cache
def llama():
    return export.from_torch(LLAMA.module(training=True), kwargs=LLAMA.example())


def stack_of(layer, count=4):
    torch.manual_seed(0)
    layers = nn.Sequential(*(layer(index) for index in range(count)))
    return Net(lambda self, x: self.layers(x) * self.w, layers=layers)


def block(index):
    return nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Tanh())


def loops(model, *args, **kwargs):
    """The lengths of the scans in a call."""
    text = str(jax.make_jaxpr(lambda: model(*args, **kwargs))())
    return [int(part.split()[0]) for part in text.split("length=")[1:]]


def activations(model):
    """How many bytes the backward pass keeps, other than the weights."""
    ids = interop.from_torch(LLAMA.example((4, 64)))

    def loss(params):
        logits = model.apply(params, model.buffers, **ids, key=jax.random.key(0))[0]["logits"]
        return logits.sum()

    weights = {x.shape for x in model.params.values()}
    kept = [x for x, _ in saved_residuals(loss, model.params) if x.shape not in weights]
    return sum(x.size * x.dtype.itemsize for x in kept)


def test_remat_gives_the_same_draws_and_gradients_from_a_fifth_of_the_activations():
    model = llama().remat("model.layers.*")
    assert_same_model(model, llama(), **IDS)
    kept, usual = activations(model), activations(llama())
    products = model.remat("*.layers.*", policy=jax.checkpoint_policies.dots_saveable)
    assert kept < activations(products) < usual
    assert kept < usual / 5
    assert activations(model.scan("model.layers")) < usual / 5


def test_gradient_checkpointing_of_transformers_is_honoured():
    module = LLAMA.module(training=True)
    module.activation_checkpointing_enable()
    model = export.from_torch(module, kwargs=LLAMA.example())
    assert activations(model) < activations(llama()) / 5
    assert activations(model.scan("model.layers")) < activations(llama()) / 5


def test_a_scanned_llama_gives_the_unrolled_ones_draws_and_gradients():
    model = llama().scan("model.layers")
    assert model.params["model.layers.*.mlp.up_proj.weight"].shape == (6, 24, 16)
    assert loops(model, **IDS, key=jax.random.key(0)) == [6]
    assert_same_model(model, llama(), **IDS)
    assert activations(model) < activations(llama()) / 2
    model = model.remat("*.mlp")
    assert_same_model(model, llama(), **IDS, apply=printed(model))


@pytest.mark.parametrize(("count", "period", "turns"), [(4, 2, 2), (7, 3, 2)])
def test_layers_that_repeat_in_a_pattern(count, period, turns, request):
    if period == 2:
        request.getfixturevalue("only_if_exhaustive")
    kinds = [("sliding" if (n + 1) % period else "full") + "_attention" for n in range(count)]
    settings = zoo.DECODER | {"num_hidden_layers": count, "layer_types": kinds, "head_dim": 4}
    entry = zoo.hugging_face("Gemma3ForCausalLM", zoo.prompt, **settings, sliding_window=3)
    plain = export.from_torch(entry.module(), kwargs=entry.example())
    model = plain.scan("model.layers")
    assert loops(model, **IDS) == [turns]
    assert_same_model(model, plain, **IDS)


def deeper(name, **settings):
    """The zoo's Hugging Face model, with these settings."""
    entry = zoo.ZOO[name]

    def build():
        module = entry.build()
        module.config.update(settings)
        return type(module)(module.config)

    return entry._replace(build=build)


THREE = {"num_hidden_layers": 3}
ARCHITECTURES = {
    "gpt2": (THREE, ["transformer.h"]),
    "bert": (THREE, ["bert.encoder.layer"]),
    "mixtral": (THREE, ["model.layers"]),
    "whisper": (
        {"encoder_layers": 2, "decoder_layers": 3},
        ["model.encoder.layers", "model.decoder.layers"],
    ),
}


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.usefixtures("only_if_exhaustive")
def test_other_architectures_scan(name):
    settings, paths = ARCHITECTURES[name]
    entry = deeper(name, **settings)
    plain = export.from_torch(entry.module(training=name != "whisper"), kwargs=entry.example())
    model, inputs = (
        functools.reduce(export.Model.scan, paths, plain),
        interop.from_torch(entry.example(zoo.OTHER)),
    )
    assert_same_model(model, plain, **inputs)
    assert_same_model(model, plain, **inputs, apply=printed(model))


@pytest.mark.parametrize("route", ["module", "file"])
def test_buffers_update_in_a_scan_and_the_state_dict_is_the_modules(route):
    module = stack_of(block)
    if route == "file":
        model = through_file(torch.export.export(module, (rows(5),)))
    else:
        model = export.from_torch(module, (rows(5),))
    model = model.remat("layers.*").scan("layers")
    assert loops(model, rows(5).numpy()) == [4]
    assert model.written == tuple(
        f"layers.*.1.{name}" for name in ("running_mean", "running_var", "num_batches_tracked")
    )
    assert_follows(model, module, [rows(5), rows(5, seed=1)])
    assert_follows(model, module, [rows(5)], apply=printed(model))


def test_each_layer_draws_its_own_dropout():
    module = stack_of(lambda _: nn.Sequential(nn.PReLU(), nn.Dropout(0.5)))
    model = export.from_torch(module, (rows(5),)).scan("layers")
    kept = np.mean(model(jnp.ones((2000, 3)), key=jax.random.key(0)) != 0)
    assert kept == pytest.approx(0.5**4, abs=0.015)


def test_a_run_moves_into_a_scanned_model_and_back():
    module, x = stack_of(lambda _: nn.Sequential(nn.Linear(3, 3), nn.Tanh())), rows(5)
    del module.layer
    model = export.from_torch(module, (x,)).scan("layers")
    theirs = torch.optim.AdamW(module.parameters(), lr=0.1)

    def step():
        theirs.zero_grad()
        module(x).square().sum().backward()
        theirs.step()

    step()
    run = model.stack(interop.run_from_torch(module, theirs))
    grads = jax.grad(lambda p: jnp.square(model.apply(p, {}, x.numpy())[0]).sum())(run.params)
    params, state = run.opt.step(run.params, grads, run.state)
    run = model.unstack(run._replace(params=params, state=state))
    step()
    for name, parameter in module.named_parameters():
        assert_close(run.params[name], parameter.detach())
        assert_close(run.state.exp_avg[name], theirs.state[parameter]["exp_avg"])


def test_a_scan_at_size_one_and_on_a_mesh():
    module = stack_of(lambda _: nn.Sequential(nn.Linear(3, 3), nn.Tanh()))
    model = export.from_torch(module, (rows(5),)).scan("layers").remat("layers.*")
    assert_follows(model, module, [rows(1)])
    mesh = jax.make_mesh((2,), ("batch",))
    with jax.set_mesh(mesh):
        y = model(jax.device_put(rows(6).numpy(), jax.P("batch")))
    assert_close(y, module(rows(6)).detach())


def frozen_third(index):
    return nn.Linear(3, 3).requires_grad_(index != 2)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (
            lambda n: nn.Sequential(nn.Linear(3, 3 + n), nn.Linear(3 + n, 3)),
            r"layers.0.0.weight is float32\[3, 3\] .* layers.1.0.weight is float32\[4, 3\]",
        ),
        (frozen_third, "layers.0.weight is .* trained, but layers.2.weight is .* fixed"),
        (
            lambda n: nn.Sequential(nn.Linear(3, 3), nn.Tanh() if n < 3 else nn.Sigmoid()),
            "layers.0 has .*tanh.* where layers.3 has .*sigmoid",
        ),
        (
            lambda n: nn.Sequential(nn.Linear(3, 3), nn.LeakyReLU(0.1 * n)),
            "layers.0 has .*leaky_relu.* where layers.1 has .*0.1",
        ),
    ],
)
def test_layers_that_differ_are_refused(layer, message):
    model = export.from_torch(stack_of(layer), (rows(5),))
    with pytest.raises(ValueError, match=f"^Model.scan: .*{message}"):
        model.scan("layers")


def test_wrong_names_are_refused_with_the_nearest():
    model, scanned = llama(), llama().scan("model.layers")
    for call, error, message in [
        (lambda: model.remat("model.layer.*"), ValueError, "remat: .*nearest.*'model.layers."),
        (lambda: model.remat(), TypeError, "needs the name of a submodule"),
        (lambda: model.remat(3), TypeError, "must be a string, got 3"),
        (lambda: model.remat("lm_head", policy="dots"), TypeError, "policy must be"),
        (lambda: model.scan("layers"), ValueError, r"nearest names are \['model.layers'\]"),
        (lambda: scanned.scan("model.layers"), ValueError, "already is"),
        (lambda: scanned.apply(model.params, {}, **IDS), ValueError, "model.stack converts"),
    ]:
        with pytest.raises(error, match=message):
            call()
