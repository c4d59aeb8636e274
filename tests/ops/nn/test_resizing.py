"""``interpolate`` against PyTorch."""

import math

import jax
import jax.numpy as jnp
import pytest
import torch

from jaxnative.nn import functional as F
from tests.harness import Call, Maker, Row, suite
from tests.harness.gradients import add_gradient
from tests.harness.transforms import add_export
from tests.harness.values import add_value, in_programs

SINGLE = (torch.float32,)
RANKS = {"linear": 1, "trilinear": 3}
MODES = ("nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic", "trilinear")
OPTIONS = [
    *({"mode": mode} for mode in MODES),
    *({"mode": mode, "align_corners": True} for mode in MODES[3:]),
    *({"mode": mode, "antialias": True} for mode in ("bilinear", "bicubic", "lanczos")),
    *({"mode": mode, "antialias": True, "align_corners": True} for mode in ("bilinear", "bicubic")),
]
FOR_BYTES = [options for options in OPTIONS if options["mode"] not in ("area", *RANKS)]


def images(make):
    x = make(2, 3, 4, 5)
    yield Call(x, (7, 3), mode="bicubic")
    yield Call(x, scale_factor=(1.2, 2.1))
    yield Call(x, scale_factor=(1.2, 1.7), mode="bilinear", recompute_scale_factor=True)
    yield Call(make(0, 1, 2, 2), 3, mode="bilinear")
    yield Call(make(1, 1, 90, 2), (2, 2), mode="bilinear", antialias=True)
    yield Call(x)
    yield Call(x, 2, 2.0)
    yield Call(x, (2,))
    yield Call(x, 0)
    yield Call(x, scale_factor=0.1)
    yield Call(x, 2, recompute_scale_factor=True)
    yield Call(x, 2, align_corners=False)
    yield Call(x, 2, antialias=True)
    yield from (Call(x, 2, mode=mode) for mode in ("linear", "lanczos", "cubic"))
    yield Call(x[0, 0], 2)
    yield Call(x[:, :0], 2)


INTERPOLATE = Row("nn.functional.interpolate", images, dtypes=SINGLE)

TestResizing = suite(
    INTERPOLATE,
    Row(
        "nn.functional.upsample",
        lambda make: [Call(make(2, 3, 4), 6, None, "linear")],
        dtypes=SINGLE,
    ),
    Row("nn.functional.upsample_nearest"),
    Row("nn.functional.upsample_bilinear"),
)


def image(make, options, **limits):
    return make(1, 2, *(9, 6, 11)[-RANKS.get(options["mode"], 2) :], **limits)


def check(add, calls, dtype=torch.float32):
    in_programs([(add, INTERPOLATE, call, dtype) for call in calls])


@pytest.mark.parametrize("factor", [1.7, 0.45])
@pytest.mark.parametrize("add", [add_value, add_gradient])
def test_every_mode_up_and_down(add, factor):
    make = Maker(torch.float32)
    check(add, (Call(image(make, each), scale_factor=factor, **each) for each in OPTIONS))


def test_nan_and_infinity_reach_only_their_neighbours():
    def spoilt(options):
        x = image(Maker(torch.float32), options)
        x.view(2, -1)[0, 3], x.view(2, -1)[1, -2] = math.nan, math.inf
        return Call(x, (5, 13, 4)[2 - x.ndim :], **options)

    check(add_value, map(spoilt, OPTIONS))


def test_bytes_are_exact():
    x = image(Maker(torch.uint8), FOR_BYTES[0], low=0, high=255)
    check(add_value, (Call(x, (13, 4), **options) for options in FOR_BYTES), torch.uint8)


def test_sizes_may_be_symbolic():
    x = Maker(torch.float32)(2, 3, 4, 5)
    calls = [Call(x, scale_factor=1.5), Call(x, (2, 3), mode="lanczos", antialias=True)]
    check(add_export, calls)
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("1, 1, n"), jnp.float32)
    assert (
        jax.eval_shape(lambda x: F.interpolate(x, 2 * x.shape[2]), spec).shape[2]
        == 2 * spec.shape[2]
    )
    with pytest.raises(ValueError, match="too inexact"):
        jax.eval_shape(lambda x: F.interpolate(x, scale_factor=1.1), spec)
