"""Logic on truth values and on bits."""

import torch

from tests.harness import Call, Row, suite
from tests.ops.pointwise.samples import edge_pairs, edges, reflected

TRUTHS = {"dtypes": (torch.float32, torch.complex64), "differentiable": False}
BITS = (torch.int32, torch.uint8)


def shifts(make):
    yield Call(make(3, 5), make(3, 5, low=0))
    yield Call(make.special()[:, None], make.of([0, 1, 7, 8, 31, 32, 33, -1]))
    yield Call(1, make(3, low=0))


TestLogic = suite(
    Row("logical_not", edges, **TRUTHS),
    *(Row(f"logical_{name}", edge_pairs, **TRUTHS) for name in ("and", "or", "xor")),
    Row("bitwise_not"),
    *(Row(f"bitwise_{name}", edge_pairs, dtypes=BITS) for name in ("and", "or", "xor")),
    *(reflected(f"bitwise_{name}", f"__r{name}__", torch.int32) for name in ("and", "or", "xor")),
    *(Row(f"bitwise_{side}_shift", shifts, dtypes=BITS) for side in ("left", "right")),
)
