"""What is lowered for TPU has no bitcast of float64, and what stands in for one is exact."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnative import ops
from jaxnative._xla.bitcasts import bitcast
from jaxnative._xla.dispatch import simulate


def on_bits(x):
    return (
        *(
            op(x)
            for op in (
                ops.sort,
                ops.max,
                ops.std,
                ops.any,
                ops.frexp,
                ops.median,
                ops.mode,
                ops.hash_tensor,
            )
        ),
        *(op(x, x) for op in (ops.equal, ops.searchsorted, ops.nextafter, ops.isin)),
        ops.min(x, 0),
        ops.cummax(x, 0),
        ops.topk(x, 2),
        ops.quantile(x, 0.3),
        ops.norm(x, jnp.inf),
        ops.unique(x, size=3),
        ops.histogramdd(x[:, None], 3),
    )


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_only_other_platforms_bitcast_float64(platform):
    with jax.enable_x64(True):
        traced = jax.jit(on_bits).trace(jax.ShapeDtypeStruct((9,), jnp.float64))
        text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert bool(re.search("bitcast_convert.*f64", text)) == (platform != "tpu")


def test_arithmetic_gives_the_same_bits():
    powers = np.ldexp(1.0, np.arange(-1022, 1024))
    x = np.r_[powers, np.nextafter(powers[1:], 0), powers * 1.37, 0, np.inf, np.finfo(float).max]
    x = np.r_[x, -x, np.nan]
    with jax.enable_x64(True), simulate("tpu"):
        bits, back = jax.jit(lambda x, b: (bitcast(x, np.int64), bitcast(b, float)))(x, x.view(int))
    np.testing.assert_array_equal(bits, x.view(int))
    np.testing.assert_array_equal(np.asarray(back).view(int), x.view(int))
