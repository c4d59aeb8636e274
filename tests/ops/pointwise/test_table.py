"""The single-tensor pointwise ops against PyTorch."""

import torch

from tests.harness import (
    ALL_DTYPES,
    Call,
    OpInfo,
    Row,
    suite,
)

LARGE = 5000
ELEMENTARY = (
    "acos asin atan cos cosh erf erfc exp expm1 lgamma log log10 log1p log2 reciprocal sigmoid "
    "sin sinh sqrt tan tanh"
).split()
EXACT_UNARY = "abs ceil fix floor frac neg positive trunc".split()


def unary(make):
    yield Call(make(3, 5, low=0.1, high=0.9) if make.is_float else make(3, 5, nonzero=True))
    yield Call(torch.cat([make.special(), make(40, nonzero=True)]))
    yield Call(make(nonzero=True))
    yield Call(make(0, 2))
    yield Call(torch.cat([make(LARGE, nonzero=True), make.special()]))


def binary(make):
    yield Call(make(3, 5, low=0.5), make(3, 5, nonzero=True))
    yield Call(make.special()[:, None], make.special())
    yield Call(make(2, 1), make(3, nonzero=True))
    yield Call(make(), make(nonzero=True))
    yield Call(make(0, 2), make(2))
    yield Call(make(LARGE), make(LARGE, nonzero=True))
    yield Call(make(4, dtype=torch.int16), make(4, nonzero=True))
    yield Call(make(2), make(3))


def complex_number(make):
    """None for float16, where PyTorch's result is complex32."""
    return () if make.dtype == torch.float16 else (1.5 - 2j,)


def binary_or_number(make):
    yield from binary(make)
    for number in (3, -0.1, *complex_number(make)):
        yield Call(make(6), number)


def with_alpha(make):
    yield from binary_or_number(make)
    for alpha in (2, -0.5, True, 1j):
        yield Call(make(6), make(6), alpha=alpha)
    yield Call(make(6), 2, alpha=3)
    yield Call(2, make(6))


def divisions(make):
    yield from binary_or_number(make)
    for mode in ("trunc", "floor", "nearest"):
        yield Call(make(30), make(30, nonzero=True), rounding_mode=mode)
        yield Call(make(6), 0, rounding_mode=mode)
    if make.is_float:
        yield Call(make.special()[:, None], make.special(), rounding_mode="floor")


def remainders(make):
    yield from binary_or_number(make)
    yield Call(7, make(6, nonzero=True))
    yield Call(make(6), 0)


def remainder_reference(input, other):
    # PyTorch's overload for a number on the left has no derivative.
    return torch.remainder(torch.as_tensor(input), other)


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


def clamps(make):
    yield from binary(make)
    if make.dtype != torch.bool:
        yield Call(make.special(), 1)
    yield Call(make.special(), 0.5)
    yield Call(make(6), 300)


def thresholds(make):
    yield Call(make(3, 5), 1, 2)
    yield Call(make.special(), 0.5, 9.75)
    yield Call(make(), 0, 0)
    yield Call(make(0), 0, 0)
    yield Call(make(LARGE), 0.1, 3)
    yield Call(make(6), 300, 1)
    yield Call(make(6), 1j, 1)


def choices(make):
    def mask(*shape):
        return make(*shape, dtype=torch.bool)

    yield Call(mask(3, 5), make(3, 5), make(5))
    yield Call(mask(2, 1), make.special(), make.special().flip(0))
    yield Call(mask(), make(), make())
    yield Call(mask(0), make(0), make())
    yield Call(mask(6), make(6), 0.5)
    yield Call(mask(6), 300, make(6))
    yield Call(mask(6), 1, 2.0)
    yield Call(make(6), make(6), make(6))
    yield Call(mask(2), make(3), make(3))


def ternary(make):
    yield Call(make(3, 5), make(3, 5), make(3, 5, low=1))
    yield Call(make.special(), make.special().flip(0), make.special(), value=2)
    yield Call(make(2, 1), make(3), make(low=1), value=2.5)
    yield Call(make(0), make(0), make(1))
    yield Call(make(6, dtype=torch.int32), make(6), make(6, low=1), value=1j)
    yield Call(make(2), make(3), make(3))


def interpolations(make):
    yield Call(make(3, 5), make(3, 5), make(3, 5, low=-1, high=2))
    yield Call(make.special()[:, None], make.special(), 0.75)
    for weight in (0, 0.1, 1, 1j, make(), make(6, dtype=torch.int32)):
        yield Call(make(6), make(6), weight)
    yield Call(make(0), make(0), 0.5)
    yield Call(make(6), make(6, dtype=torch.int32), 0.5)


def roundings(make):
    yield from unary(make)
    if make.is_float:
        for decimals in (1, 3, -1):
            yield Call(make(50, low=-40, high=40), decimals=decimals)


NUMERIC = ALL_DTYPES[1:]
# exp magnifies the rounding of exponent * log(base), which here reaches 30. That puts both
# libraries some 30 ulp from the exact value, unless the op computes in 64 bits.
POWERS = OpInfo(tolerance={torch.complex64: (1e-5, 1e-5)})

TestUnary = suite(
    *(Row(name, unary) for name in ELEMENTARY + EXACT_UNARY),
    Row("frexp", unary),
    Row("isinf", unary, differentiable=False),
    Row("round", roundings),
    Row("zero", unary, reference=lambda x: x.clone().zero_(), opinfo="zero_"),
)

TestBinary = suite(
    Row("add", with_alpha),
    Row("sub", with_alpha),
    Row("subtract", with_alpha),
    Row("mul", binary_or_number),
    Row("div", divisions),
    Row("remainder", remainders, reference=remainder_reference),
    Row("pow", powers, dtypes=NUMERIC, opinfo=POWERS),
    Row("float_power", powers, opinfo=POWERS),
    *(Row(name, binary) for name in ("fmax", "fmin", "maximum", "minimum", "nextafter")),
    Row("clamp_max", clamps),
    Row("clamp_min", clamps),
)

TestTernary = suite(
    Row("addcdiv", ternary),
    Row("addcmul", ternary),
    Row("lerp", interpolations),
    Row("threshold", thresholds, opinfo="nn.functional.threshold"),
    Row("where", choices, opinfo=OpInfo(adapter=lambda op, x, mask, y: op(mask, x, y))),
)
