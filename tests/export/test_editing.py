"""``model.capture`` and ``model.replace``."""

import copy
import functools

import jax
import jax.numpy as jnp
import pytest
import torch
from torch import nn

from jaxnative import export, interop, ops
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

GPT2 = zoo.hugging_face(
    "GPT2LMHeadModel", zoo.prompt, **zoo.TEXT | {"num_hidden_layers": 3}, n_positions=16
)
INPUTS = GPT2.example(zoo.OTHER)
IDS = interop.from_torch(INPUTS)


@functools.cache
def gpt2():
    module = GPT2.module()
    return module, export.from_torch(module, kwargs=GPT2.example())


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 8), nn.ReLU(inplace=True), nn.Linear(8, 2))


def hooked(module, names, **inputs):
    seen = {}
    module = copy.deepcopy(module)
    for name in names:
        hook = functools.partial(lambda name, _, args, y: seen.update({name: y}), name)
        module.get_submodule(name).register_forward_hook(hook)
    with torch.no_grad():
        module(**inputs)
    return seen


@pytest.mark.parametrize("order", ["plain", "scan first", "scan last"])
def test_capture_gives_what_forward_hooks_see(order):
    module, model = gpt2()
    model = model.scan("transformer.h").remat("*.h.*") if order == "scan first" else model
    model = model.capture("transformer.h.*.mlp", "transformer.wte", "*.h.1")
    model = model.scan("transformer.h") if order == "scan last" else model
    for apply in (model.apply, printed(model)):
        (outputs, seen), _ = apply(model.params, model.buffers, **IDS)
        assert len(seen) == 5
        for name, wanted in hooked(module, seen, **INPUTS).items():
            assert_close(seen[name], wanted, name)
        assert_close(outputs["logits"], module(**INPUTS)["logits"].detach())


@pytest.mark.parametrize("route", ["module", "file"])
def test_a_result_is_captured_before_a_write_to_it_and_has_a_gradient(route):
    module, x = mlp(), rows(4)
    if route == "file":
        model = through_file(torch.export.export(module, (x,))).capture("0")
    else:
        model = export.from_torch(module, (x,)).capture("0")
    assert_close(model(x.numpy())[1]["0"], module[0](x).detach())
    grads = jax.grad(lambda p: model.apply(p, {}, x.numpy())[0][1]["0"].sum())(model.params)
    assert_close(grads["0.bias"], torch.full((8,), 4.0))


def test_a_submodule_that_is_called_twice():
    module, x = Net(lambda self, x: self.layer(self.layer(x).sin())), rows(4)
    model = export.from_torch(module, (x,))
    first, second = model.capture("layer")(x.numpy())[1]["layer"]
    assert_close((first, second), (module.layer(x).detach(), module(x).detach()))
    doubled = model.replace("layer", lambda p, x: p["scale"] * x, {"scale": jnp.float32(2)})
    assert_close(doubled(x.numpy()), 2 * (2 * x).sin())


@pytest.mark.parametrize("route", ["module", "file"])
def test_a_new_head_trains_and_loads_into_pytorch(route):
    module, head = mlp(), nn.Linear(8, 5)
    if route == "file":
        model = through_file(torch.export.export(module, (rows(4),)))
    else:
        model = export.from_torch(module, (rows(4),))
    params = interop.from_torch(dict(head.state_dict()))
    model = model.replace("2", lambda p, x: ops.linear(x, p["weight"], p["bias"]), params)
    module[2] = head
    assert_follows(model, module, [rows(4)])
    assert_follows(model.remat("2"), module, [rows(4)], apply=printed(model.remat("2")))


def test_replacing_either_of_two_tied_layers_leaves_the_other_its_weight():
    module, model = gpt2()
    wanted = module(**INPUTS).logits.detach()
    table = model.params["transformer.wte.weight"]
    head = model.replace("lm_head", lambda p, x: x @ p["w"], {"w": table.T})
    assert_close(head(**IDS)["logits"], wanted)
    assert "lm_head.weight" not in head.state_dict()
    embedding = model.replace("transformer.wte", lambda p, ids: p["rows"][ids], {"rows": table})
    assert embedding.params["lm_head.weight"] is table
    assert_close(embedding.scan("transformer.h")(**IDS)["logits"], wanted)


def test_replacing_a_part_of_each_layer_composes_with_scan_and_capture():
    module, model = gpt2()
    module = copy.deepcopy(module)
    for index, layer in enumerate(module.transformer.h):
        layer.mlp = nn.PReLU(init=index / 4)
        params = {"weight": jnp.full(1, index / 4)}
        model = model.replace(f"transformer.h.{index}.mlp", prelu, params)
    zoo.assert_matches(model, module, INPUTS)
    assert_same_model(model.scan("transformer.h"), model, **IDS)
    seen = model.capture("transformer.h.2.mlp")(**IDS)[1]
    assert_close(seen["transformer.h.2.mlp"], *hooked(module, seen, **INPUTS).values())


def prelu(params, x):
    return jnp.where(x > 0, x, params["weight"] * x)


def test_a_function_gets_the_keywords_that_it_names():
    class Scale(nn.Module):
        def forward(self, x, *, by, unused):
            return x * by, None

    module = Net(lambda self, x: self.part(x, by=self.w, unused=1)[0] + 1, part=Scale())
    model = export.from_torch(module, (rows(4),))
    model = model.replace("part", lambda _, x, by: (x / by, None))
    assert_close(model(rows(7).numpy()), (rows(7) / module.w + 1).detach())


def test_what_cannot_be_replaced_is_refused():
    _, model = gpt2()
    mlp, same = "transformer.h.0.mlp", lambda _, x: x
    for call, error, message in [
        (lambda: model.capture("lm_haed"), ValueError, r"capture: .*nearest names are \['lm_head"),
        (lambda: model.replace("head", same), ValueError, r"nearest names are \['lm_head'"),
        (lambda: model.replace(mlp, None), TypeError, "function must be callable"),
        (lambda: model.replace(mlp, same, {"a": "b"}), TypeError, f"got a str at {mlp}.a"),
        (lambda: model.replace(mlp, lambda _, x: x[..., :3]), ValueError, f"3] where {mlp} gave"),
        (lambda: model.replace(mlp, lambda _, x: (x, x)), ValueError, "must return what"),
        (lambda: model.scan("transformer.h").replace(mlp, same), ValueError, "scanned layer"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_weight_that_is_read_from_outside_its_layer_is_refused():
    model = export.from_torch(Net(lambda self, x: self.layer(x) + self.layer.bias), (rows(4),))
    with pytest.raises(ValueError, match=r"layer\.bias is also used outside"):
        model.replace("layer", lambda _, x: x)
