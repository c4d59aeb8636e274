"""The paths that only large layers take on CPU give the answers of the plain ones."""

import contextlib
import math
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxnative import ops
from jaxnative._kernels.nn import convolution
from jaxnative._xla import storage
from jaxnative.nn import functional as F

BATCH = 4


class Layer(NamedTuple):
    """``apply(F, ops, x, weight)``, with our namespaces or PyTorch's."""

    apply: object
    example: tuple
    weight: tuple

    def __call__(self, x, weight):
        return self.apply(F, ops, x, weight)

    def operands(self, batch=BATCH):
        random, shapes = np.random.default_rng(0), ((batch, *self.example), self.weight)
        return [random.normal(0, 0.5, shape).astype(np.float32) for shape in shapes]


def recurrent(name, states):
    def apply(F, ops, x, weight):
        first = [x[None, :, 0]] * states
        params = [weight[0], weight[1], weight[2, :, 0], weight[2, :, 1]] * 2
        hidden = [ops.cat([each, -each]) for each in first]
        options = True, 1, 0.0, True, True, True
        results = getattr(ops, name)(x, hidden if states > 1 else hidden[0], params, *options)
        return results[0] + ops.sum(results[-1], (0, 2))[:, None, None]

    return apply


def conv(*options):
    return lambda F, ops, x, weight: F.conv2d(F.relu(x), weight, None, *options)


def losses(F, ops, x, weight):
    return F.cross_entropy(x * weight, ops.argmax(x.sum(1)[:, None] * x, 1), reduction="none")


LAYERS = {
    "by rows": Layer(conv(1, 1), (3, 8, 5), (2, 3, 3, 3)),
    "in blocks": Layer(conv(1, (1, 2)), (3, 24, 20), (2, 3, 3, 3)),
    "heavy weights": Layer(conv(1, 1), (3, 2, 2), (8, 3, 3, 3)),
    "strided": Layer(conv(2, 1), (2, 7, 6), (3, 2, 3, 3)),
    "1x1": Layer(conv(), (3, 4, 5), (2, 3, 1, 1)),
    "depthwise": Layer(conv(1, (1, 3), 1, 2), (2, 4, 5), (4, 1, 3, 3)),
    "strided depthwise": Layer(conv(2, 1, 1, 2), (2, 4, 5), (2, 1, 3, 3)),
    "transposed": Layer(
        lambda F, ops, x, w: F.conv_transpose2d(x, w, stride=2), (3, 4, 3), (3, 2, 2, 2)
    ),
    "max pool": Layer(lambda F, ops, x, w: F.max_pool2d(x * w, 3, 2, 1), (2, 5, 6), (5, 6)),
    "wide max pool": Layer(lambda F, ops, x, w: F.max_pool2d(x * w, 6, 1), (2, 7, 6), (7, 6)),
    "linear": Layer(lambda F, ops, x, w: F.gelu(F.silu(F.linear(x, w))), (3, 5), (6, 5)),
    "addmm": Layer(lambda F, ops, x, w: ops.addmm(w[0], x, w), (5,), (5, 6)),
    "group norm": Layer(lambda F, ops, x, w: F.group_norm(x, 2, w[0], w[1]), (4, 20), (2, 4)),
    "layer norm": Layer(lambda F, ops, x, w: F.layer_norm(x, (20,), w[0], w[1]), (20,), (2, 20)),
    "batch norm": Layer(
        lambda F, ops, x, w: F.batch_norm(x, None, None, w[0], w[1], True), (3, 20), (2, 3)
    ),
    "cross entropy": Layer(losses, (6,), (6,)),
    "lstm": Layer(recurrent("lstm", 2), (3, 2), (3, 8, 2)),
    "gru": Layer(recurrent("gru", 1), (3, 2), (3, 6, 2)),
}


