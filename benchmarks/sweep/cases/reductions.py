"""Reductions."""

import math

import torch
import torch.nn.functional as F

from benchmarks.sweep.arrays import (
    BIG,
    BIG_HALF,
    BIG_INTS,
    BIG_ODD,
    CUBE,
    TALL,
    VECTOR,
    M,
)
from benchmarks.sweep.case import Case, case, near
from benchmarks.sweep.inputs import (
    Input,
    lengths,
    mask,
    normal,
    uniform,
)

_NEAR_ONE = uniform(0.999, 1.001, 2000, 2000)
_SHIFTED = uniform(100, 101, 2000, 2000)
_DIMS: list[tuple[int, ...]] = [(), (0,), (1,)]
_G = uniform(1, 2, 2000, 1)


def _segment_backward(reduce: str) -> Case:
    def arguments() -> dict[str, torch.Tensor]:
        data, sizes = VECTOR.make(), lengths(M, 10_000).make()
        output = torch.segment_reduce(data, reduce, lengths=sizes)
        return {"grad": torch.rand_like(output), "output": output, "data": data, "lengths": sizes}

    def part(name: str, label: str) -> Input:
        return Input(label, lambda: (torch.manual_seed(0), arguments()[name])[1])

    arrays = part("grad", "[10000]"), part("output", "[10000]"), part("data", repr(VECTOR))
    return case("segment_reduce_backward", *arrays, reduce, lengths=part("lengths", "[10000]"))


CASES = [
    *(case(op, BIG, *dim) for op in ("max", "min", "std", "var_mean") for dim in _DIMS),
    *(case(op, TALL, dim) for op in ("max", "var") for dim in (0, 1)),
    *(case("max", x, *dim) for x in (BIG_INTS, BIG_HALF) for dim in _DIMS),
    *(case(op, BIG_ODD) for op in ("max", "std")),
    case("norm", BIG_ODD, check=near(1e-3)),
    *(case("std_mean", _SHIFTED, *dim) for dim in _DIMS),
    case("std", _SHIFTED),
    case("var", BIG_HALF, 1),
    *(case("prod", _NEAR_ONE, *dim, check=near(1e-2)) for dim in _DIMS),  # Millions of roundings.
    *(case("all", mask(1, 2000, 2000), *dim) for dim in _DIMS),
    *(case("any", mask(0, 2000, 2000), *dim) for dim in _DIMS),
    case("all", BIG),
    case("equal", *[Input("ones [2000x2000]", lambda: torch.ones(2000, 2000))] * 2),
    case("trace", normal(2000, 2000)),
    *(case("trapezoid", BIG, dim=dim) for dim in (0, 1)),
    case("trapezoid", BIG, normal(2000)),
    *(case("norm", BIG, 2, *dim, check=near(1e-3)) for dim in _DIMS),
    # PyTorch's float32 sum of millions of powers drifts.
    *(case("norm", BIG, p, check=near(1e-2)) for p in (0, 1, 3, 1.5, math.inf)),
    *(case("norm", BIG, p, 1) for p in (1, 3, math.inf)),
    case("frobenius_norm", CUBE, [1, 2]),
    case("nuclear_norm", normal(200, 200)),
    case("dist", BIG, BIG, check=near(1e-3)),
    *(case("norm_except_dim", BIG, 2, dim) for dim in (0, 1)),
    *(case("renorm", BIG, 2, dim, 45.0) for dim in (0, 1)),
    case("weight_norm", BIG, _G, 0),
    case("weight_norm_interface", BIG, _G, 0),
    case("weight_norm_interface", BIG, uniform(1, 2, 1, 2000), 1),
    case("weight_norm_interface_backward", BIG, BIG, _G, _G, 0),
    case("triplet_margin_loss", BIG, BIG, BIG, pytorch=F.triplet_margin_loss),
    *(
        case("segment_reduce", VECTOR, reduce, lengths=lengths(M, count))
        for reduce in ("sum", "max")
        for count in (100, 10_000, 200_000)
    ),
    case("segment_reduce", normal(15_625, 64), "mean", lengths=lengths(15_625, 1000)),
    *map(_segment_backward, ("sum", "max")),
]
