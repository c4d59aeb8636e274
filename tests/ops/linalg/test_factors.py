"""Packed LU and QR factors against PyTorch."""

import jax
import numpy as np
import torch

from jaxnative import ops
from tests.harness import FREE, Call, Row, assert_refused, suite
from tests.ops.linalg.sums import SUMS

TestFactors = suite(
    Row("lu_unpack", symbolic=lambda make: Call(*torch.linalg.lu_factor(make(2, FREE, FREE)))),
    Row("geqrf", differentiable=False, **SUMS),
    Row("ormqr", **SUMS),
)


def test_a_pivot_out_of_range_raises_or_gives_nan():
    lu, pivots = np.eye(2, dtype=np.float32), np.array([0, 2])
    assert_refused(ops.lu_unpack, lu, pivots, match=r"\[1, 2\], got 0")
    assert np.isnan(jax.jit(ops.lu_unpack)(lu, pivots).P).all()
