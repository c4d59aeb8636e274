"""Runs a table of ops against PyTorch. A new op is one function and one ``Row``.

TestPointwise = suite(Row("sign"), Row("sub", lambda make: [Call(make(3), make(2, 3), alpha=2)]))
"""

from tests.harness.compare import assert_matches, assert_same_kind
from tests.harness.gradients import check_gradient
from tests.harness.programs import count_compiles, strict_promotion
from tests.harness.refusals import assert_refused
from tests.harness.rows import BATCH, FREE, KEY, OpInfo, Row
from tests.harness.samples import (
    ALL_DTYPES,
    COMPLEX,
    FLOATS,
    HALVES,
    INTEGERS,
    Call,
    Maker,
    jax_dtype,
    x64_for,
)
from tests.harness.table import suite
from tests.harness.values import check_call

__all__ = [
    "ALL_DTYPES",
    "BATCH",
    "COMPLEX",
    "FLOATS",
    "FREE",
    "HALVES",
    "INTEGERS",
    "KEY",
    "Call",
    "Maker",
    "OpInfo",
    "Row",
    "assert_matches",
    "assert_refused",
    "assert_same_kind",
    "check_call",
    "check_gradient",
    "count_compiles",
    "jax_dtype",
    "strict_promotion",
    "suite",
    "x64_for",
]