@contextlib.contextmanager
def large_from(elements):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(storage, "SMALLEST", elements)
        patch.setattr(convolution, "_ELEMENTS_PER_BLOCK", 8000)
        patch.setattr(convolution, "_MOST_UNBLOCKED", 8000)
        jax.clear_caches()
        yield
    jax.clear_caches()


@pytest.fixture(scope="module", autouse=True)
def _everything_is_large():
    with large_from(1):
        yield


def gradient(layer):
    return jax.grad(lambda x, weight: jnp.sum(jnp.tanh(layer(x, weight))), (0, 1))


def assert_close(actual, expected):
    chex.assert_trees_all_close(list(actual), list(expected), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_values_and_derivatives_are_pytorchs(name, exhaustive):
    layer = LAYERS[name]
    x, weight = layer.operands()
    tensors = [torch.tensor(each, requires_grad=True) for each in (x, weight)]
    result = layer.apply(torch.nn.functional, torch, *tensors)
    first = torch.autograd.grad(result.tanh().sum(), tensors, create_graph=True)
    slope = sum((each * tensor).sum() for each, tensor in zip(first, tensors, strict=True))
    expected = [result, *first, slope]
    if exhaustive:
        expected += torch.autograd.grad(sum(each.square().sum() for each in first), tensors)

    def squared_norm(x, weight):
        return sum(jnp.sum(each**2) for each in gradient(layer)(x, weight))

    @jax.jit
    def everything(*operands):
        _, slope = jax.jvp(lambda *xs: jnp.tanh(layer(*xs)).sum(), operands, operands)
        second = jax.grad(squared_norm, (0, 1))(*operands) if exhaustive else ()
        return layer(*operands), *gradient(layer)(*operands), slope, *second

    for ours, theirs in zip(everything(x, weight), expected, strict=True):
        theirs = theirs.detach().numpy()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * max(abs(theirs).max(), 1))


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [("by rows", 0, 1), ("by rows", 0, 2), ("depthwise", 1, 1), ("max pool", 0, 1), ("lstm", 0, 1)],
)
def test_a_penalty_on_the_gradient_of_a_linear_head(name, first, second):
    """The layer's own gradient is then a constant, or all that varies."""
    layer = LAYERS[name]
    operands = *layer.operands(), np.float32(0.5)
    x, weight, head = tensors = [torch.tensor(each, requires_grad=True) for each in operands]
    score = (layer.apply(torch.nn.functional, torch, x, weight) * head).sum()
    [slope] = torch.autograd.grad(score, tensors[first], create_graph=True)
    [expected] = torch.autograd.grad(slope.square().sum(), tensors[second], materialize_grads=True)

    slope_of = jax.grad(lambda x, weight, head: jnp.sum(layer(x, weight) * head), first)
    actual = jax.jit(jax.grad(lambda *xs: jnp.sum(slope_of(*xs) ** 2), second))(*operands)
    np.testing.assert_allclose(actual, expected, atol=1e-4 * max(expected.abs().max().item(), 1))


@pytest.mark.parametrize("name", LAYERS)
def test_gradients_under_vmap_and_on_shards(name, exhaustive):
    layer, rows = LAYERS[name], PartitionSpec("batch")
    x, weight = layer.operands(2 * BATCH)
    mesh = jax.make_mesh((2,), ("batch",), (AxisType.Auto,))
    by_device = jax.shard_map(layer, mesh=mesh, in_specs=(rows, PartitionSpec()), out_specs=rows)

    def by_halves(x, weight):
        halves = x.reshape(2, BATCH, *layer.example)
        return jax.lax.collapse(jax.vmap(layer, (0, None))(halves, weight), 0, 2)

    placed = jax.device_put(x, NamedSharding(mesh, rows))
    both = jax.jit(lambda *xs: (gradient(by_halves)(*xs), gradient(by_device)(*xs)))
    if exhaustive or name in ("in blocks", "batch norm", "lstm"):
        assert_close(*both(placed, weight))
    else:
        chex.assert_trees_all_equal_shapes(*both.eval_shape(placed, weight), (x, weight))


