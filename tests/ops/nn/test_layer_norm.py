"""Layer and RMS norms against PyTorch, and the statistics that every norm takes."""

import math

import jax
import numpy as np
import pytest
import torch

from jaxnative import interop, ops
from jaxnative.nn import functional as F
from tests.harness import BATCH, Call, Maker, Row, assert_matches, check_call, suite
from tests.ops.nn.layer_tools import SINGLE, on_batch_shards


def layer_norms(make):
    yield Call(make(3, 2, 5), (2, 5), make(2, 5), make(2, 5), 1e-3)
    yield Call(make(3, 5), (5,), make(5, dtype=torch.float32), make(5, dtype=torch.float32), 1e-3)
    yield Call(make(3, 5), (5,), make(5, dtype=torch.float16), None, 1e-3)


def backwards(make):
    x, weight, bias = make(3, 2, 5), make(2, 5), make(2, 5)
    _, mean, rstd = torch.native_layer_norm(x, (2, 5), weight, bias, 1e-3)
    grad = make(3, 2, 5).requires_grad_()
    yield Call(grad, x, (2, 5), mean, rstd, weight, bias, [True, True, True])
    yield Call(grad, x, (2, 5), mean, rstd, None, None, [True, False, False])
    yield Call(grad, x, (5, 2), mean, rstd, None, None, [True, False, False])


def rms_norms(make):
    yield Call(make(3, 2, 5), (2, 5), make(2, 5))
    yield Call(make(3, 5) * 1e-4, (5,))
    yield Call(make(3, 5), (5,), make(5, dtype=torch.float32), 0.5)
    yield Call(make.of([[0, 0], [1, math.inf], [1, math.nan]]), (2,))


TestNorms = suite(
    Row("nn.functional.layer_norm", layer_norms, dtypes=SINGLE, symbolic=BATCH),
    Row("native_layer_norm", layer_norms, dtypes=SINGLE, symbolic=BATCH),
    Row(
        "native_layer_norm_backward",
        backwards,
        torch.ops.aten.native_layer_norm_backward,
        SINGLE,
        symbolic=BATCH,
    ),
    Row("nn.functional.rms_norm", rms_norms, dtypes=SINGLE, symbolic=BATCH),
)

NORMS = {
    "layer": lambda F, x: F.layer_norm(x, x.shape[1:]),
    "group": lambda F, x: F.group_norm(x, 2),
    "batch": lambda F, x: F.batch_norm(x, None, None, training=True),
    "rms": lambda F, x: F.rms_norm(x, x.shape[2:], eps=1e-5),
    "instance": lambda F, x: F.instance_norm(x),
}


@pytest.mark.parametrize("name", NORMS)
def test_data_of_any_offset_and_size_are_standardised_exactly(name):
    noise = Maker(torch.float32)(2, 4, 300)
    for offset, size in (
        (1e3, 1),
        (-1e6, 1),
        (1000.1, 0),
        (1e15, 1e10),
        (0, 1e-20),
        (0, 1e30),
        (1e35, 1e33),
    ):
        x = offset + size * noise
        expected = NORMS[name](torch.nn.functional, x.double()).float()
        assert_matches(NORMS[name](F, interop.from_torch(x)), expected, signed_zeros=False)


@pytest.mark.parametrize("name", NORMS)
def test_shards_over_the_batch(name):
    x = Maker(torch.float32)(2, 4, 3)
    result = on_batch_shards(lambda x: NORMS[name](F, x), Call(x), [0])
    assert jax.typeof(result).sharding.spec[0] == "batch"
    assert_matches(result, NORMS[name](torch.nn.functional, x))


def test_a_row_that_is_not_finite_spoils_only_itself():
    x = torch.tensor([[1, math.inf], [1, math.nan], [1, 2]])
    check_call(F.layer_norm, torch.nn.functional.layer_norm, Call(x, (2,)))


def test_an_outlier_in_the_first_place_costs_no_accuracy():
    x = Maker(torch.float32)(2, 4096)
    x[:, 0] = 1e6
    expected = torch.layer_norm(x.double(), (4096,)).float()
    assert_matches(F.layer_norm(x.numpy(), (4096,)), expected, tolerance=(1.3e-6, 0))


def test_second_derivatives():
    x = Maker(torch.float32)(5)
    expected = torch.func.hessian(lambda x: torch.layer_norm(x, (5,)).sin().sum())(x.double())
    hessian = jax.jit(jax.hessian(lambda x: jax.numpy.sin(ops.layer_norm(x, (5,))).sum()))
    np.testing.assert_allclose(hessian(x.numpy()), expected, atol=1e-6)
