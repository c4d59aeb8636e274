"""Ops that move elements."""

import torch

from benchmarks.sweep.arrays import (
    BIG,
    BIG_COMPLEX,
    CUBE,
    VECTOR,
    M,
    X,
)
from benchmarks.sweep.case import case
from benchmarks.sweep.inputs import (
    integers,
    normal,
    permutation,
    several,
    uniform,
)

_COPIES = "alias_copy clone detach_copy neg_view_copy fliplr flipud rot90 zeros_like".split()

CASES = [
    *(case(op, BIG) for op in _COPIES),
    case("alias", BIG, view=True),
    case("t", BIG, view=True),
    case("transpose", CUBE, 0, 1, view=True),
    case("transpose", CUBE, 0, 2, view=True),
    case("unsqueeze", BIG, 0, view=True),
    case("unsafe_view", BIG, [-1], view=True),
    case("fw_primal_copy", BIG, 0, pytorch=lambda x, level: x.clone()),
    case("make_dual_copy", BIG, BIG, 0, pytorch=lambda x, tangent, level: x.clone()),
    case("conj_copy", BIG_COMPLEX),
    case("view_as_real_copy", BIG_COMPLEX),
    case("view_as_complex_copy", normal(2 * M, 2)),
    case("view_copy", BIG, [-1]),
    case("view_copy", BIG, "uint8", pytorch=lambda x, _: torch.view_copy(x, torch.uint8)),
    case("expand_copy", normal(2000, 1), [2000, 2000]),
    case("permute_copy", normal(16, 64, 32, 32), [0, 2, 3, 1]),
    *(case("select_copy", normal(2000, 2, 2000), 1, 1), case("select_copy", normal(M, 4), 1, 2)),
    *(case("slice_copy", BIG, 1, 100, 1900, step) for step in (1, 2)),
    case("squeeze_copy", normal(2000, 1, 2000)),
    case("flip", CUBE, [0, 2]),
    *(case("roll", BIG, 7, dim) for dim in (0, 1)),
    case("roll", BIG, 7),
    *(case("tile", normal(500, 500), [4, 4]), case("tile", normal(2000, 4), [500])),
    *(case("cat", several(10, normal(632, 632)), dim) for dim in (0, 1)),
    case("cat", several(4, normal(M // 4, 1)), 1),
    case("index_copy", X, 0, permutation(1000, 500), normal(500, 1000)),
    case("index_copy", X, 1, permutation(1000, 500), normal(1000, 500)),
    case("index_copy", VECTOR, 0, permutation(M, M // 4), normal(M // 4)),
    case("resize_as", BIG, normal(1900, 1900), pytorch=lambda x, like: x.clone().resize_as_(like)),
    case("as_strided_copy", BIG, [2000, 2000], [500, 1]),
    case("as_strided_copy", X, [1000, 1000], [1, 1000]),
    case("reshape_alias_copy", X, [100, 10_000], [10_000, 1]),
    case("diagonal_copy", normal(10_000, 16, 16), 0, 1, 2),
    *(case("unfold_copy", normal(500, 1000), dim, 8, 4) for dim in (0, 1)),
    case("unfold_copy", VECTOR, 0, 400, 100),
    case("unfold_backward", normal(500, 249, 8), [500, 1000], 1, 8, 4),
    case("unfold_backward", normal(2497, 400), [M // 4], 0, 400, 100),
    case("zeros", 2000, 2000),
    case("one_hot", integers(0, 100, 10_000, dtype=torch.int64), 100),
    *(case(op, 1000, 1000) for op in ("tril_indices", "triu_indices")),
    *(case("vander", uniform(-1, 1, M // n), n) for n in (8, 32)),
    case("vander", uniform(0.9, 1.1, 2000), 500),
    case("vander", integers(-3, 3, M // 8), 8),
]