@pytest.mark.parametrize("axes", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_a_sharded_batch_stays_sharded(axes):
    def loss(x, weight):
        x = LAYERS["layer norm"](F.dropout(jax.random.key(0), F.linear(x, weight)), weight[:2])
        return losses(F, ops, F.gelu(x), weight[0])

    x, weight = Layer(loss, (20,), (20, 20)).operands()
    expected = jax.jit(gradient(loss))(x, weight)
    with jax.set_mesh(jax.make_mesh((2,), ("batch",), (axes,))):
        x = jax.device_put(x, PartitionSpec("batch"))
        compiled = jax.jit(gradient(loss)).lower(x, weight).compile()
        assert "all-gather" not in compiled.as_text()
        assert_close(compiled(x, weight), expected)


@pytest.mark.parametrize(
    "name", ["by rows", "depthwise", "max pool", "linear", "layer norm", "lstm"]
)
def test_other_devices_and_symbolic_sizes(name):
    layer = LAYERS[name]
    x, weight = layer.operands()
    jitted = jax.jit(gradient(layer))
    assert "inlineable" in jitted.lower(x, weight).as_text()
    lowered = jitted.trace(x, weight).lower(lowering_platforms=("cuda",)).as_text()
    assert "inlineable" not in lowered
    assert "optimization_barrier" not in lowered
    free = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, ...", like=x.shape), x.dtype)
    assert jax.export.export(jitted)(free, weight).out_avals[1].shape == weight.shape


@pytest.mark.parametrize("name", ["by rows", "depthwise", "batch norm", "cross entropy"])
def test_what_is_not_finite_spreads_as_in_pytorch(name):
    layer = LAYERS[name]
    x, weight = layer.operands()
    x.flat[7], weight.flat[-1] = math.nan, math.inf
    expected = layer.apply(torch.nn.functional, torch, *map(torch.tensor, (x, weight))).numpy()
    finite = np.isfinite(actual := np.asarray(layer(x, weight)))
    assert not (finite & ~np.isfinite(expected)).any()
    np.testing.assert_allclose(actual[finite], expected[finite], atol=1e-5)


def test_a_frozen_weight_costs_no_product():
    layer = LAYERS["addmm"]
    lowered = jax.jit(jax.grad(lambda *xs: layer(*xs).sum())).lower(*layer.operands())
    assert lowered.as_text().count("dot_general") == 1


@pytest.mark.optimised
def test_a_step_copies_no_weight_and_holds_its_logits_once():
    def step(weights, x, labels):
        def loss(weights):
            return F.cross_entropy(F.linear(F.linear(x, weights[0]), weights[1]), labels)

        return jax.tree.map(jnp.subtract, weights, jax.grad(loss)(weights))

    weights, labels = [jnp.ones((64, 64)), jnp.ones((4096, 64))], jnp.zeros(512, int)
    compiled = jax.jit(step, donate_argnums=0).lower(weights, jnp.ones((512, 64)), labels).compile()
    logits = 4 * len(labels) * len(weights[1])
    assert compiled.memory_analysis().temp_size_in_bytes < logits + 1.5 * weights[1].nbytes


@pytest.mark.optimised
def test_max_pooling_keeps_only_its_indices_through_later_layers():
    def loss(x, weight, pool):
        hidden = jnp.tanh(pool(x * x).reshape(-1, 256) @ weight)
        return jnp.sum(jnp.tanh(hidden @ weight.T))

    def scratch(pool):
        compiled = jax.jit(jax.grad(loss), static_argnums=2).lower(x, weight, pool).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    x, weight = jnp.ones((8, 16, 32, 32)), jnp.ones((256, 4096))
    extra = scratch(lambda x: F.max_pool2d(x, 2)) - scratch(lambda x: F.avg_pool2d(x, 2))
    assert extra < x.nbytes / 2
