"""LU factors against PyTorch."""

import jax
import numpy as np
import torch

from jaxnative import linalg, ops
from tests.harness import FREE, Call, Row, assert_refused, suite
from tests.ops.linalg.matrices import regular, row, singular


def matrices(make):
    yield Call(make(2, 4, 3))
    yield Call(make(3))
    yield Call(make(2, 2), pivot=False)


def of_full_rank(make):
    yield Call(make(2, 3, 4))
    yield Call(singular(make))


def of_any_rank(make):
    yield Call(regular(make, 2))
    yield Call(singular(make), check_errors=True)


def old_systems(make):
    lu, pivots = torch.linalg.lu_factor(regular(make, 2))
    yield Call(make(2, 3, 4), lu, pivots)
    yield Call(make(3, 1), lu, pivots - 4)
    yield Call(make(3, 1), lu, pivots[0])


def systems(make):
    lu, pivots = torch.linalg.lu_factor(regular(make, 2))
    yield Call(lu, pivots, make(2, 4, 3), left=False)
    yield Call(lu, pivots, make(4, 1, 3, 1), adjoint=True)
    yield Call(lu, pivots, make(3))
    yield Call(lu, pivots, make(3, 3, 1))


TestLU = suite(
    row("linalg.lu", matrices),
    row("linalg.lu_factor", of_full_rank),
    row("linalg.lu_factor_ex", of_any_rank),
    Row("lu_unpack", symbolic=lambda make: Call(*torch.linalg.lu_factor(make(2, FREE, FREE)))),
    row("lu_solve", old_systems, symbolic=None),
    row("linalg.lu_solve", systems, symbolic=None),
)


def test_a_pivot_out_of_range_raises_or_gives_nan():
    lu, pivots = np.eye(2, dtype=np.float32), np.array([0, 2])
    assert_refused(ops.lu_unpack, lu, pivots, match=r"\[1, 2\], got 0")
    assert np.isnan(jax.jit(ops.lu_unpack)(lu, pivots).P).all()
    assert np.isnan(jax.jit(linalg.lu_solve)(lu, pivots, lu)).all()
