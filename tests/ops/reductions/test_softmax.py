"""Softmax and its relatives against PyTorch."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative import ops
from jaxnative.nn import functional as F
from tests.harness import Call, Maker, Row, assert_refused, check_call, suite

aten = torch.ops.aten
NAN, INF = math.nan, math.inf
FLOAT = (torch.float32,)
EDGES = [[-INF, 1, 2], [-INF] * 3, [INF, 1, 2], [NAN, 1, 2], [1e4, -1e4, 1e4], [-3e38, 0, 3e38]]


def scores(*extra):
    def samples(make):
        yield Call(make(3, 4), -1, *extra)
        yield Call(make.of(EDGES), 1, *extra)
        yield Call(make(3), 1, *extra)

    return samples


def gradients(make):
    yield Call(make(3, 4), make(3, 4).log_softmax(0), 0, make.dtype)
    yield Call(make(), make(), -1, make.dtype)
    yield Call(make(3), make(3), 1, make.dtype)


TestSoftmax = suite(
    Row("softmax", scores(), dtypes=FLOAT),
    Row("log_softmax", scores(), dtypes=FLOAT),
    Row("_softmax", scores(False), dtypes=(torch.bfloat16, torch.float32)),
    Row("_log_softmax", scores(False), dtypes=(torch.bfloat16, torch.float32)),
    Row(
        "safe_softmax",
        scores(),
        aten._safe_softmax,
        FLOAT,
        opinfo="torch.ops.aten._safe_softmax.default",
    ),
    Row("nn.functional.softmin"),
    Row("nn.functional.softmax", scores(), dtypes=FLOAT),
    Row("nn.functional.log_softmax", scores(), dtypes=FLOAT),
    Row("softmax_backward_data", opinfo="_softmax_backward_data"),
    Row("log_softmax_backward_data", gradients, dtypes=(torch.float16, torch.float32)),
    Row("logsumexp", lambda make: [Call(make(3, 4), 1), Call(make(2, 0), 1)], dtypes=FLOAT),
)


@pytest.mark.optimised
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "_safe_softmax", "logsumexp"])
def test_special_values_in_long_rows(name):
    x = torch.nn.functional.pad(torch.tensor([*EDGES, [-INF, NAN, -INF]]), (0, 5000), value=-INF)
    check_call(getattr(ops, name), getattr(aten, name), Call(x, 1))


def test_the_gradient_of_logsumexp_sums_to_one_at_any_offset():
    gradient = jax.grad(lambda x: ops.logsumexp(x, 0))(jnp.array([1e10, 1e10, -INF]))
    assert gradient.tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "softmin"])
def test_without_a_dim_the_caller_is_warned(name):
    for shape in ((2, 3), (2, 3, 2)):
        with pytest.warns(UserWarning, match=f"{name} without a dim") as caught:
            check_call(
                getattr(F, name), getattr(torch.nn.functional, name), Call(torch.rand(shape))
            )
        assert caught[0].filename.endswith("samples.py")


def test_half_to_float_and_back():
    x = Maker(torch.float16)(5).numpy()
    y = ops._softmax(x, 0, True)
    np.testing.assert_array_equal(y, ops.softmax(x, 0, jnp.float32), strict=True)
    assert ops.softmax_backward_data(y, y, 0, jnp.float16).dtype == jnp.float16
    assert_refused(ops._softmax, y, 0, True, match="half precision.*got float32")
