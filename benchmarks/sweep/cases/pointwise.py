"""Pointwise ops."""

import torch

from benchmarks.sweep.arrays import (
    BIG,
    BIG_COMPLEX,
    BIG_HALF,
    BIG_INTS,
    BIG_ODD,
    COMPLEX,
    DIVISORS,
    INTS,
    ODD,
    POSITIVE,
    UNIT,
    VECTOR,
    M,
    X,
)
from benchmarks.sweep.case import case, near
from benchmarks.sweep.inputs import (
    integers,
    mask,
    normal,
    uniform,
)

UNARY = {
    **dict.fromkeys("abs ceil floor frac neg reciprocal round trunc".split(), BIG),
    **dict.fromkeys("atan cos cosh erf erfc exp expm1 sigmoid sin sinh tan tanh".split(), X),
    **dict.fromkeys("lgamma log log10 log1p log2 sqrt".split(), POSITIVE),
    **dict.fromkeys(["acos", "asin"], UNIT),
}
BINARY = "add sub mul div clamp_max clamp_min maximum minimum".split()

CASES = [
    *(case(op, x) for op, x in UNARY.items()),
    *(case(op, normal(ODD)) for op in "atan erf exp sin tanh".split()),
    *(case(op, uniform(0.1, 10, ODD)) for op in ("lgamma", "log", "log1p", "log2")),
    *(case(op, X.to(torch.bfloat16)) for op in ("exp", "sigmoid", "tanh")),
    *(case(op, COMPLEX) for op in ("abs", "exp", "log", "sqrt", "tanh")),
    case("frexp", X),
    case("isinf", BIG),
    case("positive", BIG, view=True),
    case("round", BIG, decimals=2, check=near(2e-2)),  # A product may round across a tie.
    case("zero", BIG, pytorch=torch.zeros_like),
    *(case(op, BIG, BIG) for op in [*BINARY, "fmax", "fmin", "nextafter"]),
    *(case(op, BIG_INTS, BIG_INTS) for op in ("add", "maximum")),
    *(case(op, INTS, DIVISORS) for op in ("div", "remainder")),
    case("remainder", X, X),
    *(case("div", *xs, rounding_mode="floor") for xs in [(X, X), (INTS, DIVISORS)]),
    *(case("div", *xs, rounding_mode="trunc") for xs in [(X, X), (INTS, DIVISORS)]),
    case("add", BIG_ODD, BIG_ODD, alpha=2.0),
    case("add", BIG_HALF, BIG_HALF),
    case("div", BIG, 3.0),
    *(case(op, BIG_ODD, 0.5) for op in ("mul", "clamp_min")),
    case("mul", BIG, normal(2000, 1)),
    case("mul", BIG_COMPLEX, BIG_COMPLEX),
    *(case(op, BIG, BIG, BIG, value=0.5) for op in ("addcdiv", "addcmul")),
    case("lerp", BIG, BIG, BIG),
    case("threshold", BIG, 0.5, 0.0),
    case("where", mask(0.5, 2000, 2000), BIG, BIG),
    case("pow", BIG, 2),
    *(case("pow", POSITIVE, exponent) for exponent in (-0.5, 1.7, VECTOR)),
    case("pow", 2.5, X),
    case("pow", uniform(0.1, 10, ODD), 1.7),
    case("pow", integers(-5, 5, M), integers(0, 10, M)),
    case("pow", INTS, 4),
    case("float_power", POSITIVE, VECTOR),
    case("threshold_backward", BIG, BIG, 0.5),
    case("hardswish_backward", BIG, BIG),
    case("rrelu_with_noise_backward", BIG, BIG, BIG, 0.1, 0.3, False, False),
    case("glu_jvp", normal(1000, 500), X, X, 1),
    case("glu_backward_jvp", X, normal(1000, 500), X, normal(1000, 500), X, 1),
]
