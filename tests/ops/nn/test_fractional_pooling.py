"""Fractional max pooling against PyTorch."""

import functools
import math

import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F

from jaxnative import nn
from tests.harness import (
    FREE,
    KEY,
    Call,
    Maker,
    Row,
    assert_refused,
    check_call,
    suite,
)
from tests.ops.nn.images import SINGLE, tied

aten = torch.ops.aten


def pools2d(make):
    samples = make(2, 3, 2, low=0, high=0.99)
    yield Call(make(2, 3, 9, 8), [2, 3], [5, 4], samples)
    yield Call(tied(make, 3, 9, 40), [3, 2], [1, 27], samples)
    yield Call(make(2, 3, 4, 4), [2, 2], [4, 2], samples)
    yield Call(make(3, 3, 4, 4), [2, 2], [2, 2], samples)
    yield Call(make(2, 2, 4, 4), [2, 2], [2, 2], samples)


def pools3d(make):
    yield Call(make(2, 2, 6, 8, 9), [2, 1, 3], [3, 4, 4], make(2, 2, 3, low=0, high=0.99))


def native(rank, samples, dtypes):
    name = f"fractional_max_pool{rank}d"

    def reference(input, kernel_size, output_size, offsets):
        return getattr(aten, name)(input, kernel_size, output_size, offsets.detach())

    def free(make):
        offsets = make(FREE, 2, rank, low=0, high=0.99)
        return Call(make(FREE, 2, *[FREE] * rank), [2] * rank, [3] * rank, offsets)

    return Row(name, samples, reference, dtypes, symbolic=free)


def with_fixed_samples(rank, convert):
    """OpInfo's samples leave the offsets to each library's own random numbers."""

    def call(pool, input, *args, **kwargs):
        shape = (*input.shape[:2], rank)
        offsets = np.linspace(0, 0.9, math.prod(shape), dtype=np.float32).reshape(shape)
        return pool(input, *args, **{"_random_samples": convert(offsets, input.dtype)} | kwargs)

    return call


def functional(rank):
    name = f"fractional_max_pool{rank}d"
    for_torch = with_fixed_samples(rank, lambda x, dtype: torch.tensor(x, dtype=dtype))

    def free(make):
        return Call(make(2, 2, *[FREE] * rank), 2, 3)

    reference = functools.partial(for_torch, getattr(F, name))
    adapter = with_fixed_samples(rank, jnp.asarray)
    return Row(f"nn.functional.{name}", reference=reference, adapter=adapter, symbolic=free)


TestFractionalPooling = suite(
    native(2, pools2d, SINGLE),
    native(3, pools3d, (torch.float32,)),
    functional(2),
    functional(3),
)


def test_each_channel_draws_windows_as_in_pytorch():
    x = torch.zeros(40, 100, 1, 9)
    torch.manual_seed(0)
    expected = F.fractional_max_pool2d_with_indices(x, 1, (1, 4))[1].flatten()
    indices = nn.functional.fractional_max_pool2d_with_indices(KEY, x.numpy(), 1, (1, 4))[1]
    shares = (
        np.bincount(np.ravel(drawn), minlength=9) / 4000 for drawn in (indices, expected.numpy())
    )
    np.testing.assert_allclose(*shares, atol=0.05)


def test_only_given_samples_need_no_key():
    pool, x = nn.functional.fractional_max_pool3d_with_indices, Maker(torch.float32)(1, 4, 4, 4)
    call = Call(x, 2, 2, _random_samples=torch.zeros(1, 1, 3))
    check_call(functools.partial(pool, None), F.fractional_max_pool3d_with_indices, call)
    assert_refused(pool, None, x.numpy(), 2, 2, match="key must be")
    assert_refused(pool, KEY, x.numpy(), 2, match="output_ratio must be")
