"""The grouped matrix product against PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

from jaxnative.nn import functional as F
from tests.harness import Call, Row, assert_refused, suite
from tests.ops.linalg.sums import SUMS


def groups(make):
    # PyTorch wants rows of a multiple of 16 bytes.
    ends = torch.tensor([3, 3, 16], dtype=torch.int32)
    yield Call(make(16, 8), make(3, 8, 8), offs=ends)
    yield Call(make(8, 16), make(16, 8), offs=ends)
    yield Call(make(3, 8, 8), make(8, 16), offs=ends)
    yield Call(make(3, 8, 8), make(3, 8, 8))
    yield Call(make(16, 8), make(3, 8, 8))
    yield Call(make(16, 8), make(2, 8, 8), offs=ends)
    yield Call(make(16, 8), make(3, 16, 8), offs=ends)
    yield Call(make(16, 8), make(3, 8, 8), offs=ends, bias=make(3, 8))


def reference(a, b, **options):
    """PyTorch has no float64 kernel, and float32 is exact enough to judge bfloat16 by."""
    if a.dtype == torch.float64:
        return reference(a.float(), b.float(), **options).double()
    return torch.nn.functional.grouped_mm(a, b, **options)


TestGrouped = suite(
    Row(
        "nn.functional.grouped_mm",
        groups,
        reference,
        dtypes=(torch.float32, torch.bfloat16),
        **SUMS,
    )
)

ROWS, EXPERTS = np.ones((5, 1), np.float32), np.array([[[2]], [[np.inf]]], np.float32)


def test_an_infinity_stays_in_its_group_and_spare_rows_are_zero():
    result = F.grouped_mm(ROWS, EXPERTS, offs=jnp.array([2, 3]))
    np.testing.assert_array_equal(result.ravel(), [2, 2, np.inf, 0, 0])


def test_bad_offsets_raise_or_give_nan():
    for ends in ([3, 2], [-1, 2], [2, 6]):
        assert_refused(F.grouped_mm, ROWS, EXPERTS, offs=np.array(ends), match="offs")
        assert np.isnan(jax.jit(F.grouped_mm)(ROWS, EXPERTS, offs=np.array(ends))).all()
