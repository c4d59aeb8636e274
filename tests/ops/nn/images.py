"""Samples that the tests of convolution and pooling share."""

import functools
import math

import torch

from tests.harness import FREE, Call

SINGLE = (torch.float32, torch.bfloat16)


def small(make):
    """Values whose sums of products stay near 1."""
    return functools.partial(make, low=-1, high=1)


def with_specials(x):
    x.view(-1)[[1, 17]] = torch.tensor([math.nan, math.inf], dtype=x.dtype)
    return x


def tied(make, *shape):
    """Mostly ties, of both zeros and of infinities too, with a run of NaNs."""
    choices = make.of([-math.inf, -math.inf, -1, -0.0, 0.0, 1, math.inf])
    x = choices[make(*shape, low=0, high=6, dtype=torch.int64)]
    x[..., :2, :2] = -math.inf
    x.view(-1)[-3:] = math.nan
    return x


def free_image(rank, *args, **kwargs):
    """A row's ``symbolic``: the batch and the spatial axes are free."""
    return lambda make: Call(make(FREE, 2, *[FREE] * rank), *args, **kwargs)
