"""What all the ops on images share: a batch that is sharded, or of unknown size."""

import jax
import numpy as np
import pytest

from jaxnative import nn, ops
from tests.harness import (
    KEY,
)

FILTERS = np.ones((4, 4, 3, 3), np.float32)
LAYERS = {
    "dense": lambda x: ops.conv2d(x, FILTERS, FILTERS[:, 0, 0, 0], padding="same"),
    "depthwise": lambda x: ops.conv2d(x, FILTERS[:, :1], groups=4),
    "transposed": lambda x: ops.conv_transpose2d(x, FILTERS, stride=2, groups=2),
    "max": lambda x: ops.max_pool2d(x, 3, 2, 1),
    "wide max": lambda x: ops.max_pool2d(x, 6),
    "average": lambda x: ops.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "power average": lambda x: ops.lp_pool2d(x, 1.5, 6),
    "adaptive average": lambda x: ops.adaptive_avg_pool2d(x, (1, 4)),
    "adaptive max": lambda x: nn.functional.adaptive_max_pool2d(x, 4),
    "fractional": lambda x: nn.functional.fractional_max_pool2d(KEY, x, 2, 4),
    "unpool": lambda x: nn.functional.max_unpool2d(*ops.max_pool2d_with_indices(x, 2), 2),
    "pad": lambda x: ops.pad(ops.pad(x, (1, 2, 1, 0), "reflect"), (1, -1)),
    "fold": lambda x: ops.fold(ops.im2col(x, 3), 6, 3),
    "shuffles": lambda x: ops.channel_shuffle(ops.pixel_shuffle(ops.pixel_unshuffle(x, 2), 2), 2),
}


def with_gradient(layer):
    def both(x):
        result, pull_back = jax.vjp(layer, x)
        return result, *pull_back(result)

    return both


@pytest.mark.parametrize("name", LAYERS)
def test_a_sharded_batch_stays_sharded(name):
    explicit = (jax.sharding.AxisType.Explicit,)
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("batch",), axis_types=explicit)):
        x = np.ones((jax.device_count(), 4, 6, 6), np.float32)
        x = jax.device_put(x, jax.sharding.PartitionSpec("batch"))
        for function in (with_gradient(LAYERS[name]), jax.vmap(LAYERS[name])):
            for result in jax.tree.leaves(jax.jit(function).trace(x).out_info):
                assert result.sharding.spec[0] == "batch"


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_may_run_on_each_device_alone(name):
    mesh, spec = jax.sharding.Mesh(jax.devices(), "batch"), jax.sharding.PartitionSpec("batch")
    mapped = jax.shard_map(with_gradient(LAYERS[name]), mesh=mesh, in_specs=spec, out_specs=spec)
    x = np.ones((jax.device_count(), 4, 6, 6), np.float32)
    assert jax.eval_shape(mapped, x)[1].shape == x.shape


@pytest.mark.parametrize("name", LAYERS)
def test_the_gradient_takes_a_batch_of_unknown_size(name):
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 4, 6, 6"), np.float32)
    assert jax.eval_shape(with_gradient(LAYERS[name]), x)[1].shape == x.shape
