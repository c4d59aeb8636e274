"""Elementary functions. ``test_accuracy`` holds them to a tighter bound."""

import torch

from tests.harness import Call, Row, suite
from tests.ops.pointwise.samples import edges, unary

ELEMENTARY = (
    "acos asin atan cos cosh erf erfc exp expm1 lgamma log log10 log1p log2 reciprocal sigmoid "
    "sin sinh sqrt tan tanh"
).split()
FEW_DTYPES = (torch.float32, torch.complex64)

TestElementary = suite(
    *(Row(name, unary) for name in ELEMENTARY),
    *(Row(name, edges, dtypes=FEW_DTYPES) for name in "asinh atanh exp2 rsqrt".split()),
    Row("acosh", lambda make: [Call(make(3, 5, low=1.5)), Call(make.special())], dtypes=FEW_DTYPES),
)
