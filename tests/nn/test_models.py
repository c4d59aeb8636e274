"""Whole models, each written once and run with PyTorch's functions and with ours."""

import functools
import types

import jax
import numpy as np
import pytest
import torch
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxnative import interop, nn, ops, optim
from jaxnative.nn import init

STEPS, BATCH, CLASSES, WIDTH, HEADS, LENGTH = 30, 8, 11, 16, 2, 12


def batch_norm_in_pytorch(x, mean, variance, *args, **kwargs):
    return torch.nn.functional.batch_norm(x, mean, variance, *args, **kwargs), mean, variance


OURS = types.SimpleNamespace(ops=ops, F=nn.functional, batch_norm=nn.functional.batch_norm)
PYTORCH = types.SimpleNamespace(ops=torch, F=torch.nn.functional, batch_norm=batch_norm_in_pytorch)


class ResNet:
    @staticmethod
    def start(key):
        shapes = {"stem": (8, 3, 3, 3), "a": (WIDTH, 8, 3, 3), "b": (WIDTH, WIDTH, 3, 3)}
        shapes["skip"] = (WIDTH, 8, 1, 1)
        params, buffers = {}, {}
        for own, (name, shape) in zip(jax.random.split(key, 4), shapes.items(), strict=True):
            weight = init.kaiming_normal_(own, shape, mode="fan_out", nonlinearity="relu")
            params[name] = [weight, init.ones_(shape[:1]), init.zeros_(shape[:1])]
            buffers[name] = [ops.zeros(shape[0]), ops.ones(shape[0])]
        params["head"] = [init.xavier_uniform_(key, (CLASSES, WIDTH)), ops.zeros(CLASSES)]
        return params, buffers

    @staticmethod
    def batch():
        return torch.randn(BATCH, 3, 12, 12), torch.randint(CLASSES, (BATCH,))

    @staticmethod
    def loss(library, params, buffers, images, labels):
        F, buffers = library.F, dict(buffers)

        def unit(name, x, stride=1):
            weight, scale, shift = params[name]
            x = F.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
            x, *buffers[name] = library.batch_norm(x, *buffers[name], scale, shift, training=True)
            return x

        x = F.max_pool2d(F.relu(unit("stem", images)), 3, 2, 1)
        x = F.relu(unit("b", F.relu(unit("a", x, 2))) + unit("skip", x, 2))
        scores = F.linear(library.ops.flatten(F.adaptive_avg_pool2d(x, 1), 1), *params["head"])
        return F.cross_entropy(scores, labels, label_smoothing=0.1), buffers


class Transformer:
    @staticmethod
    def start(key):
        keys = iter(jax.random.split(key, 10))

        def layer():
            shapes = {"qkv": (3, 1), "out": (1, 1), "up": (4, 1), "down": (1, 4)}
            weights = {
                name: init.kaiming_uniform_(next(keys), (rows * WIDTH, columns * WIDTH), 5**0.5)
                for name, (rows, columns) in shapes.items()
            }
            return weights | {"norm": [ops.ones(WIDTH), ops.zeros(WIDTH)], "rms": ops.ones(WIDTH)}

        tokens = init.normal_(next(keys), (CLASSES, WIDTH), std=0.3)
        positions = init.trunc_normal_(next(keys), (LENGTH, WIDTH), std=0.3)
        return {"tokens": tokens, "positions": positions, "layers": [layer(), layer()]}, {}

    @staticmethod
    def batch():
        tokens = torch.randint(CLASSES, (BATCH, LENGTH))
        return tokens, tokens.roll(1, 1).masked_fill(tokens == 0, -100)

    @staticmethod
    def loss(library, params, buffers, tokens, labels):
        F, ops = library.F, library.ops
        x = F.embedding(tokens, params["tokens"]) + params["positions"]
        for layer in params["layers"]:
            qkv = F.linear(F.layer_norm(x, [WIDTH], *layer["norm"]), layer["qkv"])
            heads = ops.permute(ops.unflatten(qkv, -1, (3, HEADS, -1)), (2, 0, 3, 1, 4))
            attended = F.scaled_dot_product_attention(*ops.unbind(heads), is_causal=True)
            x = x + F.linear(ops.flatten(ops.transpose(attended, 1, 2), 2), layer["out"])
            hidden = F.gelu(F.linear(F.rms_norm(x, [WIDTH], layer["rms"]), layer["up"]))
            x = x + F.linear(hidden, layer["down"])
        scores = F.linear(x, params["tokens"])
        return F.cross_entropy(ops.transpose(scores, 1, 2), labels), buffers


