"""Methods, shared arrays, autocast, and a model inside another library's module."""

import dataclasses

import jax
import jax.numpy as jnp
import pytest
import torch
from flax import nnx
from torch import nn

from jaxnative import export, interop
from tests.export import zoo
from tests.export.conversion import Net, assert_close, printed, rows
from tests.harness import assert_matches


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        layers = (nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)) for _ in range(2))
        self.encoder, self.decoder = nn.Sequential(*layers), nn.Linear(3, 3)

    def encode(self, x, scale=2.0):
        return self.encoder(x) * torch.tensor([1.0, scale, 3.0])

    def forward(self, x):
        return self.decoder(self.encode(x) + torch.tensor([4.0, 5.0, 6.0]))


@pytest.mark.parametrize("is_scanned", [False, True])
def test_a_method_in_another_mode_shares_the_arrays(is_scanned):
    module = Autoencoder()
    model = export.from_torch(module, (rows(4),))
    model = model.scan("encoder") if is_scanned else model
    encode = export.from_torch(module.eval().encode, (rows(4),), share=model)
    assert encode.params.keys() == {name for name in model.params if name.startswith("encoder.")}
    held = model.params | model.buffers
    assert all(x is held[name] for name, x in encode.params.items())
    assert all(encode.buffers[name] is held[name] for name in (*model.written, "decoder.bias"))
    for x in (rows(6), rows(1)):
        assert_close(encode(x.numpy()), module.encode(x).detach())
    # The whole model's weights serve the method too.
    halved = jax.tree.map(lambda x: x / 2, model.params)
    _, buffers = model.apply(halved, model.buffers, rows(6).numpy())
    module.load_state_dict(interop.to_torch(model.state_dict(halved, buffers)))
    for apply in (encode.apply, printed(encode)):
        assert_close(apply(halved, buffers, rows(6).numpy())[0], module.encode(rows(6)).detach())


def test_a_model_of_another_module_is_not_shared():
    model = export.from_torch(nn.Linear(3, 2, bias=False), (rows(4),))
    with pytest.raises(ValueError, match="same module, but it has no bias"):
        export.from_torch(nn.Linear(3, 2), (rows(4),), share=model)
    with pytest.raises(ValueError, match=r"its weight has shape \(2, 3\), not \(4, 3\)"):
        export.from_torch(nn.Linear(3, 4), (rows(4),), share=model)
    with pytest.raises(TypeError, match="share must be a Model, got a dict"):
        export.from_torch(nn.Linear(3, 4), (rows(4),), share=model.params)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_autocast_gives_the_dtypes_of_a_gpu(dtype):
    def code(self, x):
        y = self.layer(x)
        with torch.autocast("cuda", enabled=False):
            full = self.layer(x)
        return y, y.softmax(-1), self.norm(y), y.sum(), y.exp(), y.relu(), y * self.w, full

    module, x = Net(code, norm=nn.LayerNorm(3)), rows(4)
    model = export.from_torch(module, (x,), autocast=dtype)
    assert {weight.dtype for weight in model.params.values()} == {jnp.dtype("float32")}
    assert not torch.is_autocast_enabled("cuda")
    half = getattr(torch, dtype.__name__)
    y = nn.functional.linear(*(each.to(half) for each in (x, *module.layer.parameters()))).detach()
    wide = y.float()
    wanted = (y, wide.softmax(-1), module.norm(wide), wide.sum(), wide.exp(), y.relu())
    wanted = [each.detach() for each in (*wanted, wide * module.w, module.layer(x))]
    for apply in (model.apply, printed(model)):
        outputs, _ = apply(model.params, model.buffers, x.numpy())
        assert_matches(list(outputs), wanted, tolerance=(1e-2, 1e-2))
        assert_close(outputs[-1], wanted[-1])


def test_a_llama_under_autocast_follows_pytorchs():
    entry = zoo.hugging_face(
        "LlamaForCausalLM", zoo.prompt, **zoo.DECODER | {"num_hidden_layers": 2}
    )
    module, inputs = entry.module(), entry.example(zoo.OTHER)
    model = export.from_torch(module, kwargs=entry.example(), autocast=jnp.bfloat16)
    model = model.scan("model.layers").remat("model.layers.*")
    with torch.autocast("cpu", torch.bfloat16):
        wanted = module(**inputs)["logits"]
    wanted.float().square().sum().backward()

    def loss(params):
        logits = model.apply(params, model.buffers, **interop.from_torch(inputs))[0]["logits"]
        return jnp.square(logits.astype(jnp.float32)).sum(), logits

    grads, logits = jax.jit(jax.grad(loss, has_aux=True))(model.params)
    assert_matches(logits, wanted.detach(), tolerance=(0.03, 0.03))
    for name, grad in model.unstack(grads).items():
        theirs = module.get_parameter(name).grad
        assert_matches(grad, theirs, tolerance=(0, 0.04 * float(theirs.abs().max())), note=name)


def test_a_wrong_autocast_dtype_is_refused():
    with pytest.raises((TypeError, ValueError), match="autocast must be"):
        export.from_torch(nn.Linear(3, 2), (rows(4),), autocast=jnp.int8)


def test_astype_reaches_frozen_weights_and_spares_statistics():
    module = Autoencoder().eval()
    module.decoder.requires_grad_(False)
    model = export.from_torch(module.forward, (rows(4),)).astype(jnp.bfloat16)
    assert model.buffers["decoder.weight"].dtype == jnp.bfloat16
    assert model.buffers["encoder.0.1.running_var"].dtype == jnp.float32
    with pytest.raises(TypeError, match="astype: dtype must be a floating dtype"):
        model.astype(jnp.int8)


def test_a_model_is_a_field_of_an_nnx_module():
    class Holder(nnx.Module):
        def __init__(self, model):
            params = jax.tree.map(nnx.Param, model.params)
            buffers = jax.tree.map(nnx.Variable, model.buffers)
            self.model = nnx.data(dataclasses.replace(model, params=params, buffers=buffers))

    module, x = Autoencoder().eval(), rows(4)
    module.encoder.requires_grad_(False)
    holder = Holder(export.from_torch(module, (x,)))
    grads = nnx.jit(nnx.grad(lambda holder: holder.model(x.numpy()).sum()))(holder)
    module(x).sum().backward()
    assert_close(jax.tree.leaves(grads), [module.decoder.bias.grad, module.decoder.weight.grad])
    assert len(jax.tree.leaves(nnx.state(holder))) == len(module.state_dict())
