"""The CPU's convolution kernels against XLA's own."""

import functools
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxnative import interop, ops
from jaxnative._kernels.nn import convolution, depthwise
from jaxnative._kernels.nn.windows import Window
from tests.harness import (
    Maker,
)
from tests.ops.nn.images import small, with_specials


@pytest.fixture
def make():
    return small(Maker(torch.float32))


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((6, 3, 4, 14), ((3, 2), (1, 1), (5, 1), (5, 1))),
        ((2, 2, 75, 11), ((3, 3), (1, 2), (1, 0), (1, 2))),
        ((1, 2, 75, 12, 6), ((2, 9, 1), (3, 2, 1), (-1, 1, 0), (3, 1, 1))),
    ],
    ids=["images", "bands", "strided bands of a long kernel"],
)
def test_matrix_products_in_blocks(make, monkeypatch, shape, window):
    monkeypatch.setattr(convolution, "_ELEMENTS_PER_BLOCK", 3000)
    monkeypatch.setattr(convolution, "_ELEMENTS_IN_CACHE", 3000)
    monkeypatch.setattr(convolution, "_MOST_UNBLOCKED", 3000)
    window = Window(*window)
    x, weight = make(*shape), make(4, shape[1], *window.size)
    cotangent = make(shape[0], 4, *window.output_size(shape[2:]))

    @jax.jit
    def both(x, weight, cotangent):
        kernels = convolution._by_matrix_products, convolution.by_xla
        pairs = (jax.vjp(functools.partial(f, window=window), x, weight) for f in kernels)
        return [(result, *pull_back(cotangent)) for result, pull_back in pairs]

    for tuned, native in zip(*both(x.numpy(), weight.numpy(), cotangent.numpy()), strict=True):
        np.testing.assert_allclose(tuned, native, atol=1e-4)


@settings(max_examples=4)
@given(st.tuples(*[st.tuples(*(st.integers(low, 3) for low in (1, 1, 0, 1)))] * 3))
def test_cpu_kernels_agree_with_xla(axes):
    window, make = Window(*zip(*axes, strict=True)), small(Maker(torch.float32))
    x, weight = interop.from_torch([with_specials(make(2, 2, 7, 8, 9)), make(4, 2, *window.size)])

    @jax.jit
    def pairs(x, weight):
        native = functools.partial(convolution.by_xla, x, window=window)
        return (
            (convolution._by_matrix_products(x, weight, window), native(weight)),
            (depthwise.depthwise(x, weight[:, :1], window), native(weight[:, :1], groups=2)),
        )

    for tuned, native in pairs(x, weight):
        np.testing.assert_allclose(tuned, native, atol=1e-5)


def _by_device(convolve):
    mesh, spec = jax.sharding.Mesh(jax.devices()[:2], "batch"), jax.sharding.PartitionSpec
    return jax.shard_map(
        convolve, mesh=mesh, in_specs=(spec("batch"), spec()), out_specs=spec("batch")
    )


def _gradient(convolve):
    return jax.grad(lambda *operands: jnp.sum(jnp.sin(convolve(*operands))), (0, 1))


@pytest.mark.parametrize(
    ("size", "derivative"),
    [
        (3, lambda f: lambda x, w: jax.jvp(f, (x, w), (x, w))),
        (3, lambda f: lambda x, w: jax.vmap(_gradient(f), (0, None))(x[:, None], w)),
        (3, lambda f: lambda x, w: jax.jvp(_gradient(f), (x, w), (x, w))),
        (3, lambda f: _gradient(lambda x, w: sum(map(jnp.linalg.norm, _gradient(f)(x, w))))),
        (3, lambda f: _gradient(_by_device(f))),
        (3, lambda f: _gradient(jax.checkpoint(f))),
        (70, _gradient),
    ],
    ids=["forward", "per example", "forward over reverse", "twice", "by device", "remat", "long"],
)
def test_depthwise_derivatives_agree_with_xla(make, size, derivative):
    window = Window((size,), (1,), (2,), (1,))
    kernels = depthwise.depthwise, functools.partial(convolution.by_xla, groups=2)
    functions = [derivative(functools.partial(kernel, window=window)) for kernel in kernels]
    operands = make(2, 2, size + 3).numpy(), make(4, 1, size).numpy()
    chex.assert_trees_all_close(*(jax.jit(f)(*operands) for f in functions), rtol=1e-4, atol=1e-4)


def test_depthwise_memory_does_not_grow_with_the_kernel():
    x, weight = jnp.zeros((1, 4, 16, 16, 16)), jnp.zeros((4, 1, 7, 7, 7))

    def loss(x, weight):
        return jnp.sum(ops.conv_depthwise3d(x, weight, 7, padding=3) ** 2)

    compiled = jax.jit(jax.grad(loss, (0, 1))).lower(x, weight).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 20 * x.nbytes


def test_a_convolution_in_a_loop_has_the_layout_that_xlas_library_takes():
    def loss(x, weight):
        return ops.conv2d(x, weight, padding=1).sum()

    def loop(x, weight):
        step = jax.value_and_grad(loss, 1)
        return jax.lax.scan(lambda weight, x: step(x, weight)[::-1], weight, x)

    shapes = [jax.ShapeDtypeStruct(x, "float32") for x in [(2, 1, 128, 64, 64), (128, 128, 3, 3)]]
    text = jax.jit(loop).lower(*shapes).compile().as_text()
    assert set(re.findall(r"dim_labels=([\w>-]+)", text)) == {"b01f_01io->b01f"}
