"""QR factors against PyTorch. Both follow LAPACK's choice of signs."""

import torch

from jaxnative import linalg, ops
from tests.harness import Call, Maker, Row, check_call, suite
from tests.ops.linalg.matrices import row
from tests.ops.linalg.sums import SUMS


def matrices(make):
    yield Call(make(2, 4, 3))
    yield Call(make(2, 3), "complete")
    yield Call(make(2, 3), "raw")


def reflections(make):
    yield Call(*torch.geqrf(make(2, 4, 3)))
    yield Call(make(2, 3), make(2))
    yield Call(make(3, 2), make(3))
    yield Call(make(2, 3, 2), make(2))


TestQR = suite(
    row("linalg.qr", matrices),
    row("linalg.householder_product", reflections),
    Row("geqrf", differentiable=False, **SUMS),
    Row("ormqr", **SUMS),
)


def test_the_modes_that_pytorch_cannot_differentiate():
    for mode in ("r", "complete"):
        check_call(linalg.qr, torch.linalg.qr, Call(Maker(torch.float32)(3, 2), mode))


def test_many_reflections_are_applied_in_blocks():
    make, tolerance = Maker(torch.float32), (1e-4, 1e-4)
    a = make(2, 200, 195, low=-1, high=1) + 30 * torch.eye(200, 195)
    check_call(ops.ormqr, torch.ormqr, Call(*torch.geqrf(a), make(2, 200, 2)), tolerance=tolerance)
    call = Call(a, make(1, 200, 2), driver="gels")
    check_call(linalg.lstsq, torch.linalg.lstsq, call, tolerance=tolerance)
