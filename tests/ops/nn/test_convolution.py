"""Convolution and pooling against PyTorch."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxnative import interop, ops
from jaxnative._kernels.nn import convolution
from tests.harness import (
    Call,
    Maker,
    Row,
    assert_matches,
    assert_refused,
    check_call,
    check_gradient,
    suite,
)

aten = torch.ops.aten
SINGLE = (torch.float32, torch.bfloat16)


def small(make):
    """Values whose sums of products stay near 1."""
    return functools.partial(make, low=-1, high=1)


def dilated2d(make):
    make = small(make)
    x, weight = make(2, 3, 7, 8), make(4, 3, 2, 3)
    yield Call(x, weight, [2, 3], make(4), [2, 1], [1, 2], [3, 2])
    yield Call(x[0], weight, [2, 3])
    yield Call(x[:0], weight, [2, 3], make(4))
    yield Call(x[:, :, :1], weight, [2, 3])
    yield Call(x, weight, [3, 3])
    yield Call(x, weight[:, :2], [2, 3])
    yield Call(x, weight.to(torch.int8), [2, 3])
    yield Call(x[0, 0], weight, [2, 3])
    yield Call(x, weight, [2, 3], make(3))
    yield Call(x, weight, [2, 3], dilation=[9, 1])
    for name, value in (("stride", [0, 1]), ("padding", [1, 1, 1]), ("dilation", [1, 0])):
        yield Call(x, weight, [2, 3], **{name: value})


def dilated3d(make):
    make = small(make)
    x, weight = make(2, 2, 5, 6, 7), make(3, 2, 2, 1, 3)
    yield Call(x, weight, [2, 1, 3], make(3), [1, 2, 2], [1, 0, 2], [2, 1, 2])
    yield Call(x[0], weight, [2, 1, 3])
    yield Call(x, weight, [2, 1])


def dilated_reference(input, weight, *args, **kwargs):
    native = getattr(aten, f"slow_conv_dilated{weight.ndim - 2}d")
    if not input.requires_grad:
        return native(input, weight, *args, **kwargs)
    # The op's own backward takes neither a missing batch axis nor an empty output.
    batched = input.ndim == weight.ndim
    result = native(input if batched else input[None], weight, *args, **kwargs)
    return (result if batched else result[0]) if result.numel() else result.detach()


def depthwise(make):
    make = small(make)
    x = make(2, 3, 5, 6, 7)
    yield Call(x, make(6, 1, 2, 1, 3), [2, 1, 3], make(6), [1, 2, 2], [1, 0, 2], [2, 1, 2])
    yield Call(x[0], make(3, 1, 3, 4, 3), [3, 4, 3], padding=1)
    yield Call(x[:0], make(3, 1, 1, 1, 1), 1)
    yield Call(x, make(4, 1, 1, 1, 1), 1)
    yield Call(x, make(3, 2, 1, 1, 1), 1)
    yield Call(x, make(3, 1, 6, 6, 6), 6)
    yield Call(x, make(3, 1, 1, 1, 1), 1, padding=-1)


def depthwise_reference(input, weight, kernel_size, *args, **kwargs):
    return F.conv3d(input, weight, *args, **kwargs, groups=input.shape[-4])


def conv_backwards(make):
    make = small(make)
    operands = make(2, 4, 4, 7), make(2, 3, 7, 5), make(4, 3, 2, 3)
    geometry = [2, 3], [2, 1], [1, 2]
    yield Call(*operands, *geometry, [True, True, True])
    yield Call(*operands, *geometry, [False, True, False])
    yield Call(operands[0][:0], operands[1][:0], operands[2], *geometry, [True, True, True])
    yield Call(*operands, [2, 3], [1, 1], [1, 2], [True, True, True])
    yield Call(*operands, *geometry, [True, True])


def with_specials(x):
    x.view(-1)[[1, 17]] = torch.tensor([math.nan, math.inf], dtype=x.dtype)
    return x


def pools2d(make):
    yield Call(make(2, 3, 7, 4), [3, 6])
    yield Call(make(3, 6, 3), [2, 9])
    yield Call(with_specials(make(2, 7, 5)), [3, 3])
    yield Call(make(1, 2, 70, 141, low=0), [1, 4])
    yield Call(make(0, 2, 3, 3), [2, 2])
    yield Call(make(2, 0, 3), [2, 2])
    yield Call(make(3, 3), [2, 2])
    yield Call(make(2, 3, 3), [-1, 2])


def pools3d(make):
    yield Call(make(2, 2, 5, 4, 3), [3, 2, 7])
    yield Call(make(2, 3, 3, 3), [1, 3, 2])
    yield Call(make(3, 3, 3), [1, 1, 1])


def pool2d_backwards(make):
    yield Call(make(2, 3, 3, 6), make(2, 3, 7, 4))
    yield Call(make(3, 2, 9), make(3, 6, 3))
    yield Call(with_specials(make(2, 3, 3)), make(2, 7, 5))
    yield Call(make(0, 2, 2), make(0, 3, 3))
    yield Call(make(2, 0, 2), make(2, 3, 3))


def pool3d_backwards(make):
    yield Call(make(2, 2, 3, 2, 7), make(2, 2, 5, 4, 3))
    yield Call(make(2, 1, 3, 2), make(2, 3, 3, 3))


def mkldnn_reference(grad_output, input):
    return aten.mkldnn_adaptive_avg_pool2d_backward(
        grad_output.to_mkldnn(), input.to_mkldnn()
    ).to_dense()


TestConvolution = suite(
    Row("slow_conv_dilated2d", dilated2d, dilated_reference, (*SINGLE, torch.float64, torch.int64)),
    Row("slow_conv_dilated3d", dilated3d, dilated_reference, (torch.float32, torch.int64)),
    Row("conv_depthwise3d", depthwise, depthwise_reference, SINGLE),
    Row("slow_conv2d_backward", conv_backwards, aten._slow_conv2d_backward, SINGLE),
    Row("adaptive_avg_pool2d", pools2d, aten._adaptive_avg_pool2d, SINGLE),
    Row("adaptive_avg_pool3d", pools3d, aten._adaptive_avg_pool3d, (torch.float32,)),
    Row(
        "adaptive_avg_pool2d_backward", pool2d_backwards, aten._adaptive_avg_pool2d_backward, SINGLE
    ),
    Row(
        "adaptive_avg_pool3d_backward",
        pool3d_backwards,
        aten._adaptive_avg_pool3d_backward,
        (torch.float32,),
    ),
    Row(
        "mkldnn_adaptive_avg_pool2d_backward",
        lambda make: [Call(make(2, 3, 2, 3), make(2, 3, 6, 6))],
        mkldnn_reference,
        (torch.float32,),
        differentiable=False,
    ),
)


@pytest.fixture
def make():
    return small(Maker(torch.float32))


@pytest.mark.parametrize(
    ("name", "shape", "size", "stride"),
    [
        ("slow_conv_dilated2d", (2, 2, 131, 260), [3, 3], [1, 2]),
        ("slow_conv_dilated3d", (1, 2, 31, 30, 40), [2, 3, 2], [2, 1, 1]),
    ],
)
def test_large_inputs_take_matrix_products(make, name, shape, size, stride):
    op, oracle, twos = getattr(ops, name), getattr(aten, name), [2] * len(size)
    x, weight = make(*shape), make(4, shape[1], *size)
    call = Call(x, weight, size, make(4), stride, twos, twos)
    # The weight's gradient is a sum over tens of thousands of positions.
    check_gradient(op, oracle, call, tolerance=(1e-4, 1e-3))
    jax.export.export(jax.jit(functools.partial(call.apply_jax, op)), platforms=["cuda"])(
        call.arrays()
    )
    with_specials(x)
    check_call(op, oracle, call)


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
    window = convolution.Window(*window)
    x, weight = make(*shape), make(4, shape[1], *window.size)
    cotangent = make(shape[0], 4, *window.output_size(shape[2:]))

    @jax.jit
    def both(x, weight, cotangent):
        kernels = convolution._by_matrix_products, convolution.xla_convolution
        pairs = (jax.vjp(functools.partial(f, window=window), x, weight) for f in kernels)
        return [(result, *pull_back(cotangent)) for result, pull_back in pairs]

    for tuned, native in zip(*both(x.numpy(), weight.numpy(), cotangent.numpy()), strict=True):
        np.testing.assert_allclose(tuned, native, atol=1e-4)


def test_a_batch_may_be_sharded_or_of_unknown_size():
    def convolve(x):
        return ops.slow_conv_dilated2d(x, np.ones((2, 3, 3, 3), np.float32), 3, padding=1)

    unknown = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3, 5, 5"), np.float32)
    assert jax.eval_shape(convolve, unknown).shape == (unknown.shape[0], 2, 5, 5)
    explicit = (jax.sharding.AxisType.Explicit,)
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("batch",), axis_types=explicit)):
        x = np.ones((jax.device_count(), 3, 5, 5), np.float32)
        x = jax.device_put(x, jax.sharding.PartitionSpec("batch"))
        for function in (convolve, jax.vmap(convolve)):
            assert jax.jit(function).trace(x).out_info.sharding.spec[0] == "batch"


def test_an_infinite_weight_times_padding_is_nan(make):
    x, weight = make(1, 3, 6, 5), make(2, 3, 3, 3)
    weight[0, 1, 0, 1] = math.inf
    call = Call(x, weight, [3, 3], padding=[1, 1])
    check_call(ops.slow_conv_dilated2d, aten.slow_conv_dilated2d, call)


@pytest.mark.usefixtures("default_platform_branch")
def test_branch_for_accelerators():
    check_call(ops.slow_conv_dilated2d, dilated_reference, next(dilated2d(Maker(torch.float32))))


@settings(max_examples=4)
@given(st.tuples(*[st.tuples(*(st.integers(low, 3) for low in (1, 1, 0, 1)))] * 3))
def test_cpu_kernels_agree_with_xla(axes):
    window, make = convolution.Window(*zip(*axes, strict=True)), small(Maker(torch.float32))
    x, weight = interop.from_torch([with_specials(make(2, 2, 7, 8, 9)), make(4, 2, *window.size)])

    @jax.jit
    def pairs(x, weight):
        native = functools.partial(convolution.xla_convolution, x, window=window)
        return (
            (convolution._by_matrix_products(x, weight, window), native(weight)),
            (convolution._by_shifts(x, weight[:, :1], window), native(weight[:, :1], groups=2)),
        )

    for tuned, native in pairs(x, weight):
        np.testing.assert_allclose(tuned, native, atol=1e-5)


def test_depthwise_memory_does_not_grow_with_the_kernel():
    x, weight = jnp.zeros((1, 4, 16, 16, 16)), jnp.zeros((4, 1, 7, 7, 7))

    def loss(x, weight):
        return jnp.sum(ops.conv_depthwise3d(x, weight, 7, padding=3) ** 2)

    compiled = jax.jit(jax.grad(loss, (0, 1))).lower(x, weight).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 20 * x.nbytes


def test_convolution_backward_is_the_derivative(make):
    call = next(conv_backwards(Maker(torch.float32)))
    (gradient, x, weight), (size, stride, padding, _) = call.arrays(), call.args[3:]

    def forward(x, weight, bias):
        return ops.slow_conv_dilated2d(x, weight, size, bias, stride, padding)

    expected = jax.vjp(forward, x, weight, jnp.zeros(4))[1](gradient)
    actual = call.apply_jax(ops.slow_conv2d_backward, call.arrays())
    assert_matches(actual, interop.to_torch(expected))


@settings(max_examples=6)
@given(st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12)), min_size=2, max_size=3))
def test_pooling_backward_is_the_derivative(axes):
    (size, pooled), make = zip(*axes, strict=True), Maker(torch.float32)
    name = f"adaptive_avg_pool{len(axes)}d"
    x, gradient = make(2, *size), make(2, *pooled)

    @jax.jit
    def both(x, gradient):
        result, pull_back = jax.vjp(lambda x: getattr(ops, name)(x, pooled), x)
        return result, *pull_back(gradient), getattr(ops, f"{name}_backward")(gradient, x)

    result, derived, written = both(*interop.from_torch([x, gradient]))
    assert_matches(result, getattr(F, name)(x, pooled))
    np.testing.assert_allclose(written, derived, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_negative_padding_crops(dtype):
    make = Maker(dtype)
    x, weight = make(1, 2, 7, 8, low=-2, high=2), make(2, 2, 2, 3, low=-2, high=2)

    def oracle(x, weight, *args, **kwargs):
        return aten.slow_conv_dilated2d(x.float(), weight.float(), *args, **kwargs).to(dtype)

    check_call(ops.slow_conv_dilated2d, oracle, Call(x, weight, [2, 3], padding=[-1, -2]))


def test_pooling_to_nothing_and_of_integers(make):
    for call in (Call(make(2, 3, 3), [0, 2]), Call(make(2, 3, 3).int(), [2, 2])):
        check_call(ops.adaptive_avg_pool2d, aten._adaptive_avg_pool2d, call)


def test_uneven_windows_overlap():
    pooled = ops.adaptive_avg_pool2d(jnp.array([[[1.0, 2, 4, 8, 16]]]), (1, 3))
    np.testing.assert_allclose(pooled.ravel(), [1.5, 14 / 3, 12])


def test_half_precision_pooling_sums_in_float32():
    assert ops.adaptive_avg_pool2d(jnp.full((1, 70, 70), 100, jnp.float16), 1) == 100


def test_pooling_backward_refuses_other_channels():
    gradient, x = jnp.ones((2, 2, 2)), jnp.ones((3, 4, 4))
    assert_refused(ops.adaptive_avg_pool2d_backward, gradient, x, match=r"shape \(3, 2, 2\)")
