"""Norms with running statistics against PyTorch, which updates them in place."""

import jax
import numpy as np
import pytest
import torch

from jaxnative import interop
from jaxnative.nn import functional as F
from tests.harness import Call, Maker, OpInfo, Row, assert_matches, assert_refused, suite
from tests.ops.nn.layer_tools import SINGLE

aten = torch.ops.aten
NAMES = ("running_mean", "running_var")


def returning_statistics(function, position, is_training):
    """Appends the running statistics, which begin at ``position``, if they were updated."""

    def oracle(*args, **kwargs):
        result = function(*args, **kwargs)
        statistics = args[position : position + 2] or [kwargs.get(name) for name in NAMES]
        if not (torch.is_tensor(statistics[0]) and is_training(args, kwargs)):
            return result
        return (*(result if isinstance(result, tuple) else [result]), *statistics)

    return oracle


def parameters(make, dtype=None):
    """The weight, bias, running mean and running variance. PyTorch varies only the first two."""
    learnt = [make(4, dtype=dtype).requires_grad_() for _ in range(2)]
    return *learnt, make(4, dtype=dtype), make(4, low=0.5, dtype=dtype)


def images(make, *shape):
    return make(*shape or (3, 4, 5)).requires_grad_()


def functional(flag):
    def samples(make):
        weight, bias, mean, var = parameters(make)
        yield Call(images(make), mean, var, weight, bias, **{flag: True})
        wide = parameters(make, torch.float32)
        yield Call(images(make), *wide[2:], *wide[:2], **{flag: True})
        yield Call(images(make), mean, var, weight, bias, **{flag: False})
        yield Call(images(make), None, None, **{flag: False})
        yield Call(images(make), mean, None, **{flag: True})
        yield Call(images(make, 3, 5, 4), mean, var, **{flag: True})
        yield Call(images(make, 1, 4, 1), mean, var, **{flag: True})

    return samples


def ordered_as_aten(*options):
    return lambda make: [Call(images(make), *parameters(make), *each) for each in options]


def backwards(make):
    x, (weight, _, mean, var) = make(3, 4, 5), (each.detach() for each in parameters(make))
    _, *saved = torch.native_batch_norm(x, weight, None, None, None, True, 0.1, 1e-3)
    yield Call(images(make), x, weight, None, None, *saved, True, 1e-3, [True, True, True])
    yield Call(images(make), x, weight, mean, var, None, None, False, 1e-3, [True, True, False])


def row(name, samples, function, position, is_training, *entries):
    oracle = returning_statistics(function, position, is_training)
    return Row(name, samples, oracle, SINGLE, opinfo=OpInfo(*entries, reference=oracle))


def sixth(args, kwargs):
    return args[5]


_BOTH_MODES = ordered_as_aten((True, 0.3, 1e-3), (False, 0.3, 1e-3))
_WITH_CUDNN_FLAG = ordered_as_aten((True, 0.3, 1e-3, False), (False, 0.3, 1e-3, False))
_ONE_MODE = ordered_as_aten((0.3, 1e-3))

TestNorms = suite(
    row(
        "nn.functional.batch_norm",
        functional("training"),
        torch.nn.functional.batch_norm,
        1,
        lambda args, kwargs: kwargs.get("training", False),
        "nn.functional.batch_norm",
    ),
    row(
        "nn.functional.instance_norm",
        functional("use_input_stats"),
        torch.nn.functional.instance_norm,
        1,
        lambda args, kwargs: kwargs.get("use_input_stats", True),
    ),
    row("batch_norm", _WITH_CUDNN_FLAG, torch.batch_norm, 3, sixth),
    row("instance_norm", _WITH_CUDNN_FLAG, torch.instance_norm, 3, sixth),
    row("native_batch_norm", _BOTH_MODES, torch.native_batch_norm, 3, sixth),
    row(
        "native_batch_norm_legit",
        ordered_as_aten((True, 0.3, 1e-3)),
        torch._native_batch_norm_legit,
        3,
        sixth,
        "_native_batch_norm_legit",
    ),
    row(
        "batch_norm_with_update",
        _ONE_MODE,
        aten._batch_norm_with_update,
        3,
        lambda args, kwargs: True,
        "_batch_norm_with_update",
    ),
    Row("native_batch_norm_legit_no_training", _ONE_MODE, dtypes=SINGLE),
    Row("native_batch_norm_backward", backwards, aten.native_batch_norm_backward, SINGLE),
)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_running_statistics_follow_the_module(offset):
    """The running variance is unbiased, and the momentum is the weight of the new batch."""
    make, module = Maker(torch.float32), torch.nn.BatchNorm1d(3, dtype=torch.float64)
    step = jax.jit(lambda x, mean, var: F.batch_norm(x, mean, var, training=True))
    statistics = np.zeros(3, np.float32), np.ones(3, np.float32)
    for _ in range(3):
        x = make(4, 3) + offset
        output, *statistics = step(interop.from_torch(x), *statistics)
        expected = module(x.double()), module.running_mean, module.running_var
        assert_matches((output, *statistics), [each.float() for each in expected])


def test_an_empty_batch_leaves_the_statistics_alone():
    mean, var = np.full(2, 3, np.float32), np.full(2, 5, np.float32)
    _, *statistics = F.batch_norm(np.zeros((0, 2), np.float32), mean, var, training=True)
    np.testing.assert_array_equal(statistics, [mean, var])


def test_training_needs_a_positive_eps():
    x = np.ones((2, 2), np.float32)
    assert_refused(F.batch_norm, x, None, None, training=True, eps=0.0, match="eps must be")
