"""Well-conditioned samples, and rows for functions that are built on a factorisation."""

import torch

from tests.harness import BATCH, Row
from tests.ops.linalg.sums import SUMS


def regular(make, *batch, size=3):
    """Far from singular, and in need of pivoting."""
    dominant = make(*batch, size, size, low=-1, high=1) + 4 * torch.eye(size, dtype=make.dtype)
    return dominant.roll(1, -2)


def definite(make, *batch, size=3):
    """Either triangle is that of a positive-definite matrix, but not of the same one."""
    diagonal = torch.diag(torch.arange(size) * 2 + 3).to(make.dtype)
    return make(*batch, size, size, low=-1, high=1) + diagonal


def singular(make):
    return make.of([[1, 2, 3], [2, 4, 6], [1, 0, 1]])


def row(name, samples=None, reference=None, **fields):
    # JAX's own factorisations must know which side of a matrix is the longer, or on TPU its size.
    fields = {"symbolic": BATCH, **SUMS, **fields}
    return Row(name, samples, reference, (torch.float32,), **fields)
