"""Grid sampling and affine grids against PyTorch."""

import itertools
import math

import jax.numpy as jnp
import numpy as np
import pytest
import torch

from jaxnative.nn import functional as F
from tests.harness import FREE, Call, Row, suite

SINGLE = (torch.float32,)
MODES, PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")


def grids(make):
    x = make(2, 3, 4, 5)
    yield Call(x, make(2, 3, 4, 2, low=-1.5, high=1.5))
    # Borders, ties between two pixels, and places outside.
    edges = make.of([-1, 1, 0, 0.75, -0.75, 0.25, 3, -2.5])
    grid = torch.stack([edges, edges.roll(1)], -1).view(1, 1, 8, 2)
    for index, (mode, padding) in enumerate(itertools.product(MODES, PADDINGS)):
        yield Call(x[:1, :1, :2, :4], grid, mode, padding, index % 2 == 0)
    yield Call(x[:1, :1, :1, :1], grid, "bilinear", "reflection", True)
    yield Call(x, grid)
    yield Call(x[:1], grid.half())
    yield Call(x[:1], grid, "linear")
    yield Call(x[:1], grid, "nearest", "wrap")
    yield Call(x[None], make(1, 1, 1, 1, 3), "bicubic")


def coded(make):
    yield Call(make(2, 3, 4, 5, 6), make(2, 1, 2, 2, 3, low=-1, high=1), 0, 2, True)


def free(rank, *options):
    """The last size of a grid is its number of dimensions, and so cannot be symbolic."""
    return lambda make: Call(
        make(FREE, 2, *[FREE] * rank), make(FREE, *[FREE] * rank, rank, low=-1, high=1), *options
    )


def maps(make):
    yield Call(make(2, 2, 3), (2, 3, 4, 5), False)
    yield Call(make(1, 3, 4), (1, 1, 2, 1, 3), True)
    yield Call(make(2, 2, 3), (1, 3, 4, 5), False)
    yield Call(make(2, 2, 3), (2, 3, 4), False)
    yield Call(make(2, 3, 4), (2, 3, 4, 5), False)
    yield Call(make(2, 2, 3), (2, 3, 0, 5), False)


# A position's last digit, times a slope of up to 18 for each pixel and the number of pixels.
SLOPES = {"tolerance": {torch.float32: (1e-5, 2e-4)}, "signed_zeros": False}

TestGrids = suite(
    Row("nn.functional.grid_sample", grids, dtypes=SINGLE, symbolic=free(2), **SLOPES),
    Row("grid_sampler", coded, dtypes=SINGLE, symbolic=free(2, 1, 1, False), **SLOPES),
    Row("grid_sampler_2d", symbolic=free(2, 2, 2, True), **SLOPES),
    Row("grid_sampler_3d", symbolic=free(3, 0, 0, False), **SLOPES),
    Row(
        "nn.functional.affine_grid",
        maps,
        dtypes=SINGLE,
        symbolic=lambda make: Call(make(FREE, 2, 3), (FREE, 1, FREE, 3), True),
    ),
)


@pytest.mark.parametrize("mode", MODES)
def test_a_nan_position_gives_nan_and_a_nan_pixel_stays_inside(mode):
    x = jnp.full((1, 1, 2, 2), math.nan)
    grid = jnp.array([[[[math.nan, 0], [1e30, 0], [-9, -9]]]])
    np.testing.assert_array_equal(F.grid_sample(x, grid, mode).ravel(), [math.nan, 0, 0])
