"""When attention is left to cuDNN. No GPU runs these tests, so JAX is told that cuDNN is there."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import ops
from jaxnative._kernels.nn import cudnn_attention
from tests.harness import Call, Maker, check_call, check_gradient
from tests.ops.nn.layer_tools import lowered, unit

attention = ops.scaled_dot_product_attention
VERSION = "jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version"
X = np.ones((2, 2, 16, 8), jnp.bfloat16)


@pytest.fixture(autouse=True)
def _pretend_cudnn(monkeypatch):
    monkeypatch.setattr(cudnn_attention, "_has_cudnn_attention", lambda: True)
    monkeypatch.setattr(VERSION, lambda: 91000)
    jax.clear_caches()
    yield
    jax.clear_caches()


def is_fused(function, *operands):
    return "__cudnn$fmha" in lowered(function, *operands, platform="cuda")


def test_is_chosen_where_it_applies():
    causal = functools.partial(attention, is_causal=True)
    assert is_fused(attention, X[:, :, :4], X, X)
    assert is_fused(causal, X, X, X)
    assert not is_fused(causal, X[:, :, :4], X, X)
    assert not is_fused(attention, X, X[:, :, :1], X[:, :, :1])
    assert not is_fused(attention, X, X[:1], X[:1])
    assert not is_fused(attention, X, X, X, np.ones((16, 16), bool))
    assert not is_fused(attention, *[X.astype(np.float32)] * 3)
    assert not is_fused(attention, *[X[..., :6]] * 3)


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
@pytest.mark.parametrize("spec", [jax.P(None, None, "x"), jax.P("x")])
def test_is_not_chosen_for_sharded_queries(kind, spec):
    q = jax.device_put(X, jax.NamedSharding(jax.make_mesh((2,), ("x",), (kind,)), spec))
    assert not is_fused(attention, q, X, X)


def test_is_not_exported():
    exported = jax.export.export(jax.jit(attention), platforms=["cuda"])(X, X, X)
    assert "cudnn$" not in exported.mlir_module()


def test_is_not_chosen_if_jax_finds_no_cudnn(monkeypatch):
    def missing():
        raise RuntimeError("cuDNN is not detected.")

    monkeypatch.setattr(VERSION, missing)
    assert not is_fused(attention, X, X, X)


def test_leaves_the_cpu_and_transforms_alone():
    call = Call(*(unit(Maker(torch.bfloat16, seed), *X.shape) for seed in range(3)))
    check_call(attention, torch.nn.functional.scaled_dot_product_attention, call)
    check_gradient(attention, torch.nn.functional.scaled_dot_product_attention, call)
    q, k, v = call.arrays()
    mapped = jax.vmap(attention, (None, 4, None))(q, k[..., None], v)
    np.testing.assert_array_equal(mapped[0], attention(q, k, v))
