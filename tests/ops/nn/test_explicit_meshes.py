"""Convolutions and recurrent layers, with their gradients, on a mesh with explicit axes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P

from jaxnative import ops
from tests.kernels.variant_cases import KEY, normal


def lstm(x, h, c, *params):
    return ops.lstm(x, (h, c), params, True, 1, 0.0, False, False, True)


def stacked_gru(x, h, *params):
    return ops.gru(x, h, params, False, 2, 0.5, True, True, key=KEY)


CONVOLUTION = functools.partial(ops.conv2d, padding=1), normal((4, 4, 6, 6), (2, 4, 3, 3), 2)
LSTM = lstm, normal((4, 2, 6), (1, 4, 2), (1, 4, 2), (8, 6), (8, 2), 8, 8)
CASES = {
    "data parallel convolution": (*CONVOLUTION, [P(("x", "y"))]),
    "sharded filters": (*CONVOLUTION, [P("x"), P("x"), P("x")]),
    "only the filters": (*CONVOLUTION, [P(), P("x", "y")]),
    "sharded rows and channels": (*CONVOLUTION, [P(None, "x", "y"), P("x")]),
    "transposed": (
        functools.partial(ops.conv_transpose1d, stride=2, groups=2),
        normal((4, 4, 5), (4, 3, 3)),
        [P("x"), P("y")],
    ),
    "depthwise under vmap": (
        jax.vmap(functools.partial(ops.conv2d, groups=4), (0, None)),
        normal((2, 4, 6, 6), (4, 1, 3, 3)),
        [P("x"), P("y")],
    ),
    "data parallel LSTM": (*LSTM, [P("x")]),
    "sharded LSTM": (*LSTM, [P("x", "y"), P(None, "x"), P(None, "y"), *[P("x")] * 4]),
    "stacked GRU with dropout": (
        stacked_gru,
        normal((3, 4, 4), (4, 4, 2), *[(6, 4), (6, 2)] * 4),
        [P(None, "x"), P(), P("x"), P(None, "y")],
    ),
}


def with_gradients(layer):
    def both(*operands):
        results, pull = jax.vjp(layer, *operands)
        return results, pull(jax.tree.map(jnp.sin, results))

    return jax.jit(both)


def assert_close(actual, expected):
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, atol=2e-5, rtol=1e-5), actual, expected
    )


def placed(operands, specs):
    return list(map(jax.device_put, operands, [*specs, *[P()] * len(operands)]))


@pytest.fixture
def mesh():
    return jax.make_mesh((2, 2), ("x", "y"), (jax.sharding.AxisType.Explicit,) * 2)


@pytest.mark.parametrize("name", CASES)
def test_gives_what_one_device_does_and_shards_each_gradient_like_its_operand(name, mesh):
    layer, operands, specs = CASES[name]
    expected = with_gradients(layer)(*operands())
    with jax.set_mesh(mesh):
        arrays = placed(operands(), specs)
        actual = with_gradients(layer)(*arrays)
    assert_close(actual, expected)
    assert [jax.typeof(x) for x in actual[1]] == [jax.typeof(x) for x in arrays]


@pytest.mark.parametrize("name", ["data parallel convolution", "data parallel LSTM"])
def test_a_sharded_batch_is_not_gathered(name, mesh):
    layer, operands, specs = CASES[name]
    with jax.set_mesh(mesh):
        arrays = placed(operands(), specs)
    # The arrays carry the mesh, so none need be set.
    compiled = jax.jit(layer).lower(*arrays).compile()
    assert "all-gather" not in compiled.as_text()
    assert jax.typeof(jax.tree.leaves(compiled(*arrays))[0]).sharding.spec[0] == specs[0][0]


def test_a_mesh_with_an_automatic_axis_too():
    layer, operands = CONVOLUTION
    expected = with_gradients(layer)(*operands())
    kinds = jax.sharding.AxisType.Explicit, jax.sharding.AxisType.Auto
    with jax.set_mesh(jax.make_mesh((2, 2), ("x", "y"), kinds)):
        assert_close(with_gradients(layer)(*placed(operands(), [P("x")])), expected)


def test_inside_a_shard_map_that_leaves_an_axis_explicit(mesh):
    layer, operands = CONVOLUTION
    expected = layer(*operands())
    with jax.set_mesh(mesh):
        local = jax.jit(jax.shard_map(layer, out_specs=P("y"), axis_names={"y"}))
        assert_close(local(*placed(operands(), [P(("y", "x")), P("x")])), expected)
