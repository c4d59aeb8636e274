"""Powers."""

import jax
import jax.numpy as jnp
import torch

from jaxnative import ops
from tests.harness import ALL_DTYPES, Call, OpInfo, Row, assert_refused, suite
from tests.ops.pointwise.samples import LARGE, complex_number, one_pair, reflected


def powers(make):
    yield Call(make(3, 5, low=0.5), make(3, 5, low=-2, high=2))
    # With x64 off, float_power cannot tell whether the largest int32 is odd.
    if not make.is_complex and make.dtype != torch.int32:
        yield Call(make.special()[:, None], make.special())
    yield Call(make(0, 2), make(2))
    yield Call(make(low=0.5), make())
    yield Call(make(LARGE, low=0.5, high=2), make(LARGE, low=-2, high=2))
    for exponent in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 2.0, 5, 1.75, *complex_number(make)):
        yield Call(make.special() if make.is_float else make(6, nonzero=True), exponent)
    for base in (2, 0.5):
        yield Call(base, make(6))


NUMERIC = ALL_DTYPES[1:]
# exp magnifies the rounding of exponent * log(base), which here reaches 30. That puts both
# libraries some 30 ulp from the exact value, unless the op computes in 64 bits.
TOLERANCE = {torch.complex64: (1e-5, 1e-5)}
POWERS = OpInfo(tolerance=TOLERANCE, also_computes=[torch.bool])

TestPowers = suite(
    Row("pow", powers, dtypes=NUMERIC, opinfo=POWERS),
    reflected("pow", "__rpow__", tolerance=TOLERANCE, also_computes=[torch.bool]),
    Row("square"),
    Row("float_power", powers, opinfo=POWERS),
    Row("float_power_", one_pair, torch.Tensor.float_power_, (torch.float64, torch.float16)),
)


def test_float_power_in_place_needs_the_widest_dtype_and_the_whole_shape():
    x = jnp.ones(2, jnp.float32)
    assert ops.float_power_(x, 2).dtype == jnp.float32
    assert_refused(ops.float_power_, x, jnp.ones((3, 2)))
    with jax.enable_x64(True):
        assert_refused(ops.float_power_, x, 2)
