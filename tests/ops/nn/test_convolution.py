"""Convolutions against PyTorch."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from jaxnative import ops
from tests.harness import (
    BATCH,
    FREE,
    Call,
    Maker,
    OpInfo,
    Row,
    check_call,
    check_gradient,
    suite,
)
from tests.ops.nn.images import SINGLE, small

aten = torch.ops.aten


# OpInfo's results are sums of up to 200 products of up to 81, in another order than PyTorch's.
REORDERED = {torch.float32: (1e-5, 3e-4), torch.complex64: (1e-5, 1e-3)}


def convolutions(make):
    make = small(make)
    x = make(2, 4, 7, 6)
    yield Call(x, make(6, 2, 2, 3), make(6), (2, 1), (1, 2), (2, 1), groups=2)
    yield Call(x, make(8, 1, 3, 3), stride=2, padding=1, groups=4)
    yield Call(x, make(3, 4, 2, 4), padding="same")
    yield Call(x, make(3, 4, 2, 3), stride=(2, 3))
    yield Call(x[0], make(3, 4, 1, 1), make(3), stride=2)
    yield Call(x[:0], make(3, 4, 1, 1), make(3))
    yield Call(x, make(3, 4, 1, 1), padding="full")
    yield Call(x, make(3, 4, 8, 1))
    yield Call(x, make(3, 2, 1, 1), groups=2)


def transposed(make):
    make = small(make)
    x = make(2, 4, 3, 4)
    yield Call(x, make(4, 3, 2, 3), make(6), stride=3, padding=1, output_padding=(2, 1), groups=2)
    yield Call(x, make(4, 1, 3, 2), stride=(2, 1), output_padding=2, groups=4, dilation=3)
    yield Call(x[0], make(4, 3, 2, 2), stride=2)
    yield Call(x, make(4, 3, 3, 3), padding=(1, 2))
    yield Call(x, make(4, 3, 2, 2), stride=2, output_padding=2)
    yield Call(x, make(4, 3, 2, 2), padding=3)
    yield Call(x, make(3, 4, 2, 2))


def general(make):
    make = small(make)
    x, weight = make(2, 4, 5), make(4, 2, 3)
    yield Call(x, weight, make(4), [2], [1], [1], True, [1], 2)
    yield Call(x, weight, None, [2], [1], [2], False, [0], 2)
    yield Call(x[0], weight, None, [1], [0], [1], False, [0], 2)


def backwards(make):
    make = small(make)
    x, weight = make(2, 4, 5), make(4, 2, 3)
    yield Call(make(2, 4, 3), x, weight, [4], [2], [1], [1], False, [0], 2, [True] * 3)
    yield Call(make(2, 2, 10), x, weight, None, [2], [1], [1], True, [1], 1, [False, True, True])
    yield Call(make(2, 4, 4), x, weight, [4], [2], [1], [1], False, [0], 2, [True] * 3)


def backward_reference(*args):
    """Some of PyTorch's kernels also return gradients that were not asked for."""
    pairs = zip(aten.convolution_backward(*args), args[-1], strict=True)
    return [gradient if wanted else None for gradient, wanted in pairs]


def time_first(make):
    make = small(make)
    operands = make(5, 2, 3), make(2, 3, 4), make(4)
    yield from (Call(*operands, pad) for pad in (1, -1))
    yield Call(operands[0][0], *operands[1:])


def layer(name, rank, samples=None):
    def free(make):
        make = small(make)
        return Call(make(FREE, 2, *[FREE] * rank), make(2, 2, *[3] * rank), stride=2, padding=1)

    name = f"nn.functional.{name}{rank}d"
    replay = OpInfo(tolerance=REORDERED)
    return Row(name, samples, opinfo=replay, symbolic=free, **{"dtypes": SINGLE} if samples else {})


TestConvolution = suite(
    layer("conv", 1),
    layer("conv", 2, convolutions),
    layer("conv", 3),
    layer("conv_transpose", 1),
    layer("conv_transpose", 2, transposed),
    layer("conv_transpose", 3),
    Row("conv_tbc", time_first, dtypes=(torch.float32,)),
    Row("convolution", general, dtypes=(torch.float32,), symbolic=BATCH),
    Row("convolution_backward", backwards, backward_reference, (torch.float32,), symbolic=BATCH),
)


@pytest.mark.usefixtures("default_platform_branch")
@pytest.mark.parametrize("dtype", SINGLE, ids=str)
@pytest.mark.parametrize(
    ("name", "samples"), [("conv2d", convolutions), ("conv_transpose2d", transposed)]
)
def test_branch_for_accelerators(name, samples, dtype):
    call = next(samples(Maker(dtype)))
    check_call(getattr(ops, name), getattr(F, name), call)
    check_gradient(getattr(ops, name), getattr(F, name), call)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(
    ("convolve", "dtype", "half"),
    [
        (ops.conv2d, jnp.bfloat16, "bf16"),
        (functools.partial(ops.conv_transpose2d, stride=2), jnp.float16, "f16"),
        (
            lambda x, w: ops.conv_depthwise3d(x[..., None], w[:, :1, ..., None], (3, 3, 1)),
            jnp.bfloat16,
            "bf16",
        ),
        (lambda x, w: ops.slow_conv_dilated2d(x, w, 3), jnp.bfloat16, "bf16"),
    ],
)
def test_accelerators_get_half_precision_operands(platform, convolve, dtype, half):
    def both_ways(x, weight):
        result, pull_back = jax.vjp(convolve, x, weight)
        return pull_back(result)

    traced = jax.jit(both_ways).trace(jnp.ones((2, 4, 8, 8), dtype), jnp.ones((4, 4, 3, 3), dtype))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    lines = re.findall(r"stablehlo\.(?:convolution|dot_general).*", text)
    forward, *gradients = (re.findall(r"x(b?f\d+)>", line) for line in lines)
    assert forward == [half, half, "f32"]
    assert gradients == [[half] * 3] * 2
    assert "HIGHEST" not in text


@pytest.mark.parametrize("groups", [1, 2])
def test_half_precision_sums_in_float32(groups):
    x = jnp.ones((1, 2, 3001), jnp.float16).at[..., 1500:3000].set(-1) * 100
    result = ops.conv1d(x, jnp.ones((2, 2 // groups, 3001), jnp.float16), groups=groups)
    np.testing.assert_array_equal(result.ravel(), [200 / groups] * 2)


def test_no_channels_leave_the_bias():
    result = ops.conv1d(jnp.ones((0, 3)), jnp.ones((1, 0, 2)), jnp.array([5.0]))
    np.testing.assert_array_equal(result, [[5, 5]])