each_model = pytest.mark.parametrize("model", [ResNet, Transformer])


@each_model
@pytest.mark.optimised
def test_training_follows_pytorch(model):
    params, buffers = jax.jit(model.start)(jax.random.key(0))
    twin_params, twin_buffers = interop.to_torch((params, buffers))
    leaves = [leaf.requires_grad_() for leaf in jax.tree.leaves(twin_params)]
    opt, twin_opt = optim.AdamW(3e-3), torch.optim.AdamW(leaves, 3e-3)

    @jax.jit
    def step(params, buffers, state, *batch):
        gradient = jax.value_and_grad(functools.partial(model.loss, OURS), has_aux=True)
        (loss, buffers), grads = gradient(params, buffers, *batch)
        return loss, buffers, *opt.step(params, grads, state)

    torch.manual_seed(0)
    state, batches, losses = opt.init(params), [model.batch() for _ in range(3)], []
    for index in range(STEPS):
        batch = batches[index % len(batches)]
        loss, buffers, params, state = step(params, buffers, state, *interop.from_torch(batch))
        twin_opt.zero_grad()
        twin_loss, twin_buffers = model.loss(PYTORCH, twin_params, twin_buffers, *batch)
        twin_loss.backward()
        twin_opt.step()
        losses.append((float(loss), twin_loss.item()))

    np.testing.assert_allclose(*zip(*losses, strict=True), rtol=0, atol=1e-4)
    assert losses[-1][0] < 0.9 * losses[0][0]
    theirs = interop.from_torch((twin_params, twin_buffers))
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, atol=1e-4), (params, buffers), theirs
    )


@each_model
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=lambda x: x.name)
def test_the_batch_may_be_sharded(model, axis_type):
    torch.manual_seed(0)
    start, batch = jax.jit(model.start)(jax.random.key(0)), model.batch()
    twin = interop.to_torch(start)
    leaves = [leaf.requires_grad_() for leaf in jax.tree.leaves(twin[0])]
    expected = torch.autograd.grad(model.loss(PYTORCH, *twin, *batch)[0], leaves)

    mesh = jax.make_mesh((4,), ("batch",), (axis_type,))
    start = jax.device_put(start, NamedSharding(mesh, PartitionSpec()))
    batch = jax.device_put(interop.from_torch(batch), NamedSharding(mesh, PartitionSpec("batch")))
    with jax.set_mesh(mesh):
        grads, _ = jax.jit(jax.grad(functools.partial(model.loss, OURS), has_aux=True))(
            *start, *batch
        )
    for ours, theirs in zip(jax.tree.leaves(grads), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@each_model
def test_the_batch_may_be_of_unknown_size(model):
    start, batch = jax.jit(model.start)(jax.random.key(0)), model.batch()
    arrays = interop.from_torch(batch)
    loss = jax.jit(lambda *batch: model.loss(OURS, *start, *batch)[0])
    exported = jax.export.export(loss)(*jax.export.symbolic_args_specs(arrays, "b, ..."))
    expected = model.loss(PYTORCH, *interop.to_torch(start), *(part[:5] for part in batch))[0]
    np.testing.assert_allclose(exported.call(*(part[:5] for part in arrays)), expected, atol=1e-5)
